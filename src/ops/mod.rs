//! The ops. Each reads as its meaning, its checks, its value and its gradient.
//!
//! An op built from other ops needs no rule. One with a rule saves what PyTorch's saves, so that the same programs
//! raise version errors. Rules are written with tensor ops, so they fuse and can be differentiated again.

/// Defines the in-place twins of ops. Each calls its op on the tensor's old value and writes the result.
macro_rules! in_place {
    ($($twin:ident = $op:ident($($argument:ident: $type:ty),*);)*) => {
        impl Tensor {$(
            #[doc = concat!("[`", stringify!($op), "`](Tensor::", stringify!($op), ") in place. It returns this tensor.")]
            #[track_caller]
            pub fn $twin(&self $(, $argument: $type)*) -> Result<Tensor> {
                op(stringify!($twin), || self.update(|old| old.$op($($argument),*)))
            }
        )*}
    };
}

mod activation;
mod arithmetic;
mod attention;
mod augment;
mod bits;
mod compare;
mod contraction;
mod conv;
mod cumulative;
mod custom;
mod dropout;
mod einsum;
mod embedding_bag;
mod finite;
mod gather;
mod grid_sample;
mod indexing;
mod interpolate;
mod join;
mod length;
mod linalg;
mod loss;
mod matmul;
mod matrix;
mod max_pool;
mod norm;
mod operators;
mod overwrite;
mod pad;
mod patches;
mod pool;
mod product;
mod quantized;
mod rectifier;
mod reduce;
mod regions;
mod repeat;
mod rotary;
mod runs;
mod sampling;
mod scatter;
mod scatter_reduce;
mod search;
mod signal;
mod sort;
mod special;
mod statistics;
mod trigonometry;
mod unary;
mod unique;
mod volume;
mod window;

pub use arithmetic::Rounding;
pub use attention::AttentionOptions;
pub use augment::{AffineOptions, CropOptions, FlipOptions, JitterOptions};
pub use compare::CloseOptions;
pub use conv::ConvOptions;
pub use custom::{Kernel, KernelCall};
pub use embedding_bag::BagOptions;
pub use finite::NanToNumOptions;
pub use gather::EmbeddingOptions;
pub use grid_sample::GridOptions;
pub use interpolate::Resize;
pub use linalg::{Basis, Side, SparseCoo, Triangle, TriangularOptions};
pub use loss::{LossOptions, Reduction};
pub use norm::NormOptions;
pub use pad::PadMode;
pub use pool::PoolOptions;
pub use quantized::Quantized;
pub use rectifier::SoftplusOptions;
pub use regions::{DeformOptions, RoiOptions};
pub use rotary::RotaryOptions;
pub use sampling::SampleOptions;
pub use scatter_reduce::{Combine, ScatterOptions};
pub use signal::{FftNorm, FftOptions, MelOptions, StftOptions, WindowOptions};
pub use sort::Order;
pub use statistics::Interpolation;
