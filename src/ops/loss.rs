//! Loss functions.

use crate::autograd::{no_grad, unrecorded};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::layout::Shape;
use crate::tensor::{Tensor, op};

/// How the losses of the elements become a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their mean.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// Their sum, divided by the size of the first dimension.
    BatchMean,
    /// They stay as they are.
    None,
}

impl Reduction {
    pub(super) fn apply(self, losses: Tensor) -> Result<Tensor> {
        match self {
            Reduction::Mean => losses.mean(..),
            Reduction::Sum => losses.sum(..),
            Reduction::BatchMean => {
                let batch = losses.shape().first().map_or(1.0, |&size| size as f64);
                (losses.to_dtype(DType::F32)?.sum(..)? / batch)?.to_dtype(losses.dtype())
            }
            Reduction::None => Ok(losses),
        }
    }
}

/// Options for [`Tensor::cross_entropy_with`] and [`Tensor::nll_loss_with`]. A [`Reduction`] converts into them.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClassLoss {
    reduction: Reduction,
    weight: Option<Tensor>,
    ignore_index: i32,
    label_smoothing: f64,
}

impl Default for ClassLoss {
    fn default() -> Self {
        Reduction::Mean.into()
    }
}

impl From<Reduction> for ClassLoss {
    fn from(reduction: Reduction) -> Self {
        ClassLoss { reduction, weight: None, ignore_index: -100, label_smoothing: 0.0 }
    }
}

impl ClassLoss {
    /// PyTorch's defaults: the mean, over the targets that aren't -100.
    pub fn new() -> Self {
        Self::default()
    }

    /// How the losses are combined. A mean divides by the total weight of the targets.
    pub fn reduction(self, reduction: Reduction) -> Self {
        ClassLoss { reduction, ..self }
    }

    /// A weight for each class.
    pub fn weight(self, weight: &Tensor) -> Self {
        ClassLoss { weight: Some(weight.clone()), ..self }
    }

    /// A target that adds nothing to the loss or the gradient.
    pub fn ignore_index(self, ignore_index: i32) -> Self {
        ClassLoss { ignore_index, ..self }
    }

    /// The share of each target's probability that is spread over all classes.
    pub fn label_smoothing(self, label_smoothing: f64) -> Self {
        ClassLoss { label_smoothing, ..self }
    }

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
        let total = weights.as_ref().map_or(Ok(counted.clone()), |weights| counted.choose(at_target(weights), 0.0))?;
        (losses.to_dtype(DType::F32)?.sum(..)? / total.sum(..))?.to_dtype(scores.dtype())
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
        let counted = target.ne(self.ignore_index)?;
        let index = counted.choose(target.to_dtype(DType::I32), 0)?.checked_below(classes)?;
        Ok((counted, index))
    }

    /// The usual cross-entropy, of classes without weights. Its rows are one kernel, and so is its gradient.
    fn of_logits(&self, logits: &Tensor, dim: usize, target: &Tensor) -> Result<Tensor> {
        let (classes, smoothing, reduction) = (logits.shape()[dim], self.smoothing()?, self.reduction);
        let (along, spread) = (dim as isize, smoothing / classes as f64);
        let hits = move |scores: &Tensor, index: &Tensor| {
            Tensor::iota(scores.device(), classes)?.along(dim, scores.ndim())?.eq(index.unsqueeze(along))
        };
        let (counted, index) = self.classes(logits, dim, target)?;
        let scores = logits.log_softmax(along)?;
        let (result, marked, count) = no_grad(|| {
            // A sum, unlike a gather, can be taken in the pass that computes the scores.
            let wide = scores.to_dtype(DType::F32)?;
            let mut likelihood = hits(&scores, &index)?.choose(&wide, 0.0)?.sum(along)?;
            if smoothing > 0.0 {
                likelihood = (likelihood * (1.0 - smoothing) + (wide.sum(along)? * spread)?)?;
            }
            let (losses, marked) = (counted.choose(likelihood.neg(), 0.0)?, counted.choose(&index, -1)?);
            let count = (reduction == Reduction::Mean).then(|| counted.sum(..)).transpose()?;
            let result =
                count.as_ref().map_or_else(|| reduction.apply(losses.clone()), |count| losses.sum(..)? / count);
            Ok((result?.to_dtype(scores.dtype())?, marked, count))
        })?;

        let saves: Vec<&Tensor> = [&scores, &marked, target].into_iter().chain(&count).collect();
        Tensor::joint_gradient(&[&result], &[logits], &saves, move |call| {
            let ([Some(grad)], [scores, marked, _, count @ ..]) = (call.grads, call.saved) else {
                return Ok(Default::default());
            };
            let grad = grad.to_dtype(DType::F32)?;
            let grad = match (count, marked.shape()) {
                ([count], _) => (grad / count)?,
                (_, [batch, ..]) if reduction == Reduction::BatchMean => (grad / *batch as f64)?,
                _ => grad,
            };
            let wanted = hits(scores, marked)?.choose(1.0 - smoothing + spread, spread)?;
            let slope = (scores.to_dtype(DType::F32)?.exp()? - wanted)?;
            Ok([Some((slope * marked.ge(0)?.choose(grad, 0.0)?.unsqueeze(along))?)].into_iter().collect())
        });
        Ok(result)
    }

    fn smoothing(&self) -> Result<f64> {
        let smoothing = self.label_smoothing;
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
    pub fn cross_entropy_with(&self, target: &Tensor, options: impl Into<ClassLoss>) -> Result<Tensor> {
        op("cross_entropy", || {
            let (dim, options) = (self.class_dim()?, options.into());
            if options.weight.is_none() && !target.dtype().is_float() {
                return options.of_logits(&self.widened()?, dim, target);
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
    pub fn nll_loss_with(&self, target: &Tensor, options: impl Into<ClassLoss>) -> Result<Tensor> {
        op("nll_loss", || {
            ensure!(!target.dtype().is_float(), "class targets must be integers, not {}", target.dtype());
            options.into().of(&self.widened()?, self.class_dim()?, target)
        })
    }

    /// The mean squared difference from `target`.
    #[track_caller]
    pub fn mse_loss(&self, target: &Tensor) -> Result<Tensor> {
        op("mse_loss", || self.mse_loss_with(target, Reduction::Mean))
    }

    /// [`mse_loss`](Tensor::mse_loss), with another reduction.
    #[track_caller]
    pub fn mse_loss_with(&self, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
        op("mse_loss", || self.distance(target, reduction, |d| d.square(), |d| d * 2.0))
    }

    /// The mean absolute difference from `target`.
    #[track_caller]
    pub fn l1_loss(&self, target: &Tensor) -> Result<Tensor> {
        op("l1_loss", || self.l1_loss_with(target, Reduction::Mean))
    }

    /// [`l1_loss`](Tensor::l1_loss), with another reduction.
    #[track_caller]
    pub fn l1_loss_with(&self, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
        op("l1_loss", || self.distance(target, reduction, |d| d.abs(), |d| d.sign()))
    }

    /// The mean of a loss that is `d² / 2` for a difference `d` up to 1, and grows linearly from there.
    #[track_caller]
    pub fn huber_loss(&self, target: &Tensor) -> Result<Tensor> {
        op("huber_loss", || self.huber_loss_with(target, Reduction::Mean, 1.0))
    }

    /// [`huber_loss`](Tensor::huber_loss), with another reduction, and turning linear at `delta`.
    #[track_caller]
    pub fn huber_loss_with(&self, target: &Tensor, reduction: Reduction, delta: f64) -> Result<Tensor> {
        op("huber_loss", || {
            ensure!(delta > 0.0, "delta must be positive, not {delta}");
            self.huber(target, reduction, delta, 1.0)
        })
    }

    /// The same as [`huber_loss`](Tensor::huber_loss).
    #[track_caller]
    pub fn smooth_l1_loss(&self, target: &Tensor) -> Result<Tensor> {
        op("smooth_l1_loss", || self.smooth_l1_loss_with(target, Reduction::Mean, 1.0))
    }

    /// [`huber_loss_with`](Tensor::huber_loss_with) divided by `beta`, so that its slope far from the target is 1.
    #[track_caller]
    pub fn smooth_l1_loss_with(&self, target: &Tensor, reduction: Reduction, beta: f64) -> Result<Tensor> {
        op("smooth_l1_loss", || {
            ensure!(beta >= 0.0, "beta can't be {beta}");
            if beta == 0.0 {
                self.l1_loss_with(target, reduction)
            } else {
                self.huber(target, reduction, beta, beta.recip())
            }
        })
    }

    fn huber(&self, target: &Tensor, reduction: Reduction, delta: f64, scale: f64) -> Result<Tensor> {
        let slope = move |d: &Tensor| d.clamp(-delta, delta)? * scale;
        self.distance(target, reduction, |d| slope(d)? * (d - d.clamp(-delta, delta)? * 0.5), slope)
    }

    fn class_dim(&self) -> Result<usize> {
        self.check_float()?;
        ensure!(self.ndim() > 0, "scores need a dimension of classes, and these have shape []");
        Ok(usize::from(self.ndim() > 1))
    }

    pub(super) fn check_target(&self, target: &Tensor) -> Result<()> {
        // PyTorch broadcasts the input too, with a warning. We can't warn, and [n, 1] against [n] is nearly always a mistake.
        ensure!(
            target.layout().broadcast(self.shape()).is_some(),
            "the input has shape {:?} and the target {:?}, which doesn't broadcast to it",
            self.shape(),
            target.shape()
        );
        self.check_float()
    }

    /// A loss that is `value` of the difference from `target`. It saves the two tensors and nothing else.
    fn distance(
        &self,
        target: &Tensor,
        reduction: Reduction,
        value: impl FnOnce(&Tensor) -> Result<Tensor>,
        slope: impl Fn(&Tensor) -> Result<Tensor> + Copy + Send + Sync + 'static,
    ) -> Result<Tensor> {
        let x = self.widened()?;
        x.check_target(target)?;
        let losses = unrecorded(|| value(&(&x - target)?))?;
        losses.gradient_for(&x, [&x, target], move |grad, [x, target]| grad * slope(&(x - target)?));
        losses.gradient_for(target, [&x, target], move |grad, [x, target]| grad * slope(&(x - target)?)?.neg());
        reduction.apply(losses)
    }
}
