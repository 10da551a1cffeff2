//! The densities and entropies of distributions.

use rushlight::distributions::{Categorical, Normal};
use rushlight::prelude::*;

use super::{Call, Value, all};

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let value = || call.tensor(0, "value");
    match call.op {
        "normal_distribution" => {
            let normal = Normal::new(&call.tensor(1, "loc")?, call.tensor(2, "scale")?)?;
            all([normal.log_prob(&value()?)?, normal.entropy()?])
        }
        "categorical_distribution" => {
            let categorical = match call.optional::<Tensor>(1, "probs")? {
                Some(probs) => Categorical::from_probs(&probs)?,
                None => Categorical::from_logits(&call.tensor(2, "logits")?)?,
            };
            all([categorical.log_prob(&value()?)?, categorical.entropy()?])
        }
        _ => Ok(None),
    }
}
