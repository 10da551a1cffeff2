//! Layers, and the traits that models implement.

mod conv;
mod layer;
mod linear;
mod module;
mod sequential;
mod stateless;

pub use conv::{Conv2d, ConvBuilder};
pub use layer::Layer;
pub use linear::{Linear, LinearBuilder};
pub use module::{Buffer, Field, Mode, Module, Visitor};
pub use sequential::Sequential;
pub use stateless::*;

use crate::error::Result;
use crate::tensor::{Tensor, TensorOptions};

/// A parameter as PyTorch starts those of linear and convolutional layers: uniform within `1 / sqrt(fan_in)`.
fn uniform_parameter(shape: &[usize], fan_in: usize, options: TensorOptions<'_>) -> Result<Tensor> {
    let bound = if fan_in == 0 { 0.0 } else { (fan_in as f64).sqrt().recip() };
    ((Tensor::rand(shape, options)? * (2.0 * bound))? - bound)?.requires_grad_(true)
}
