//! The fully connected layer, and the activation with a learnt slope.

use super::reparametrized::sealed::Weighted;
use super::{
    Copier, Layer, Lora, Module, Visitor, check_parameters, constant_parameter, default_bound, uniform_parameter,
};
use crate::error::Result;
use crate::ops::Quantized;
use crate::tensor::{Tensor, TensorOptions, op};

/// `x @ weight.T + bias`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Linear {
    /// `[outputs, inputs]`. In a quantized layer it has no columns.
    pub weight: Tensor,
    /// `[outputs]`.
    pub bias: Option<Tensor>,
    /// The weight of a layer that [`Module::quantized`] has made.
    pub quantized: Option<Quantized>,
    /// What [`Module::with_lora`] has added.
    pub adapter: Option<Lora>,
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
            Ok(Linear::plain(weight.clone(), bias.cloned()))
        })
    }

    pub(super) fn plain(weight: Tensor, bias: Option<Tensor>) -> Linear {
        Linear { weight, bias, quantized: None, adapter: None }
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
            Ok(Linear::plain(weight, bias))
        })
    }
}

impl Module for Linear {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        match &self.quantized {
            Some(quantized) => visitor.field("weight", quantized),
            None => visitor.field("weight", &self.weight),
        }
        visitor.field("bias", &self.bias);
        self.adapter.iter().for_each(|adapter| visitor.enter(adapter));
    }

    fn rebuild(&self, copier: &mut Copier) -> Result<Linear> {
        let copy = Linear {
            weight: copier.field(&self.weight)?,
            bias: copier.field(&self.bias)?,
            quantized: copier.field(&self.quantized)?,
            adapter: copier.field(&self.adapter)?,
        };
        match &copier.rework {
            Some(rework) => self.rework(copy, rework),
            None => Ok(copy),
        }
    }
}

impl Weighted for Linear {
    const OUTPUTS: usize = 0;

    fn parts(&self) -> (&Tensor, Option<&Tensor>) {
        (&self.weight, self.bias.as_ref())
    }

    fn with_weight(&self, weight: Tensor) -> Self {
        Linear::plain(weight, self.bias.clone())
    }

    fn is_plain(&self) -> bool {
        self.quantized.is_none() && self.adapter.is_none()
    }
}

impl Layer for Linear {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        if self.is_plain() {
            return input.linear(&self.weight, &self.bias);
        }
        op("Linear", || {
            let base = match (&self.quantized, &self.bias) {
                (Some(weight), Some(bias)) => (weight.linear(input)? + bias)?,
                (Some(weight), None) => weight.linear(input)?,
                (None, bias) => input.linear(&self.weight, bias)?,
            };
            let Some(adapter) = &self.adapter else { return Ok(base) };
            (&base + adapter.forward(input))?.to_dtype(base.dtype())
        })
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
