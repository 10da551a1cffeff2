//! Layers without parameters: each calls one op.

use super::Layer;
use crate::error::Result;
use crate::ops::PoolOptions;
use crate::tensor::Tensor;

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
}

macro_rules! pools {
    ($($layer:ident = $op:ident;)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($op), "`] as a layer.")]
        #[derive(Clone, Debug)]
        pub struct $layer(PoolOptions);

        impl $layer {
            /// Takes a kernel size, or all the options.
            pub fn new(options: impl Into<PoolOptions>) -> Self {
                Self(options.into())
            }
        }

        crate::module!($layer {});

        impl Layer for $layer {
            #[track_caller]
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                input.$op(self.0.clone())
            }
        }
    )*};
}

pools! {
    MaxPool2d = max_pool2d;
    AvgPool2d = avg_pool2d;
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
