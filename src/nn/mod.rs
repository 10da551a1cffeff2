//! Layers, and the traits that models implement.
//!
//! Layers have PyTorch's defaults, initialisation, and names and layouts of parameters. `new` takes what PyTorch
//! requires, and `builder` the rest. Both end with where the layer goes: `&device`, or any other
//! [`TensorOptions`].

mod attention;
mod average;
mod checkpointed;
mod conv;
mod copy;
mod dropout;
mod embedding;
mod field;
pub mod init;
mod layer;
mod linear;
mod lora;
mod module;
mod norm;
mod recurrent;
mod reparametrized;
mod rework;
mod sequential;
mod stateless;
mod summary;
mod transformer;
mod visitor;

use std::panic::Location;

pub use attention::{MaskOptions, MultiheadAttention, MultiheadAttentionBuilder};
pub use average::Ema;
pub use checkpointed::Checkpointed;
pub use conv::{Conv1d, Conv2d, Conv3d, ConvBuilder, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d};
pub use copy::Copier;
pub use dropout::{Dropout, Dropout2d};
pub use embedding::{Embedding, EmbeddingBuilder};
pub use field::{Buffer, Constant, Field, Mode};
pub use layer::Layer;
pub use linear::{Linear, LinearBuilder, PRelu};
pub use lora::{Lora, LoraOptions};
pub use module::{Module, build_and_load};
pub use norm::{BatchNorm, GroupNorm, InstanceNorm, LayerNorm, NormBuilder, RmsNorm};
pub use recurrent::{Gru, Lstm, RecurrentBuilder};
pub use reparametrized::{SpectralNorm, WeightNorm, Weighted};
pub use sequential::Sequential;
pub use stateless::*;
pub use summary::Summary;
pub use transformer::{
    TransformerDecoderLayer, TransformerDecoderLayerBuilder, TransformerEncoderLayer, TransformerEncoderLayerBuilder,
    TransformerLayerBuilder,
};
pub use visitor::Visitor;

use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::site::in_op;
use crate::tensor::{Tensor, TensorOptions};

/// Runs the many ops of a layer under its name and its caller's line. Unlike one op's, they run one by one.
#[track_caller]
fn as_layer<T>(name: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    in_op(name, Location::caller(), body)
}

/// A parameter that is uniform within `bound`.
fn uniform_parameter(shape: &[usize], bound: f64, options: TensorOptions<'_>) -> Result<Tensor> {
    let unit = Tensor::rand(shape, TensorOptions { dtype: None, ..options })?;
    ((unit * (2.0 * bound))? - bound)?.to_dtype(options.dtype.unwrap_or(DType::F32))?.requires_grad_(true)
}

fn constant_parameter(shape: &[usize], value: f64, options: TensorOptions<'_>) -> Result<Tensor> {
    Tensor::full(shape, value, options)?.requires_grad_(true)
}

/// Checks the weight and the bias that a layer is built around.
fn check_parameters(weight: &Tensor, bias: Option<&Tensor>, outputs: usize) -> Result<()> {
    weight.check_float()?;
    let Some(bias) = bias else { return Ok(()) };
    ensure!(bias.shape() == [outputs], "a bias of shape {:?} doesn't fit {outputs} outputs", bias.shape());
    weight.check_same_dtype(bias)
}

/// The bound within which PyTorch starts the parameters of a layer whose outputs each see `fan_in` inputs.
fn default_bound(fan_in: usize) -> f64 {
    if fan_in == 0 { 0.0 } else { (fan_in as f64).sqrt().recip() }
}
