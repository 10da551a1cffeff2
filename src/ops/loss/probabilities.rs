//! Losses between probabilities.

use super::{LossOptions, Reduction};
use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::tensor::{Tensor, op};

impl LossOptions {
    fn check(&self, x: &Tensor, target: &Tensor) -> Result<()> {
        x.check_target(target)?;
        for weight in self.weight.iter().chain(&self.pos_weight) {
            let fits = weight.layout().broadcast(x.shape()).is_some();
            ensure!(fits, "a weight of shape {:?} doesn't fit an input of shape {:?}", weight.shape(), x.shape());
        }
        Ok(())
    }

    fn finish(&self, losses: Tensor) -> Result<Tensor> {
        self.reduction.apply(self.weight.as_ref().map_or(Ok(losses.clone()), |weight| &losses * weight)?)
    }
}

impl Tensor {
    /// The mean cross-entropy between these probabilities and those of `target`. A logarithm counts as at least -100.
    ///
    /// An input outside `0..=1` is reported by the next read.
    #[track_caller]
    pub fn binary_cross_entropy(&self, target: &Tensor) -> Result<Tensor> {
        op("binary_cross_entropy", || self.binary_cross_entropy_with(target, Reduction::Mean))
    }

    /// [`binary_cross_entropy`](Tensor::binary_cross_entropy), with options.
    #[track_caller]
    pub fn binary_cross_entropy_with(&self, target: &Tensor, options: impl Into<LossOptions>) -> Result<Tensor> {
        op("binary_cross_entropy", || {
            let (x, options) = (self.widened()?, options.into().only(&["weight"])?);
            options.check(&x, target)?;
            let logs = |x: &Tensor| Ok([x.log()?.clamp_min(-100)?, x.neg()?.log1p()?.clamp_min(-100)?]);
            let losses = x.in_f32(|x| {
                let [yes, no]: [Tensor; 2] = logs(x)?;
                let outside = invalid!("an input is not a probability: binary_cross_entropy_with_logits takes logits");
                ((&no - yes) * target - &no)?.unless_any(&x.lt(0)?.logical_or(&x.gt(1)?)?, outside)
            })?;
            losses.gradient_for(&x, [&x, target], |grad, [x, target]| {
                let x = x.to_dtype(DType::F32)?;
                grad * ((&x - target)? / (&x * (1.0 - &x))?.clamp_min(1e-12))
            });
            losses.gradient_for(target, [&x], move |grad, [x]| logs(x).and_then(|[yes, no]| grad * (no - yes)));
            options.finish(losses)
        })
    }

    /// [`binary_cross_entropy`](Tensor::binary_cross_entropy) of the sigmoid of these logits, without its rounding.
    #[track_caller]
    pub fn binary_cross_entropy_with_logits(&self, target: &Tensor) -> Result<Tensor> {
        op("binary_cross_entropy_with_logits", || self.binary_cross_entropy_with_logits_with(target, Reduction::Mean))
    }

    /// [`binary_cross_entropy_with_logits`](Tensor::binary_cross_entropy_with_logits), with options.
    #[track_caller]
    pub fn binary_cross_entropy_with_logits_with(
        &self,
        target: &Tensor,
        options: impl Into<LossOptions>,
    ) -> Result<Tensor> {
        op("binary_cross_entropy_with_logits", || {
            let (x, options) = (self.widened()?, options.into().only(&["weight", "pos_weight"])?);
            options.check(&x, target)?;
            let (target, boost) = (target.to_dtype(target.dtype().or_float())?, options.pos_weight.clone());
            let boost = boost.map_or_else(|| Tensor::ones([], &x), Ok)?;
            let losses = x.in_f32(|x| x.softplus()? * (1.0 - &target) - (x.logsigmoid() * &target * &boost)?)?;
            losses.gradient_for(&x, [&x, &target, &boost], |grad, [x, target, boost]| {
                grad * (x.sigmoid()? * (1.0 - target) - (x.neg()?.sigmoid() * target * boost)?)
            });
            losses.gradient_for(&target, [&x, &boost], |grad, [x, boost]| {
                grad.neg()? * (x.softplus()? + x.logsigmoid() * boost)
            });
            losses.gradient_for(&boost, [&x, &target], |grad, [x, target]| grad * x.logsigmoid()?.neg() * target);
            options.finish(losses)
        })
    }

    /// The mean of `target * (log(target) - self)`, for log-probabilities and a target of probabilities. The
    /// Kullback-Leibler divergence itself takes [`Reduction::BatchMean`].
    #[track_caller]
    pub fn kl_div(&self, target: &Tensor) -> Result<Tensor> {
        op("kl_div", || self.kl_div_with(target, Reduction::Mean))
    }

    /// [`kl_div`](Tensor::kl_div), with options.
    #[track_caller]
    pub fn kl_div_with(&self, target: &Tensor, options: impl Into<LossOptions>) -> Result<Tensor> {
        op("kl_div", || {
            let (x, LossOptions { reduction, log_target, .. }) =
                (self.widened()?, options.into().only(&["log_target"])?);
            x.check_target(target)?;
            if log_target == Some(true) {
                return reduction.apply((target.exp()? * (target - x))?);
            }
            let gap = |x: &Tensor, target: &Tensor| target.eq(0)?.choose(1.0, target)?.log()? - x;
            let losses = unrecorded(|| target.eq(0)?.choose(0.0, target * gap(&x, target)))?;
            losses.gradient_for(&x, [target], |grad, [target]| grad.neg() * target);
            losses.gradient_for(target, [&x, target], move |grad, [x, target]| grad * (gap(x, target)? + target.ne(0)));
            reduction.apply(losses)
        })
    }
}
