//! The fully connected layer.

use super::{Layer, uniform_parameter};
use crate::error::Result;
use crate::tensor::{Tensor, TensorOptions, op};

/// `x @ weight.T + bias`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Linear {
    /// `[outputs, inputs]`.
    pub weight: Tensor,
    /// `[outputs]`.
    pub bias: Option<Tensor>,
}

/// See [`Linear::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct LinearBuilder {
    inputs: usize,
    outputs: usize,
    bias: bool,
}

impl Linear {
    /// A layer with a bias, initialised as PyTorch's is.
    #[track_caller]
    pub fn new<'a>(inputs: usize, outputs: usize, options: impl Into<TensorOptions<'a>>) -> Result<Linear> {
        Linear::builder(inputs, outputs).build(options)
    }

    /// Starts a layer with other options.
    pub fn builder(inputs: usize, outputs: usize) -> LinearBuilder {
        LinearBuilder { inputs, outputs, bias: true }
    }
}

impl LinearBuilder {
    /// Whether it has a bias. It does by default.
    pub fn bias(self, bias: bool) -> Self {
        LinearBuilder { bias, ..self }
    }

    /// Makes the layer.
    #[track_caller]
    pub fn build<'a>(self, options: impl Into<TensorOptions<'a>>) -> Result<Linear> {
        op("Linear", || {
            let options = options.into();
            let weight = uniform_parameter(&[self.outputs, self.inputs], self.inputs, options)?;
            let bias = self.bias.then(|| uniform_parameter(&[self.outputs], self.inputs, options)).transpose()?;
            Ok(Linear { weight, bias })
        })
    }
}

crate::module!(Linear { weight, bias });

impl Layer for Linear {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.linear(&self.weight, &self.bias)
    }
}
