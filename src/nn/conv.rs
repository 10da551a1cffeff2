//! Convolutional layers.

use super::{Layer, uniform_parameter};
use crate::error::{Result, ensure};
use crate::layout::Shape;
use crate::ops::ConvOptions;
use crate::tensor::args::{PerDim, per_dim};
use crate::tensor::{Tensor, TensorOptions, op};

/// A convolution over `[batch, channels, height, width]`. See [`Tensor::conv2d`].
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let conv = Conv2d::builder(1, 16, 3).padding(1).build(&device)?;
/// assert_eq!(conv.forward(&Tensor::rand([2, 1, 28, 28], &device)?)?.shape(), [2, 16, 28, 28]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct Conv2d {
    /// `[outputs, inputs / groups, kernel height, kernel width]`.
    pub weight: Tensor,
    /// `[outputs]`.
    pub bias: Option<Tensor>,
    geometry: ConvOptions,
}

/// See [`Conv2d::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ConvBuilder {
    inputs: usize,
    outputs: usize,
    kernel: Shape,
    geometry: ConvOptions,
    bias: bool,
}

impl Conv2d {
    /// A layer with a bias, stride 1 and no padding, initialised as PyTorch's is.
    #[track_caller]
    pub fn new<'a>(
        inputs: usize,
        outputs: usize,
        kernel_size: impl PerDim,
        options: impl Into<TensorOptions<'a>>,
    ) -> Result<Conv2d> {
        Conv2d::builder(inputs, outputs, kernel_size).build(options)
    }

    /// Starts a layer with other options.
    pub fn builder(inputs: usize, outputs: usize, kernel_size: impl PerDim) -> ConvBuilder {
        ConvBuilder { inputs, outputs, kernel: kernel_size.sizes(), geometry: ConvOptions::new(), bias: true }
    }
}

impl ConvBuilder {
    /// See [`ConvOptions::stride`].
    pub fn stride(self, stride: impl PerDim) -> Self {
        ConvBuilder { geometry: self.geometry.stride(stride), ..self }
    }

    /// See [`ConvOptions::padding`].
    pub fn padding(self, padding: impl PerDim) -> Self {
        ConvBuilder { geometry: self.geometry.padding(padding), ..self }
    }

    /// See [`ConvOptions::dilation`].
    pub fn dilation(self, dilation: impl PerDim) -> Self {
        ConvBuilder { geometry: self.geometry.dilation(dilation), ..self }
    }

    /// See [`ConvOptions::groups`].
    pub fn groups(self, groups: usize) -> Self {
        ConvBuilder { geometry: self.geometry.groups(groups), ..self }
    }

    /// Whether it has a bias. It does by default.
    pub fn bias(self, bias: bool) -> Self {
        ConvBuilder { bias, ..self }
    }

    /// Makes the layer.
    #[track_caller]
    pub fn build<'a>(self, options: impl Into<TensorOptions<'a>>) -> Result<Conv2d> {
        op("Conv2d", || {
            let (ConvBuilder { inputs, outputs, geometry, .. }, options) = (&self, options.into());
            let groups = geometry.groups;
            let divides = groups > 0 && inputs % groups == 0 && outputs % groups == 0;
            ensure!(divides, "{inputs} input and {outputs} output channels can't be split into {groups} groups");
            geometry.window(2, &self.kernel)?;
            let shape = [&[*outputs, inputs / groups], &per_dim("kernel size", &self.kernel, 2)?[..]].concat();
            let fan_in = shape[1..].iter().copied().fold(1, usize::saturating_mul);
            let weight = uniform_parameter(&shape, fan_in, options)?;
            let bias = self.bias.then(|| uniform_parameter(&[*outputs], fan_in, options)).transpose()?;
            Ok(Conv2d { weight, bias, geometry: geometry.clone() })
        })
    }
}

crate::module!(Conv2d { weight, bias });

impl Layer for Conv2d {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.conv2d(&self.weight, &self.bias, self.geometry.clone())
    }
}
