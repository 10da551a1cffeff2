//! Normalisation layers.

use std::marker::PhantomData;

use super::{Buffer, Layer, Mode, constant_parameter};
use crate::error::{Result, ensure};
use crate::layout::Shape;
use crate::ops::NormOptions;
use crate::options::setters;
use crate::tensor::args::PerDim;
use crate::tensor::{Tensor, TensorOptions, all_or_nothing, op};

/// The options of a normalisation layer. See [`LayerNorm::builder`].
#[derive(Debug)]
#[must_use]
pub struct NormBuilder<L> {
    shape: Shape,
    groups: usize,
    eps: f64,
    momentum: f64,
    affine: bool,
    bias: bool,
    track_running_stats: bool,
    layer: PhantomData<L>,
}

impl<L> Clone for NormBuilder<L> {
    fn clone(&self) -> Self {
        NormBuilder { shape: self.shape.clone(), ..*self }
    }
}

impl<L> NormBuilder<L> {
    setters! {
        /// What is added to the variance: 1e-5 by default, and `f32::EPSILON` for [`RmsNorm`].
        eps: f64;
        /// Whether it has a learnt weight and bias. All but [`InstanceNorm`] do by default.
        affine: bool;
    }

    fn new(shape: Shape) -> Self {
        let layer = PhantomData;
        NormBuilder {
            shape,
            groups: 1,
            eps: 1e-5,
            momentum: 0.1,
            affine: true,
            bias: true,
            track_running_stats: true,
            layer,
        }
    }

    fn parameters(&self, options: TensorOptions<'_>) -> Result<(Option<Tensor>, Option<Tensor>)> {
        ensure!(self.eps >= 0.0, "eps can't be {}", self.eps);
        let make = |needed: bool, value| needed.then(|| constant_parameter(&self.shape, value, options)).transpose();
        Ok((make(self.affine, 1.0)?, make(self.affine && self.bias, 0.0)?))
    }
}

/// Defines a layer's `new` and `builder`, and its builder's `build` from its `finish`.
macro_rules! constructors {
    ($layer:ident($($argument:ident: $type:ty),*) = $builder:expr) => {
        impl $layer {
            /// A layer with the default options.
            #[track_caller]
            pub fn new<'a>($($argument: $type,)* options: impl Into<TensorOptions<'a>>) -> Result<$layer> {
                $layer::builder($($argument),*).build(options)
            }

            /// Starts a layer with other options.
            pub fn builder($($argument: $type),*) -> NormBuilder<$layer> {
                $builder
            }
        }

        impl NormBuilder<$layer> {
            /// Makes the layer.
            #[track_caller]
            pub fn build<'a>(self, options: impl Into<TensorOptions<'a>>) -> Result<$layer> {
                op(stringify!($layer), || {
                    $layer::assemble(self, options.into())
                })
            }
        }
    };
}

/// [`Tensor::layer_norm`] over the last dimensions, as a layer.
#[derive(Debug)]
pub struct LayerNorm {
    /// Ones at first.
    pub weight: Option<Tensor>,
    /// Zeros at first.
    pub bias: Option<Tensor>,
    shape: Shape,
    eps: f64,
}

constructors!(LayerNorm(normalized_shape: impl PerDim) = NormBuilder::new(normalized_shape.sizes()));
crate::module!(LayerNorm { weight, bias; shape, eps });

impl NormBuilder<LayerNorm> {
    setters! {
        /// Whether it has a bias as well as a weight. It does by default.
        bias: bool;
    }
}

impl LayerNorm {
    fn assemble(from: NormBuilder<Self>, on: TensorOptions<'_>) -> Result<Self> {
        let (weight, bias) = from.parameters(on)?;
        Ok(LayerNorm { weight, bias, shape: from.shape, eps: from.eps })
    }
}

impl Layer for LayerNorm {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.layer_norm_with(&self.shape, &self.weight, &self.bias, self.eps)
    }
}

/// [`Tensor::rms_norm`] over the last dimensions, as a layer.
#[derive(Debug)]
pub struct RmsNorm {
    /// Ones at first.
    pub weight: Option<Tensor>,
    shape: Shape,
    eps: f64,
}

constructors!(RmsNorm(normalized_shape: impl PerDim) = NormBuilder { bias: false, eps: f32::EPSILON.into(), ..NormBuilder::new(normalized_shape.sizes()) });
crate::module!(RmsNorm { weight; shape, eps });

impl RmsNorm {
    fn assemble(from: NormBuilder<Self>, on: TensorOptions<'_>) -> Result<Self> {
        let (weight, _) = from.parameters(on)?;
        Ok(RmsNorm { weight, shape: from.shape, eps: from.eps })
    }
}

impl Layer for RmsNorm {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.rms_norm_with(&self.shape, &self.weight, self.eps)
    }
}

/// [`Tensor::group_norm`] as a layer.
#[derive(Debug)]
pub struct GroupNorm {
    /// One for each channel, ones at first.
    pub weight: Option<Tensor>,
    /// One for each channel, zeros at first.
    pub bias: Option<Tensor>,
    groups: usize,
    eps: f64,
}

constructors!(GroupNorm(groups: usize, channels: usize) = NormBuilder { groups, ..NormBuilder::new([channels][..].into()) });
crate::module!(GroupNorm { weight, bias; groups, eps });

impl GroupNorm {
    fn assemble(from: NormBuilder<Self>, on: TensorOptions<'_>) -> Result<Self> {
        let (weight, bias) = from.parameters(on)?;
        let (channels, groups) = (from.shape[0], from.groups);
        ensure!(groups > 0 && channels % groups == 0, "{channels} channels can't be split into {groups} groups");
        Ok(GroupNorm { weight, bias, groups, eps: from.eps })
    }
}

impl Layer for GroupNorm {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.group_norm_with(self.groups, &self.weight, &self.bias, self.eps)
    }
}

macro_rules! tracking_norms {
    ($($layer:ident = $op:ident / $with:ident, by_default: $default:literal, counts: $counts:literal, $($alias:literal)*;)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($op), "`] as a layer, for `[batch, channels, ..]` of any rank.")]
        ///
        /// With running statistics, it updates them in training mode and uses them in evaluation mode.
        $(#[doc(alias = $alias)])*
        #[derive(Debug)]
        pub struct $layer {
            /// One for each channel, ones at first.
            pub weight: Option<Tensor>,
            /// One for each channel, zeros at first.
            pub bias: Option<Tensor>,
            /// The running mean of each channel.
            pub running_mean: Option<Buffer>,
            /// The running variance of each channel.
            pub running_var: Option<Buffer>,
            num_batches_tracked: Option<Buffer>,
            mode: Mode,
            options: NormOptions,
        }

        constructors!($layer(channels: usize) = NormBuilder::<$layer>::new([channels][..].into()).affine($default).track_running_stats($default));
        crate::module!($layer { weight, bias, running_mean, running_var, num_batches_tracked, mode; options });

        impl NormBuilder<$layer> {
            setters! {
                /// The share of a batch's statistics in the running ones: 0.1 by default.
                momentum: f64;
                #[doc = concat!("Whether it keeps running statistics: `", stringify!($default), "` by default.")]
                track_running_stats: bool;
            }
        }

        impl $layer {
            fn assemble(from: NormBuilder<Self>, on: TensorOptions<'_>) -> Result<Self> {
                let (weight, bias) = from.parameters(on)?;
                let buffer = |make: &dyn Fn() -> Result<Tensor>| from.track_running_stats.then(|| make().map(Buffer)).transpose();
                Ok($layer {
                    weight,
                    bias,
                    running_mean: buffer(&|| Tensor::zeros(&from.shape, on))?,
                    running_var: buffer(&|| Tensor::ones(&from.shape, on))?,
                    num_batches_tracked: buffer(&|| Tensor::full([], 0, on.device))?,
                    mode: Mode::default(),
                    options: NormOptions::new().momentum(from.momentum).eps(from.eps),
                })
            }
        }

        impl Layer for $layer {
            #[track_caller]
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                op(stringify!($op), || {
                    let (options, training) = (self.options.clone(), self.mode.is_training());
                    let options = match (&self.running_mean, &self.running_var) {
                        (Some(mean), Some(var)) => options.running(mean, var).training(training),
                        _ => options.training(true),
                    };
                    let output = input.$with(&self.weight, &self.bias, options)?;
                    if let Some(batches) = self.num_batches_tracked.as_ref().filter(|_| training && $counts) {
                        all_or_nothing(input.device(), [input.clone()], |_| batches.add_(1))?;
                    }
                    Ok(output)
                })
            }
        }
    )*};
}

tracking_norms! {
    BatchNorm = batch_norm / batch_norm_with, by_default: true, counts: true, "BatchNorm1d" "BatchNorm2d" "BatchNorm3d";
    InstanceNorm = instance_norm / instance_norm_with, by_default: false, counts: false, "InstanceNorm1d" "InstanceNorm2d" "InstanceNorm3d";
}
