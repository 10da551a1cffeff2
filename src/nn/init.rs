//! PyTorch's initialisers. Each fills a tensor in place, unrecorded, from a generator such as `device.generator()`.
//!
//! A weight's first dimension is its outputs, its second its inputs, and the rest its kernel. For constants, use
//! [`Tensor::fill_`] under [`no_grad`].
//!
//! ```
//! # use rushlight::prelude::*;
//! # let device = Device::new()?;
//! let layer = Linear::new(64, 32, &device)?;
//! init::kaiming_normal_(&layer.weight, init::Fan::In, init::RELU_GAIN, device.generator())?;
//! # Ok::<(), Error>(())
//! ```

use std::f64::consts::SQRT_2;

use crate::autograd::no_grad;
use crate::error::{Result, ensure};
use crate::generator::Generator;
use crate::tensor::{Tensor, op};

/// The gain for a layer that ReLU follows. A linear or sigmoid layer has gain 1.
pub const RELU_GAIN: f64 = SQRT_2;
/// The gain for a layer that `tanh` follows.
pub const TANH_GAIN: f64 = 5.0 / 3.0;

/// The gain for a layer that a leaky ReLU follows.
pub fn leaky_relu_gain(slope: f64) -> f64 {
    (2.0 / (1.0 + slope * slope)).sqrt()
}

/// Which variance Kaiming's initialisation preserves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fan {
    /// That of the activations.
    In,
    /// That of the gradients.
    Out,
}

/// Uniform in `low..high`.
#[track_caller]
pub fn uniform_(tensor: &Tensor, low: f64, high: f64, generator: &Generator) -> Result<()> {
    op("uniform_", || no_grad(|| tensor.uniform_with_(low, high, generator).map(drop)))
}

/// Normal.
#[track_caller]
pub fn normal_(tensor: &Tensor, mean: f64, std: f64, generator: &Generator) -> Result<()> {
    op("normal_", || no_grad(|| tensor.normal_with_(mean, std, generator).map(drop)))
}

/// Normal, but only within `low..=high`.
#[track_caller]
pub fn trunc_normal_(tensor: &Tensor, mean: f64, std: f64, low: f64, high: f64, generator: &Generator) -> Result<()> {
    op("trunc_normal_", || {
        ensure!(std > 0.0 && low < high, "std {std} must be positive, and {low} below {high}");
        tensor.check_float()?;
        let edge = |x: f64| Tensor::full([], (x - mean) / (std * SQRT_2), tensor.device())?.erf();
        let share = edge(low)?.lerp(&edge(high)?, Tensor::rand(tensor.shape(), (tensor.device(), generator)))?;
        // A share of exactly -1 or 1 would be infinitely far out.
        let inside = 1.0 - f64::from(f32::EPSILON) / 2.0;
        let values = ((share.clamp(-inside, inside)?.erfinv()? * (std * SQRT_2))? + mean)?.clamp(low, high)?;
        no_grad(|| tensor.copy_(values).map(drop))
    })
}

/// Uniform, with variance `gain² * 2 / (fan_in + fan_out)`.
#[track_caller]
pub fn xavier_uniform_(weight: &Tensor, gain: f64, generator: &Generator) -> Result<()> {
    op("xavier_uniform_", || spread_evenly(weight, deviation(weight, gain, None)?, generator))
}

/// Normal, with variance `gain² * 2 / (fan_in + fan_out)`.
#[track_caller]
pub fn xavier_normal_(weight: &Tensor, gain: f64, generator: &Generator) -> Result<()> {
    op("xavier_normal_", || normal_(weight, 0.0, deviation(weight, gain, None)?, generator))
}

/// Uniform, with variance `gain² / fan`.
#[track_caller]
pub fn kaiming_uniform_(weight: &Tensor, fan: Fan, gain: f64, generator: &Generator) -> Result<()> {
    op("kaiming_uniform_", || spread_evenly(weight, deviation(weight, gain, Some(fan))?, generator))
}

/// Normal, with variance `gain² / fan`.
#[track_caller]
pub fn kaiming_normal_(weight: &Tensor, fan: Fan, gain: f64, generator: &Generator) -> Result<()> {
    op("kaiming_normal_", || normal_(weight, 0.0, deviation(weight, gain, Some(fan))?, generator))
}

/// A random matrix with orthogonal rows or columns, whichever are fewer, of length `gain`.
#[track_caller]
pub fn orthogonal_(weight: &Tensor, gain: f64, generator: &Generator) -> Result<()> {
    op("orthogonal_", || {
        let (columns, _) = fans(weight)?;
        let rows = weight.shape()[0];
        let (q, r) = Tensor::randn([rows.max(columns), rows.min(columns)], (weight.device(), generator))?.qr()?;
        // With a positive diagonal the factorisation is unique, and so uniform over orthogonal matrices.
        let q = (q * r.diagonal(0, 0, 1)?.lt(0)?.choose(-gain, gain))?;
        let q = if rows < columns { q.t()? } else { q };
        no_grad(|| weight.copy_(q.reshape(weight.shape())).map(drop))
    })
}

fn fans(weight: &Tensor) -> Result<(usize, usize)> {
    let shape = weight.shape();
    weight.check_float()?;
    ensure!(shape.len() >= 2, "a weight needs at least two dimensions, not shape {shape:?}");
    let kernel: usize = shape[2..].iter().product();
    Ok((shape[1] * kernel, shape[0] * kernel))
}

/// The standard deviation for one fan, or for the mean of both.
fn deviation(weight: &Tensor, gain: f64, fan: Option<Fan>) -> Result<f64> {
    let (inputs, outputs) = fans(weight)?;
    let fan = match fan {
        Some(Fan::In) => inputs as f64,
        Some(Fan::Out) => outputs as f64,
        None => (inputs + outputs) as f64 / 2.0,
    };
    Ok(gain.abs() / fan.max(1.0).sqrt())
}

fn spread_evenly(weight: &Tensor, std: f64, generator: &Generator) -> Result<()> {
    uniform_(weight, -std * 3f64.sqrt(), std * 3f64.sqrt(), generator)
}
