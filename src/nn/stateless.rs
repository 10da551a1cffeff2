//! Layers without parameters: each calls one op.

use super::Layer;
use crate::error::Result;
use crate::layout::Shape;
use crate::ops::{PoolOptions, Resize};
use crate::tensor::Tensor;
use crate::tensor::args::PerDim;

macro_rules! activations {
    ($($layer:ident = $op:ident;)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($op), "`] as a layer.")]
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $layer;

        crate::module!($layer {});

        impl Layer for $layer {
            #[track_caller]
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                input.$op()
            }
        }
    )*};
}

activations! {
    Relu = relu;
    ReluInPlace = relu_;
    Gelu = gelu;
    Silu = silu;
    Sigmoid = sigmoid;
    Tanh = tanh;
    Mish = mish;
    Softplus = softplus;
    Hardswish = hardswish;
    Relu6 = relu6;
    Hardsigmoid = hardsigmoid;
    LogSigmoid = logsigmoid;
    Selu = selu;
    Softsign = softsign;
    Tanhshrink = tanhshrink;
}

macro_rules! with_a_setting {
    ($($layer:ident($name:ident: $given:ty => $kept:ty = $keep:expr) = $op:ident($pass:expr);)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($op), "`] as a layer.")]
        #[derive(Clone, Debug)]
        pub struct $layer {
            $name: $kept,
        }

        impl $layer {
            /// Takes the op's argument.
            pub fn new($name: $given) -> Self {
                $layer { $name: $keep }
            }
        }

        crate::module!($layer { ; $name });

        impl Layer for $layer {
            #[track_caller]
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                let $name = &self.$name;
                input.$op($pass)
            }
        }
    )*};
}

with_a_setting! {
    LeakyRelu(slope: f64 => f64 = slope) = leaky_relu(*slope);
    Elu(alpha: f64 => f64 = alpha) = elu(*alpha);
    Celu(alpha: f64 => f64 = alpha) = celu(*alpha);
    Hardshrink(lambda: f64 => f64 = lambda) = hardshrink(*lambda);
    Softshrink(lambda: f64 => f64 = lambda) = softshrink(*lambda);
    Glu(dim: isize => isize = dim) = glu(*dim);
    Softmin(dim: isize => isize = dim) = softmin(*dim);
    Softmax(dim: isize => isize = dim) = softmax(*dim);
    LogSoftmax(dim: isize => isize = dim) = log_softmax(*dim);
    MaxPool1d(options: impl Into<PoolOptions> => PoolOptions = options.into()) = max_pool1d(options.clone());
    MaxPool2d(options: impl Into<PoolOptions> => PoolOptions = options.into()) = max_pool2d(options.clone());
    MaxPool3d(options: impl Into<PoolOptions> => PoolOptions = options.into()) = max_pool3d(options.clone());
    AvgPool1d(options: impl Into<PoolOptions> => PoolOptions = options.into()) = avg_pool1d(options.clone());
    AvgPool2d(options: impl Into<PoolOptions> => PoolOptions = options.into()) = avg_pool2d(options.clone());
    AvgPool3d(options: impl Into<PoolOptions> => PoolOptions = options.into()) = avg_pool3d(options.clone());
    AdaptiveMaxPool1d(size: usize => usize = size) = adaptive_max_pool1d(*size);
    AdaptiveMaxPool2d(size: impl PerDim => Shape = size.sizes()) = adaptive_max_pool2d(&size[..]);
    AdaptiveMaxPool3d(size: impl PerDim => Shape = size.sizes()) = adaptive_max_pool3d(&size[..]);
    AdaptiveAvgPool1d(size: usize => usize = size) = adaptive_avg_pool1d(*size);
    AdaptiveAvgPool2d(size: impl PerDim => Shape = size.sizes()) = adaptive_avg_pool2d(&size[..]);
    AdaptiveAvgPool3d(size: impl PerDim => Shape = size.sizes()) = adaptive_avg_pool3d(&size[..]);
    Upsample(resize: Resize => Resize = resize) = interpolate(resize.clone());
}

/// Returns its input.
#[derive(Clone, Copy, Debug, Default)]
pub struct Identity;

crate::module!(Identity {});

impl Layer for Identity {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        Ok(input.clone())
    }
}

/// Merges every dimension after the batch into one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flatten;

crate::module!(Flatten {});

impl Layer for Flatten {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.flatten(1, -1)
    }
}
