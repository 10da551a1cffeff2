//! Loss functions.

use rushlight::prelude::*;

use super::{Call, Value, all};

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let x = || call.tensor(0, "input");
    let target = || call.tensor(1, "target");
    let reduction = || match call.keyword("reduction", String::new())?.as_str() {
        "batchmean" => Ok(Reduction::BatchMean),
        _ => call.keyword("reduction", Reduction::Mean),
    };
    all([match call.op {
        "cross_entropy" => x()?
            .cross_entropy_with(&target()?, class_loss(call)?.label_smoothing(call.keyword("label_smoothing", 0.0)?))?,
        "nll_loss" => x()?.nll_loss_with(&target()?, class_loss(call)?)?,
        "mse_loss" => x()?.mse_loss_with(&target()?, reduction()?)?,
        "l1_loss" => x()?.l1_loss_with(&target()?, reduction()?)?,
        "smooth_l1_loss" => {
            x()?.smooth_l1_loss_with(&target()?, LossOptions::from(reduction()?).beta(call.keyword("beta", 1.0)?))?
        }
        "huber_loss" => {
            x()?.huber_loss_with(&target()?, LossOptions::from(reduction()?).delta(call.keyword("delta", 1.0)?))?
        }
        "kl_div" => x()?.kl_div_with(&target()?, reduction()?)?,
        "binary_cross_entropy" => x()?.binary_cross_entropy_with(&target()?, binary_loss(call)?)?,
        "binary_cross_entropy_with_logits" => {
            x()?.binary_cross_entropy_with_logits_with(&target()?, binary_loss(call)?)?
        }
        _ => return Ok(None),
    }])
}

fn class_loss(call: &Call<'_>) -> Result<LossOptions> {
    let options = LossOptions::from(call.keyword("reduction", Reduction::Mean)?)
        .ignore_index(call.keyword("ignore_index", -100isize)? as i32);
    Ok(call.optional::<Tensor>(2, "weight")?.iter().fold(options, LossOptions::weight))
}

fn binary_loss(call: &Call<'_>) -> Result<LossOptions> {
    let options = LossOptions::from(call.keyword("reduction", Reduction::Mean)?);
    let options = call.optional::<Tensor>(2, "weight")?.iter().fold(options, LossOptions::weight);
    Ok(call.optional::<Tensor>(6, "pos_weight")?.iter().fold(options, LossOptions::pos_weight))
}
