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
    let other = || call.tensor(1, "input2");
    let margin = |position| call.set(LossOptions::from(reduction()?), position, "margin", LossOptions::margin);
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
        "kl_div" => x()?
            .kl_div_with(&target()?, LossOptions::from(reduction()?).log_target(call.keyword("log_target", false)?))?,
        "margin_ranking_loss" => x()?.margin_ranking_loss_with(&other()?, &call.tensor(2, "target")?, margin(3)?)?,
        "cosine_embedding_loss" => {
            x()?.cosine_embedding_loss_with(&other()?, &call.tensor(2, "target")?, margin(3)?)?
        }
        "hinge_embedding_loss" => x()?.hinge_embedding_loss_with(&target()?, margin(2)?)?,
        "soft_margin_loss" => x()?.soft_margin_loss_with(&target()?, reduction()?)?,
        "multi_margin_loss" => {
            let options = call.set(margin(3)?, 2, "p", LossOptions::p)?;
            x()?.multi_margin_loss_with(
                &target()?,
                call.set(options, 4, "weight", |options, weight| options.weight(&weight))?,
            )?
        }
        "multilabel_margin_loss" => x()?.multilabel_margin_loss_with(&target()?, reduction()?)?,
        "multilabel_soft_margin_loss" => x()?.multilabel_soft_margin_loss_with(&target()?, binary_loss(call)?)?,
        "triplet_margin_loss" => {
            let options = call.set(call.set(margin(3)?, 4, "p", LossOptions::p)?, 5, "eps", LossOptions::eps)?;
            let (positive, negative) = (call.tensor(1, "positive")?, call.tensor(2, "negative")?);
            x()?.triplet_margin_loss_with(&positive, &negative, options.swap(call.or(6, "swap", false)?))?
        }
        "ctc_loss" => {
            let lengths = |position, name| {
                call.tensor(position, name)
                    .or_else(|_| Tensor::new(call.get::<Vec<usize>>(position, name)?, call.device))
            };
            let options = LossOptions::from(call.or(5, "reduction", Reduction::Mean)?).blank(call.or(4, "blank", 0)?);
            let (options, targets) =
                (options.zero_infinity(call.or(6, "zero_infinity", false)?), call.tensor(1, "targets")?);
            x()?.ctc_loss_with(&targets, &lengths(2, "input_lengths")?, &lengths(3, "target_lengths")?, options)?
        }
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
