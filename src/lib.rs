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

/// The manual's code, compiled as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/coming-from-pytorch.md")]
    struct ComingFromPyTorch;
    #[doc = include_str!("../docs/distributed.md")]
    struct Distributed;
    #[doc = include_str!("../docs/embedding.md")]
    struct Embedding;
    #[doc = include_str!("../docs/files.md")]
    struct Files;
    #[doc = include_str!("../docs/profiling.md")]
    struct Profiling;
}

mod autograd;
mod backend;
mod blocks;
mod cache;
mod checkpoints;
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
mod local;
mod modes;
pub mod nn;
mod ops;
pub mod optim;
mod options;
mod platform;
mod site;
mod tensor;
pub mod wgpu30;

pub use autograd::{
    BackwardContext, BackwardOptions, ForwardContext, Function, GradcheckOptions, Hook, autocast, checkpoint,
    detect_anomaly, enable_grad, grad, grad_with, gradcheck, gradcheck_with, is_grad_enabled, no_grad, preserve_saved,
};
pub use backend::{AdapterInfo, AdapterKind, Platform};
pub use blocks::BlockType;
pub use dtype::{DType, Element, Scalar};
pub use error::{Error, Mismatch, Misshapen, Result, VersionConflict};
pub use executor::{
    Device, DeviceBuilder, KernelProfile, Pacer, Profile, Readback, Stats, TuningStats, compile, with_variants,
};
pub use generator::{Generator, GeneratorState};
pub use half::{bf16, f16};
pub use kernels::Variant;
pub use ops::{
    AffineOptions, AttentionOptions, BagOptions, Basis, CloseOptions, Combine, ConvOptions, CropOptions, DeformOptions,
    EmbeddingOptions, FftNorm, FftOptions, FlipOptions, GridOptions, Interpolation, JitterOptions, Kernel, KernelCall,
    LossOptions, MelOptions, NanToNumOptions, NormOptions, Order, PadMode, PoolOptions, Quantized, Reduction, Resize,
    RoiOptions, RotaryOptions, Rounding, SampleOptions, ScatterOptions, Side, SoftplusOptions, SparseCoo, StftOptions,
    Triangle, TriangularOptions, WindowOptions,
};
pub use site::{Origin, Site};
pub use tensor::args::{Dims, Int, Ints, KeepDim, Operand, PerDim, Tensors, keepdim};
pub use tensor::{Data, Ellipsis, Index, NewAxis, Tensor, TensorOptions};

/// What nearly every program needs: `use rushlight::prelude::*`.
///
/// It has the layers, the optimizers, and every type that an op takes. An item of your own hides one of the same name.
pub mod prelude {
    pub use crate::data::{DataLoader, random_split};
    pub use crate::io::{Checkpoint, StateDict};
    pub use crate::nn::{
        AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d, AdaptiveMaxPool1d, AdaptiveMaxPool2d,
        AdaptiveMaxPool3d, AvgPool1d, AvgPool2d, AvgPool3d, BatchNorm, Buffer, Celu, Checkpointed, Constant, Conv1d,
        Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d, Dropout, Dropout2d, Elu, Ema, Embedding,
        Flatten, Gelu, Glu, GroupNorm, Gru, Hardshrink, Hardsigmoid, Hardswish, Identity, InstanceNorm, Layer,
        LayerNorm, LeakyRelu, Linear, LogSigmoid, LogSoftmax, Lora, LoraOptions, Lstm, MaskOptions, MaxPool1d,
        MaxPool2d, MaxPool3d, Mish, Mode, Module, MultiheadAttention, PRelu, Relu, Relu6, ReluInPlace, RmsNorm, Selu,
        Sequential, Sigmoid, Silu, Softmax, Softmin, Softplus, Softshrink, Softsign, SpectralNorm, Tanh, Tanhshrink,
        TransformerDecoderLayer, TransformerEncoderLayer, Upsample, WeightNorm, build_and_load, init,
    };
    pub use crate::optim::{
        Adam, AdamW, GradScaler, Optimizer, ParamGroup, RmsProp, Schedule, Scheduler, Sgd, Shampoo, clip_grad_norm_,
        clip_grad_value_,
    };
    pub use crate::{
        AffineOptions, AttentionOptions, BackwardOptions, BagOptions, Basis, BlockType, CloseOptions, Combine,
        ConvOptions, CropOptions, DType, DeformOptions, Device, Ellipsis, EmbeddingOptions, Error, FftNorm, FftOptions,
        FlipOptions, Generator, GridOptions, Interpolation, JitterOptions, LossOptions, MelOptions, NanToNumOptions,
        NewAxis, NormOptions, Order, PadMode, PoolOptions, Quantized, Reduction, Resize, Result, RoiOptions,
        RotaryOptions, Rounding, SampleOptions, ScatterOptions, Side, SoftplusOptions, StftOptions, Tensor, Triangle,
        TriangularOptions, WindowOptions, autocast, compile, grad, grad_with, keepdim, module, no_grad, preserve_saved,
        s,
    };
}
