//! Losses of scores for classes.

use super::{LossOptions, Reduction};
use crate::autograd::{is_grad_enabled, no_grad};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::Fold;
use crate::layout::Shape;
use crate::tensor::args::keepdim;
use crate::tensor::{Reduced, Tensor, op};

/// What turns a row of logits into log-probabilities. As one number it would lose the sum beside a large maximum.
struct Normalizer {
    peak: Tensor,
    log_total: Tensor,
}

impl Normalizer {
    fn of(logits: &Tensor, dim: isize) -> Result<Normalizer> {
        let rows = Reduced::new(&keepdim(dim), logits.shape())?;
        if rows.count() < 2 {
            return Ok(Normalizer { peak: logits.sum(keepdim(dim))?, log_total: Tensor::zeros([], logits)? });
        }
        Ok(Normalizer { peak: logits.amax(&rows)?, log_total: logits.fold(Fold::SumExp, &rows, DType::F32)?.log()? })
    }

    fn apply(&self, logits: &Tensor) -> Result<Tensor> {
        logits - &self.peak - &self.log_total
    }
}

impl LossOptions {
    /// The loss of log-probabilities whose classes are along `dim`.
    fn of(&self, scores: &Tensor, dim: usize, target: &Tensor) -> Result<Tensor> {
        let (classes, smoothing, along) = (scores.shape()[dim], self.smoothing()?, dim as isize);
        let mut weights = None;
        if let Some(weight) = &self.weight {
            ensure!(
                weight.shape() == [classes],
                "a weight of shape {:?} doesn't fit {classes} classes",
                weight.shape()
            );
            weights = Some(weight.along(dim, scores.ndim())?.expand(scores.shape())?);
        }
        let weighted = || weights.as_ref().map_or(Ok(scores.clone()), |weights| scores * weights);
        if target.dtype().is_float() {
            ensure!(
                target.shape() == scores.shape(),
                "targets of {} are probabilities, and need shape {:?}, not {:?}",
                target.dtype(),
                scores.shape(),
                target.shape()
            );
            let target = ((target * (1.0 - smoothing))? + smoothing / classes as f64)?;
            return self.reduction.apply((weighted()? * target)?.sum(along)?.neg()?);
        }

        let (counted, index) = self.classes(scores, dim, target)?;
        let (expected, index) = (counted.shape().to_vec(), index.unsqueeze(along)?);
        let at_target = |x: &Tensor| x.pick(dim, &index)?.into_shape(&expected);
        let mut likelihood = at_target(&weighted()?)?;
        if smoothing > 0.0 {
            likelihood = (likelihood * (1.0 - smoothing) + (weighted()?.sum(along)? * (smoothing / classes as f64))?)?;
        }
        let losses = counted.choose(likelihood.neg(), 0.0)?;
        if self.reduction != Reduction::Mean {
            return self.reduction.apply(losses);
        }
        let total = match &weights {
            Some(weights) => counted.choose(at_target(weights), 0.0)?.sum(..),
            None => counted.count(..),
        };
        (losses.to_dtype(DType::F32)?.sum(..)? / total)?.to_dtype(scores.dtype())
    }

    /// Which targets count, and the targets, checked, with 0 for the others.
    fn classes(&self, scores: &Tensor, dim: usize, target: &Tensor) -> Result<(Tensor, Tensor)> {
        let mut expected = Shape::from_slice(scores.shape());
        let classes = expected.remove(dim);
        ensure!(
            target.shape() == &expected[..],
            "scores of shape {:?} need targets of shape {expected:?}, not {:?}",
            scores.shape(),
            target.shape()
        );
        ensure!(target.dtype() != DType::Bool, "class targets must be integers, not bool");
        let counted = target.ne(self.ignore_index.unwrap_or(-100))?;
        let index = counted.choose(target.to_dtype(target.dtype().wide()), 0)?.checked_below(classes)?;
        Ok((counted, index))
    }

    /// The usual cross-entropy, of classes without weights. It passes along each row once, and so does its gradient, which
    /// works from the logits. No tensor of log-probabilities is stored.
    fn of_logits(&self, logits: &Tensor, dim: usize, target: &Tensor) -> Result<Tensor> {
        let (classes, smoothing, reduction) = (logits.shape()[dim], self.smoothing()?, self.reduction);
        let (along, spread, dtype) = (dim as isize, smoothing / classes as f64, logits.widened_dtype());
        let hits = move |logits: &Tensor, index: &Tensor| {
            Tensor::iota(logits.device(), classes)?.along(dim, logits.ndim())?.eq(index.unsqueeze(along))
        };
        let (counted, index) = self.classes(logits, dim, target)?;
        let (result, marked, count, normalizer) = no_grad(|| {
            let wide = logits.to_dtype(DType::F32)?;
            let normalizer = Normalizer::of(&wide, along)?;
            // A sum, unlike a gather, can be taken in the same pass.
            let picked = hits(&wide, &index)?.choose(&wide, 0.0)?.sum(keepdim(along))?;
            let mut likelihood = normalizer.apply(&picked)?.squeeze(along)?;
            if smoothing > 0.0 {
                likelihood = (likelihood * (1.0 - smoothing) + (normalizer.apply(&wide)?.sum(along)? * spread)?)?;
            }
            let (losses, marked) = (counted.choose(likelihood.neg(), 0.0)?, counted.choose(&index, -1)?);
            let count = (reduction == Reduction::Mean).then(|| counted.count(..)).transpose()?;
            let result =
                count.as_ref().map_or_else(|| reduction.apply(losses.clone()), |count| losses.sum(..)? / count);
            Ok((result?.to_dtype(dtype)?, marked, count, normalizer))
        })?;

        // PyTorch saves an intermediate, so the logits may change. A copy costs nothing until they do.
        let logits = &logits.copy()?;
        let saves = [logits, &normalizer.peak, &normalizer.log_total, &marked, target];
        let saves: Vec<&Tensor> = saves.into_iter().chain(&count).collect();
        Tensor::joint_gradient(&[&result], &[logits], &saves, move |call| {
            let ([Some(grad)], [logits, peak, log_total, marked, _, count @ ..]) = (call.grads, call.saved) else {
                return Ok(Default::default());
            };
            let grad = grad.to_dtype(DType::F32)?;
            let grad = match (count, marked.shape()) {
                ([count], _) => (grad / count)?,
                (_, [batch, ..]) if reduction == Reduction::BatchMean => (grad / *batch as f64)?,
                _ => grad,
            };
            let (wide, normalizer) =
                (logits.to_dtype(DType::F32)?, Normalizer { peak: peak.clone(), log_total: log_total.clone() });
            // The saved normalizer has no history, which a second derivative needs.
            let scores = if is_grad_enabled() { wide.log_softmax(along) } else { normalizer.apply(&wide) }?;
            let slope = (scores.exp()? - hits(logits, marked)?.choose(1.0 - smoothing + spread, spread)?)?;
            Ok([Some((slope * marked.ge(0)?.choose(grad, 0.0)?.unsqueeze(along))?)].into_iter().collect())
        });
        Ok(result)
    }

    fn smoothing(&self) -> Result<f64> {
        let smoothing = self.label_smoothing.unwrap_or(0.0);
        ensure!((0.0..=1.0).contains(&smoothing), "label_smoothing must be between 0 and 1, not {smoothing}");
        Ok(smoothing)
    }
}

impl Tensor {
    /// The mean cross-entropy between logits of shape `[batch, classes, ..]`, or `[classes]`, and their targets: class
    /// indices without the class dimension, or probabilities with it.
    ///
    /// A class out of range is reported by the next read.
    #[track_caller]
    pub fn cross_entropy(&self, target: &Tensor) -> Result<Tensor> {
        op("cross_entropy", || self.cross_entropy_with(target, Reduction::Mean))
    }

    /// [`cross_entropy`](Tensor::cross_entropy), with options.
    #[track_caller]
    pub fn cross_entropy_with(&self, target: &Tensor, options: impl Into<LossOptions>) -> Result<Tensor> {
        op("cross_entropy", || {
            let options = options.into().only(&["weight", "ignore_index", "label_smoothing"])?;
            let dim = self.class_dim()?;
            if options.weight.is_none() && !target.dtype().is_float() {
                return options.of_logits(self, dim, target);
            }
            options.of(&self.log_softmax(dim as isize)?, dim, target)
        })
    }

    /// The mean of minus these log-probabilities at their target classes. The shapes are as for
    /// [`cross_entropy`](Tensor::cross_entropy).
    #[track_caller]
    pub fn nll_loss(&self, target: &Tensor) -> Result<Tensor> {
        op("nll_loss", || self.nll_loss_with(target, Reduction::Mean))
    }

    /// [`nll_loss`](Tensor::nll_loss), with options.
    #[track_caller]
    pub fn nll_loss_with(&self, target: &Tensor, options: impl Into<LossOptions>) -> Result<Tensor> {
        op("nll_loss", || {
            ensure!(!target.dtype().is_float(), "class targets must be integers, not {}", target.dtype());
            options.into().only(&["weight", "ignore_index"])?.of(&self.widened()?, self.class_dim()?, target)
        })
    }

    fn class_dim(&self) -> Result<usize> {
        self.check_float()?;
        ensure!(self.ndim() > 0, "scores need a dimension of classes, and these have shape []");
        Ok(usize::from(self.ndim() > 1))
    }
}
