//! Losses over classes.

use rushlight::{LossOptions, Reduction, Result, Tensor};

use super::reduce::widened;
use super::{Call, Op};

pub(super) const OPS: &[Op] = &[
    Op::tensor("NegativeLogLikelihoodLoss", |call| likelihood(call, &call.tensor(0)?))
        .attributes("ignore_index reduction=none|sum|mean"),
    Op::tensors("SoftmaxCrossEntropyLoss", cross_entropy).attributes("ignore_index reduction=none|sum|mean"),
];

fn likelihood(call: &Call<'_>, log_probabilities: &Tensor) -> Result<Tensor> {
    let reduction = match call.text("reduction", "mean") {
        "none" => Reduction::None,
        "sum" => Reduction::Sum,
        _ => Reduction::Mean,
    };
    let ignored = call.step.int("ignore_index").and_then(|index| i32::try_from(index).ok()).unwrap_or(i32::MIN);
    let mut options = LossOptions::new().reduction(reduction).ignore_index(ignored);
    if let Some(weight) = call.optional_tensor(2)? {
        options = options.weight(&widened(&weight)?);
    }
    widened(log_probabilities)?.nll_loss_with(&call.tensor(1)?, options)?.to_dtype(log_probabilities.dtype())
}

fn cross_entropy(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let scores = call.tensor(0)?;
    let log_probabilities = widened(&scores)?.log_softmax(1)?;
    Ok(vec![
        likelihood(call, &log_probabilities)?.to_dtype(scores.dtype())?,
        log_probabilities.to_dtype(scores.dtype())?,
    ])
}
