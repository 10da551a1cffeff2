//! A GPU-first deep learning runtime on wgpu, with PyTorch's views and in-place writes.
//!
//! ```
//! use rushlight::prelude::*;
//!
//! let device = Device::new()?;
//! let model = Sequential::new().push(Linear::new(2, 16, &device)?).push(Tanh).push(Linear::new(16, 1, &device)?);
//! let mut optimizer = AdamW::new(model.parameters(), 0.05)?;
//! let inputs = Tensor::new([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]], &device)?;
//! let targets = Tensor::new([[0.0], [1.0], [1.0], [0.0]], &device)?;
//!
//! for _ in 0..100 {
//!     compile(|| {
//!         optimizer.zero_grad();
//!         model.forward(&inputs)?.mse_loss(&targets)?.backward()?;
//!         optimizer.step()
//!     })?;
//! }
//! assert!(model.forward(&inputs)?.mse_loss(&targets)?.item::<f32>()? < 0.01);
//! # Ok::<(), Error>(())
//! ```
//!
//! Start at [`Tensor`], [`Device`] and [`compile`]. Layers are in [`nn`], optimizers in [`optim`], and files in [`io`].
//! [`wgpu30`] shares an application's device, and [`distributed`] trains on several.

#![deny(missing_docs, clippy::undocumented_unsafe_blocks)]
#![cfg_attr(
    not(test),
    deny(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::unreachable,
        clippy::print_stdout,
        clippy::print_stderr
    )
)]

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct Embedding;

#[cfg(doctest)]
#[doc = include_str!("../docs/distributed.md")]
struct Distributed;

mod autograd;
mod backend;
mod cache;
mod compiler;
pub mod data;
mod disk;
pub mod distributed;
pub mod distributions;
mod dtype;
mod error;
mod executor;
mod generator;
mod graph;
pub mod io;
mod kernels;
mod layout;
pub mod nn;
mod ops;
pub mod optim;
mod platform;
mod site;
mod tensor;
pub mod wgpu30;

pub use autograd::{
    Backward, BackwardContext, ForwardContext, Function, GradCheck, Hook, autocast, checkpoint, detect_anomaly,
    enable_grad, grad, gradcheck, is_grad_enabled, no_grad, preserve_saved,
};
pub use backend::{AdapterInfo, AdapterKind};
pub use dtype::{DType, Element, Scalar};
pub use error::{Error, Mismatch, Misshapen, Result, VersionConflict};
pub use executor::{
    Device, DeviceBuilder, KernelProfile, Pacer, Profile, Readback, Stats, TuningStats, compile, with_variants,
};
pub use generator::{Generator, GeneratorState};
pub use half::{bf16, f16};
pub use kernels::Variant;
pub use ops::{
    AttentionOptions, Basis, BinaryLoss, ClassLoss, ConvOptions, GridOptions, Kernel, KernelCall, NormOptions, PadMode,
    PoolOptions, Reduction, Resize, Side, SparseCoo, Triangle, Triangular,
};
pub use site::{Origin, Site};
pub use tensor::args::{Dims, Ints, KeepDim, Operand, PerDim, keepdim};
pub use tensor::{Data, Ellipsis, Index, NewAxis, Tensor, TensorOptions};

/// What nearly every program needs: `use rushlight::prelude::*`.
pub mod prelude {
    pub use crate::io::{Checkpoint, StateDict};
    pub use crate::nn::*;
    pub use crate::optim::*;
    pub use crate::{
        AttentionOptions, Backward, BinaryLoss, ClassLoss, ConvOptions, DType, Device, Ellipsis, Error, Generator,
        GridOptions, NewAxis, NormOptions, PadMode, PoolOptions, Reduction, Resize, Result, Tensor, autocast, compile,
        keepdim, module, no_grad, preserve_saved, s,
    };
}
