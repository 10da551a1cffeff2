//! Convolutional layers.

use std::marker::PhantomData;

use super::reparametrized::sealed::Weighted;
use super::{Layer, check_parameters, default_bound, uniform_parameter};
use crate::error::{Result, ensure};
use crate::layout::Shape;
use crate::ops::{ConvOptions, PadMode};
use crate::options::setters;
use crate::tensor::args::{PerDim, per_dim};
use crate::tensor::{Tensor, TensorOptions, op};

/// See [`Conv2d::builder`].
#[derive(Debug)]
#[must_use]
pub struct ConvBuilder<L> {
    inputs: usize,
    outputs: usize,
    kernel: Shape,
    geometry: Geometry,
    bias: bool,
    layer: PhantomData<L>,
}

#[derive(Clone, Debug)]
struct Geometry {
    options: ConvOptions,
    /// What fills the padding, if not zeros.
    padding_mode: Option<PadMode>,
}

impl<L> Clone for ConvBuilder<L> {
    fn clone(&self) -> Self {
        ConvBuilder { kernel: self.kernel.clone(), geometry: self.geometry.clone(), ..*self }
    }
}

impl<L> ConvBuilder<L> {
    /// See [`ConvOptions::stride`].
    pub fn stride(self, stride: impl PerDim) -> Self {
        self.with(|options| options.stride(stride))
    }

    /// See [`ConvOptions::padding`].
    pub fn padding(self, padding: impl PerDim) -> Self {
        self.with(|options| options.padding(padding))
    }

    /// See [`ConvOptions::same_padding`].
    pub fn same_padding(self) -> Self {
        self.with(ConvOptions::same_padding)
    }

    /// See [`ConvOptions::output_padding`].
    pub fn output_padding(self, output_padding: impl PerDim) -> Self {
        self.with(|options| options.output_padding(output_padding))
    }

    /// See [`ConvOptions::dilation`].
    pub fn dilation(self, dilation: impl PerDim) -> Self {
        self.with(|options| options.dilation(dilation))
    }

    /// See [`ConvOptions::groups`].
    pub fn groups(self, groups: usize) -> Self {
        self.with(|options| options.groups(groups))
    }

    /// What fills the padding: zeros by default, and always for a transposed convolution.
    pub fn padding_mode(mut self, mode: PadMode) -> Self {
        self.geometry.padding_mode = Some(mode).filter(|mode| *mode != PadMode::Constant(0.0));
        self
    }

    setters! {
        /// Whether it has a bias. It does by default.
        bias: bool;
    }

    fn with(mut self, change: impl FnOnce(ConvOptions) -> ConvOptions) -> Self {
        self.geometry.options = change(self.geometry.options);
        self
    }

    /// Checks the settings.
    fn weight_shape(&self, rank: usize, transposed: bool) -> Result<Vec<usize>> {
        let (inputs, outputs, groups) = (self.inputs, self.outputs, self.geometry.options.groups);
        let divides = groups > 0 && inputs % groups == 0 && outputs % groups == 0;
        ensure!(divides, "{inputs} input and {outputs} output channels can't be split into {groups} groups");
        ensure!(
            !transposed || self.geometry.padding_mode.is_none(),
            "a transposed convolution can only pad with zeros"
        );
        self.geometry.options.pads(rank, &self.kernel)?;
        let channels = if transposed { [inputs, outputs / groups] } else { [outputs, inputs / groups] };
        Ok([&channels, &per_dim("kernel size", &self.kernel, rank)?[..]].concat())
    }

    fn parameters(&self, shape: &[usize], options: TensorOptions<'_>) -> Result<(Tensor, Option<Tensor>)> {
        let bound = default_bound(shape[1..].iter().copied().fold(1, usize::saturating_mul));
        let weight = uniform_parameter(shape, bound, options)?;
        Ok((weight, self.bias.then(|| uniform_parameter(&[self.outputs], bound, options)).transpose()?))
    }
}

impl Geometry {
    /// The input and the options with which to convolve it.
    fn prepare(&self, input: &Tensor, weight: &Tensor, rank: usize) -> Result<(Tensor, ConvOptions)> {
        let Some(mode) = self.padding_mode else { return Ok((input.clone(), self.options.clone())) };
        let pads = self.options.pads(rank, weight.shape().get(2..).unwrap_or_default())?;
        Ok((input.pad(pads, mode)?, self.options.clone().padding(0)))
    }
}

macro_rules! convolutions {
    ($($(#[$doc:meta])* $layer:ident = $op:ident / $with:ident, rank: $rank:literal, transposed: $transposed:literal, $shape:literal;)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($op), "`] as a layer.")]
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $layer {
            #[doc = $shape]
            pub weight: Tensor,
            /// `[outputs]`.
            pub bias: Option<Tensor>,
            geometry: Geometry,
        }

        impl $layer {
            /// A layer with a bias, stride 1 and no padding.
            #[track_caller]
            pub fn new<'a>(inputs: usize, outputs: usize, kernel_size: impl PerDim, options: impl Into<TensorOptions<'a>>) -> Result<$layer> {
                $layer::builder(inputs, outputs, kernel_size).build(options)
            }

            /// Starts a layer with other options.
            pub fn builder(inputs: usize, outputs: usize, kernel_size: impl PerDim) -> ConvBuilder<$layer> {
                let geometry = Geometry { options: ConvOptions::new(), padding_mode: None };
                ConvBuilder { inputs, outputs, kernel: kernel_size.sizes(), geometry, bias: true, layer: PhantomData }
            }
        }

        impl ConvBuilder<$layer> {
            /// Makes the layer.
            #[track_caller]
            pub fn build<'a>(self, options: impl Into<TensorOptions<'a>>) -> Result<$layer> {
                let (weight, bias) = op(stringify!($layer), || self.parameters(&self.weight_shape($rank, $transposed)?, options.into()))?;
                Ok($layer { weight, bias, geometry: self.geometry })
            }

            /// Makes the layer around a weight and a bias that exist, and which it shares.
            #[track_caller]
            pub fn build_around<'a>(self, weight: &Tensor, bias: impl Into<Option<&'a Tensor>>) -> Result<$layer> {
                op(stringify!($layer), || {
                    let (shape, bias) = (self.weight_shape($rank, $transposed)?, bias.into());
                    ensure!(weight.shape() == shape, "the weight must have shape {shape:?}, not {:?}", weight.shape());
                    check_parameters(weight, bias, self.outputs)?;
                    Ok($layer { weight: weight.clone(), bias: bias.cloned(), geometry: self.geometry })
                })
            }
        }

        crate::module!($layer { weight, bias; geometry });

        impl Weighted for $layer {
            const OUTPUTS: usize = $transposed as usize;

            fn parts(&self) -> (&Tensor, Option<&Tensor>) {
                (&self.weight, self.bias.as_ref())
            }

            fn with_weight(&self, weight: Tensor) -> Self {
                $layer { weight, bias: self.bias.clone(), geometry: self.geometry.clone() }
            }
        }

        impl Layer for $layer {
            #[track_caller]
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                op(stringify!($op), || {
                    let (input, options) = self.geometry.prepare(input, &self.weight, $rank)?;
                    input.$with(&self.weight, &self.bias, options)
                })
            }
        }
    )*};
}

convolutions! {
    Conv1d = conv1d / conv1d_with, rank: 1, transposed: false, "`[outputs, inputs / groups, kernel]`.";
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let conv = Conv2d::builder(1, 16, 3).padding(1).build(&device)?;
    /// assert_eq!(conv.forward(&Tensor::rand([2, 1, 28, 28], &device)?)?.shape(), [2, 16, 28, 28]);
    /// # Ok::<(), Error>(())
    /// ```
    Conv2d = conv2d / conv2d_with, rank: 2, transposed: false, "`[outputs, inputs / groups, kernel height, kernel width]`.";
    Conv3d = conv3d / conv3d_with, rank: 3, transposed: false, "`[outputs, inputs / groups, kernel depth, kernel height, kernel width]`.";
    ConvTranspose1d = conv_transpose1d / conv_transpose1d_with, rank: 1, transposed: true, "`[inputs, outputs / groups, kernel]`.";
    ConvTranspose2d = conv_transpose2d / conv_transpose2d_with, rank: 2, transposed: true, "`[inputs, outputs / groups, kernel height, kernel width]`.";
    ConvTranspose3d = conv_transpose3d / conv_transpose3d_with, rank: 3, transposed: true, "`[inputs, outputs / groups, kernel depth, kernel height, kernel width]`.";
}
