//! Loss functions, and the options that they share.

mod classes;
mod ctc;
mod distances;
mod margins;
mod probabilities;

use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::options::setters;
use crate::tensor::Tensor;

/// How the losses of the elements become a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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
    fn apply(self, losses: Tensor) -> Result<Tensor> {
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

/// Options for the losses' `_with` forms. A [`Reduction`] converts into them. A loss refuses an option that it lacks.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let (x, target) = (Tensor::new([0.0, 4.0], &device)?, Tensor::zeros([2], &device)?);
/// assert_eq!(x.mse_loss_with(&target, Reduction::Sum)?.item::<f32>()?, 16.0);
/// assert_eq!(x.huber_loss_with(&target, LossOptions::new().delta(2.0))?.item::<f32>()?, 3.0);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LossOptions {
    reduction: Reduction,
    weight: Option<Tensor>,
    pos_weight: Option<Tensor>,
    ignore_index: Option<i32>,
    label_smoothing: Option<f64>,
    delta: Option<f64>,
    beta: Option<f64>,
    margin: Option<f64>,
    p: Option<f64>,
    eps: Option<f64>,
    swap: Option<bool>,
    log_target: Option<bool>,
    blank: Option<usize>,
    zero_infinity: Option<bool>,
}

impl From<Reduction> for LossOptions {
    fn from(reduction: Reduction) -> Self {
        LossOptions { reduction, ..Self::default() }
    }
}

impl LossOptions {
    /// PyTorch's defaults: the mean, without weights.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// How the losses are combined. For class targets, a mean divides by their total weight.
        reduction: Reduction;
        /// For `cross_entropy` and `nll_loss`, a target that adds nothing to the loss or the gradient: -100 by default.
        ignore_index: i32;
        /// For `cross_entropy`, the share of each target's probability that is spread over all classes.
        label_smoothing: f64;
        /// For `huber_loss`, the difference at which it turns linear: 1 by default.
        delta: f64;
        /// For `smooth_l1_loss`, the difference at which it turns linear: 1 by default.
        beta: f64;
        /// For the margin, hinge and triplet losses, the gap that costs nothing more: 1 by default, but 0 for
        /// `margin_ranking_loss` and `cosine_embedding_loss`.
        margin: f64;
        /// For `triplet_margin_loss`, the order of the norm: 2 by default. For `multi_margin_loss`, the power: 1 by default.
        p: f64;
        /// For `triplet_margin_loss`, what is added to each difference: 1e-6 by default.
        eps: f64;
        /// For `triplet_margin_loss`, whether the negative is measured from the positive, if that is nearer than the anchor.
        swap: bool;
        /// For `kl_div`, whether the target holds log-probabilities too.
        log_target: bool;
        /// For `ctc_loss`, the class of the blank: 0 by default.
        blank: usize;
        /// For `ctc_loss`, whether a target that its input is too short for costs nothing, instead of infinitely much.
        zero_infinity: bool;
    }

    /// For `cross_entropy`, `nll_loss` and `multi_margin_loss`, a weight for each class. For the other cross-entropies, a factor on each
    /// element's loss, which broadcasts to the input.
    pub fn weight(self, weight: &Tensor) -> Self {
        LossOptions { weight: Some(weight.clone()), ..self }
    }

    /// For `binary_cross_entropy_with_logits`, a factor on the loss of positive targets, which broadcasts to the input.
    pub fn pos_weight(self, pos_weight: &Tensor) -> Self {
        LossOptions { pos_weight: Some(pos_weight.clone()), ..self }
    }

    /// These options, if none is set besides the reduction and those that are `taken`.
    fn only(self, taken: &[&str]) -> Result<Self> {
        let options = [
            ("weight", self.weight.is_some()),
            ("pos_weight", self.pos_weight.is_some()),
            ("ignore_index", self.ignore_index.is_some()),
            ("label_smoothing", self.label_smoothing.is_some()),
            ("delta", self.delta.is_some()),
            ("beta", self.beta.is_some()),
            ("margin", self.margin.is_some()),
            ("p", self.p.is_some()),
            ("eps", self.eps.is_some()),
            ("swap", self.swap.is_some()),
            ("log_target", self.log_target.is_some()),
            ("blank", self.blank.is_some()),
            ("zero_infinity", self.zero_infinity.is_some()),
        ];
        for (name, is_set) in options {
            ensure!(!is_set || taken.contains(&name), "this loss has no option {name}");
        }
        Ok(self)
    }
}

impl Tensor {
    fn check_target(&self, target: &Tensor) -> Result<()> {
        // PyTorch broadcasts the input too, with a warning. We can't warn, and [n, 1] against [n] is nearly always a mistake.
        ensure!(
            target.layout().broadcast(self.shape()).is_some(),
            "the input has shape {:?} and the target {:?}, which doesn't broadcast to it",
            self.shape(),
            target.shape()
        );
        self.check_float()
    }
}
