//! Probability distributions whose parameters are tensors.
//!
//! ```
//! # use rushlight::prelude::*;
//! use rushlight::distributions::Categorical;
//!
//! # let device = Device::new()?;
//! let logits = Tensor::zeros([16, 4], &device)?.requires_grad_(true)?;
//! let policy = Categorical::from_logits(&logits)?;
//! let actions = policy.sample([])?;
//! assert_eq!(actions.shape(), [16]);
//! policy.log_prob(&actions)?.mean(..)?.backward()?;
//! # Ok::<(), Error>(())
//! ```

use std::f64::consts::TAU;

use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::generator::Generator;
use crate::layout::{broadcast_shapes, check_shape, numel};
use crate::ops::SampleOptions;
use crate::tensor::args::{Operand, keepdim};
use crate::tensor::{Tensor, op};

/// A normal distribution for each element of a mean and a standard deviation.
#[derive(Clone, Debug)]
pub struct Normal {
    mean: Tensor,
    std: Tensor,
    generator: Generator,
}

impl Normal {
    /// `std` is a number or a tensor that broadcasts against `mean`. One that isn't positive gives NaN densities.
    #[track_caller]
    pub fn new(mean: &Tensor, std: impl Operand) -> Result<Normal> {
        op("Normal::new", || {
            let std = mean.source_of(std.input()?, &[])?;
            mean.check_float()?;
            std.check_float()?;
            mean.check_same_device(&std)?;
            let shape = broadcast_shapes(mean.shape(), std.shape())?;
            let generator = mean.device().generator().clone();
            Ok(Normal { mean: mean.expand(&shape[..])?, std: std.expand(&shape[..])?, generator })
        })
    }

    /// Draws from `generator`, in place of the device's own.
    #[must_use]
    pub fn generator(self, generator: &Generator) -> Normal {
        Normal { generator: generator.clone(), ..self }
    }

    /// The mean of each distribution.
    pub fn mean(&self) -> &Tensor {
        &self.mean
    }

    /// The standard deviation of each distribution.
    pub fn std(&self) -> &Tensor {
        &self.std
    }

    /// Samples without a gradient. Their shape is `shape`, followed by that of the parameters.
    #[track_caller]
    pub fn sample(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        op("Normal::sample", || unrecorded(|| self.rsample(shape)))
    }

    /// Like [`sample`](Normal::sample), but gradients flow to the parameters.
    #[track_caller]
    pub fn rsample(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        op("Normal::rsample", || {
            let options = (self.mean.device(), self.mean.dtype(), &self.generator);
            &self.mean + &self.std * Tensor::randn([shape.as_ref(), self.mean.shape()].concat(), options)
        })
    }

    /// The logarithm of the density at `value`.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        op("Normal::log_prob", || {
            let deviations = ((value - &self.mean) / &self.std)?;
            (deviations.square()? * -0.5)? - (self.std.log()? + 0.5 * TAU.ln())
        })
    }

    /// The entropy of each distribution, in nats.
    #[track_caller]
    pub fn entropy(&self) -> Result<Tensor> {
        op("Normal::entropy", || self.std.log()? + 0.5 * (1.0 + TAU.ln()))
    }
}

/// A choice among the elements of the last dimension, for each element of the others.
#[derive(Clone, Debug)]
pub struct Categorical {
    logits: Tensor,
    probs: Tensor,
    generator: Generator,
}

impl Categorical {
    /// From log-probabilities, which may be off by a constant. Minus infinity rules a category out.
    #[track_caller]
    pub fn from_logits(logits: &Tensor) -> Result<Categorical> {
        op("Categorical::from_logits", || {
            check_categories(logits)?;
            let (logits, generator) = (logits.log_softmax(-1)?, logits.device().generator().clone());
            Ok(Categorical { probs: logits.exp()?, logits, generator })
        })
    }

    /// From weights, which need not add up to 1. As in PyTorch, a logarithm is taken of at least `f32::EPSILON`.
    #[track_caller]
    pub fn from_probs(weights: &Tensor) -> Result<Categorical> {
        op("Categorical::from_probs", || {
            check_categories(weights)?;
            let (probs, generator) = ((weights / weights.sum(keepdim(-1)))?, weights.device().generator().clone());
            Ok(Categorical { logits: probs.clamp(f32::EPSILON, 1.0 - f32::EPSILON)?.log()?, probs, generator })
        })
    }

    /// Draws from `generator`, in place of the device's own.
    #[must_use]
    pub fn generator(self, generator: &Generator) -> Categorical {
        Categorical { generator: generator.clone(), ..self }
    }

    /// The logarithm of each category's probability.
    pub fn logits(&self) -> &Tensor {
        &self.logits
    }

    /// Each category's probability.
    pub fn probs(&self) -> &Tensor {
        &self.probs
    }

    /// Random categories, as `i32`. Their shape is `shape`, followed by the parameters' without the last dimension.
    #[track_caller]
    pub fn sample(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        op("Categorical::sample", || {
            let (batch, whole) = (self.batch(), [shape.as_ref(), self.batch()].concat());
            check_shape(&whole)?;
            let rows = self.probs.detach().reshape([numel(batch), self.probs.size(-1)?])?;
            rows.multinomial_with(
                numel(shape.as_ref()),
                SampleOptions::new().replacement(true).generator(&self.generator),
            )?
            .t()?
            .into_shape(&whole)
        })
    }

    /// The logarithm of the probability of each category in `value`. One out of range is reported by the next read.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        op("Categorical::log_prob", || {
            let shape = broadcast_shapes(value.shape(), self.batch())?;
            let index = value
                .to_dtype(if value.dtype() == DType::I64 { DType::I64 } else { DType::I32 })?
                .expand(&shape[..])?
                .unsqueeze(-1)?;
            self.logits.expand([&shape[..], &[self.logits.size(-1)?]].concat())?.gather(-1, &index)?.into_shape(&shape)
        })
    }

    /// The entropy of each choice, in nats.
    #[track_caller]
    pub fn entropy(&self) -> Result<Tensor> {
        op("Categorical::entropy", || (self.logits.isinf()?.choose(0.0, &self.logits) * &self.probs)?.sum(-1)?.neg())
    }

    fn batch(&self) -> &[usize] {
        &self.probs.shape()[..self.probs.ndim() - 1]
    }
}

fn check_categories(x: &Tensor) -> Result<()> {
    ensure!(x.shape().last().is_some_and(|&count| count > 0), "shape {:?} has no categories", x.shape());
    x.check_float()
}
