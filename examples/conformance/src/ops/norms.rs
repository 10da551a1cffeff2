//! Normalization layers.

use rushlight::prelude::*;

use super::{Call, Value, all};

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let x = || call.tensor(0, "input");
    let weight = |position| call.optional::<Tensor>(position, "weight");
    let bias = |position| call.optional::<Tensor>(position, "bias");
    let row = || call.get::<Vec<usize>>(1, "normalized_shape");
    let eps = || call.or(4, "eps", 1e-5);
    all([match call.op {
        "layer_norm" => x()?.layer_norm_with(row()?, &weight(2)?, &bias(3)?, eps()?)?,
        "rms_norm" => x()?.rms_norm_with(row()?, &weight(2)?, call.or(3, "eps", f32::EPSILON.into())?)?,
        "group_norm" => x()?.group_norm_with(call.get(1, "num_groups")?, &weight(2)?, &bias(3)?, eps()?)?,
        "batch_norm" => {
            x()?.batch_norm_with(&weight(3)?, &bias(4)?, running(call)?.training(call.or(5, "training", false)?))?
        }
        "instance_norm" => x()?.instance_norm_with(
            &weight(3)?,
            &bias(4)?,
            running(call)?.training(call.or(5, "use_input_stats", true)?),
        )?,
        _ => return Ok(None),
    }])
}

fn running(call: &Call<'_>) -> Result<NormOptions> {
    let options = NormOptions::new().momentum(call.or(6, "momentum", 0.1)?).eps(call.or(7, "eps", 1e-5)?);
    Ok(match call.optional::<Tensor>(1, "running_mean")? {
        Some(mean) => options.running(&mean, &call.tensor(2, "running_var")?),
        None => call.optional::<Tensor>(2, "running_var").map(|_| options)?,
    })
}
