//! Loss functions.

use crate::autograd::unrecorded;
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
    /// They stay as they are.
    None,
}

impl Reduction {
    fn apply(self, losses: Tensor) -> Result<Tensor> {
        match self {
            Reduction::Mean => losses.mean(..),
            Reduction::Sum => losses.sum(..),
            Reduction::None => Ok(losses),
        }
    }
}

/// Options for [`Tensor::cross_entropy_with`]. A [`Reduction`] converts into them.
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
        let (classes, smoothing, along) = (scores.shape()[dim], self.label_smoothing, dim as isize);
        ensure!((0.0..=1.0).contains(&smoothing), "label_smoothing must be between 0 and 1, not {smoothing}");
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

        let mut expected = Shape::from_slice(scores.shape());
        expected.remove(dim);
        ensure!(
            target.shape() == &expected[..],
            "scores of shape {:?} need targets of shape {expected:?}, not {:?}",
            scores.shape(),
            target.shape()
        );
        ensure!(target.dtype() != DType::Bool, "class targets must be integers, not bool");
        let counted = target.ne(self.ignore_index)?;
        let index = counted.choose(target.to_dtype(DType::I32), 0)?.checked_below(classes)?.unsqueeze(along)?;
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
            let dim = self.class_dim()?;
            options.into().of(&self.log_softmax(dim as isize)?, dim, target)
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

    fn class_dim(&self) -> Result<usize> {
        self.check_float()?;
        ensure!(self.ndim() > 0, "scores need a dimension of classes, and these are a scalar");
        Ok(usize::from(self.ndim() > 1))
    }

    /// A loss that is `value` of the difference from `target`. It saves the two tensors and nothing else.
    fn distance(
        &self,
        target: &Tensor,
        reduction: Reduction,
        value: impl FnOnce(&Tensor) -> Result<Tensor>,
        slope: impl Fn(&Tensor) -> Result<Tensor> + Copy + Send + Sync + 'static,
    ) -> Result<Tensor> {
        self.check_float()?;
        // PyTorch broadcasts with a warning. We can't warn, and [n, 1] against [n] is nearly always a mistake.
        ensure!(
            self.shape() == target.shape(),
            "the input has shape {:?} and the target {:?}: expand one if that is meant",
            self.shape(),
            target.shape()
        );
        let losses = unrecorded(|| value(&(self - target)?))?;
        losses.gradient_for(self, [self, target], move |grad, [x, target]| grad * slope(&(x - target)?));
        losses.gradient_for(target, [self, target], move |grad, [x, target]| grad * slope(&(x - target)?)?.neg());
        reduction.apply(losses)
    }
}
