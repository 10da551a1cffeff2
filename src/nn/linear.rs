//! The fully connected layer, and the activation with a learnt slope.

use super::reparametrized::sealed::Weighted;
use super::{Layer, check_parameters, constant_parameter, default_bound, uniform_parameter};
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
    /// A layer with a bias.
    #[track_caller]
    pub fn new<'a>(inputs: usize, outputs: usize, options: impl Into<TensorOptions<'a>>) -> Result<Linear> {
        Linear::builder(inputs, outputs).build(options)
    }

    /// A layer around a weight and a bias that exist, and which it shares. That is how two layers are tied.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let tokens = Embedding::new(1000, 64, &device)?;
    /// let head = Linear::around(&tokens.weight, None)?;
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn around<'a>(weight: &Tensor, bias: impl Into<Option<&'a Tensor>>) -> Result<Linear> {
        op("Linear", || {
            let ([outputs, _], bias) = (weight.dims()?, bias.into());
            check_parameters(weight, bias, outputs)?;
            Ok(Linear { weight: weight.clone(), bias: bias.cloned() })
        })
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
            let (options, bound) = (options.into(), default_bound(self.inputs));
            let weight = uniform_parameter(&[self.outputs, self.inputs], bound, options)?;
            let bias = self.bias.then(|| uniform_parameter(&[self.outputs], bound, options)).transpose()?;
            Ok(Linear { weight, bias })
        })
    }
}

crate::module!(Linear { weight, bias });

impl Weighted for Linear {
    const OUTPUTS: usize = 0;

    fn parts(&self) -> (&Tensor, Option<&Tensor>) {
        (&self.weight, self.bias.as_ref())
    }

    fn with_weight(&self, weight: Tensor) -> Self {
        Linear { weight, bias: self.bias.clone() }
    }
}

impl Layer for Linear {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.linear(&self.weight, &self.bias)
    }
}

/// [`Tensor::prelu`] as a layer.
#[derive(Debug)]
#[non_exhaustive]
pub struct PRelu {
    /// The slopes, 0.25 at first.
    pub weight: Tensor,
}

impl PRelu {
    /// A layer with one slope, or with one for each channel.
    #[track_caller]
    pub fn new<'a>(slopes: usize, options: impl Into<TensorOptions<'a>>) -> Result<PRelu> {
        op("PRelu", || Ok(PRelu { weight: constant_parameter(&[slopes], 0.25, options.into())? }))
    }
}

crate::module!(PRelu { weight });

impl Layer for PRelu {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.prelu(&self.weight)
    }
}
