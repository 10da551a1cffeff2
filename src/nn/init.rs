//! PyTorch's initialisers, with its defaults. Each fills a tensor in place, unrecorded.
//!
//! A weight's first dimension is its outputs, its second its inputs, and the rest its kernel.
//!
//! ```
//! # use rushlight::prelude::*;
//! # let device = Device::new()?;
//! let layer = Linear::new(64, 32, &device)?;
//! init::kaiming_normal_(&layer.weight)?;
//! init::xavier_uniform_with_(&layer.weight, init::InitOptions::new().gain(init::TANH_GAIN))?;
//! # Ok::<(), Error>(())
//! ```

use std::f64::consts::SQRT_2;

use crate::autograd::no_grad;
use crate::error::{Result, ensure};
use crate::generator::Generator;
use crate::layout::numel;
use crate::options::setters;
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fan {
    /// That of the activations.
    In,
    /// That of the gradients.
    Out,
}

/// Options for the initialisers that scale by a weight's shape. A `&Generator` converts into them.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct InitOptions {
    gain: Option<f64>,
    fan: Option<Fan>,
    generator: Option<Generator>,
}

impl From<&Generator> for InitOptions {
    fn from(generator: &Generator) -> Self {
        InitOptions::new().generator(generator)
    }
}

impl InitOptions {
    /// PyTorch's defaults, and the device's generator.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// A factor on the values: [`RELU_GAIN`] by default for Kaiming's initialisers, and 1 for the others.
        gain: f64;
        /// For Kaiming's initialisers, which variance is preserved: [`Fan::In`] by default.
        fan: Fan;
    }

    /// The generator to draw from.
    pub fn generator(self, generator: &Generator) -> Self {
        InitOptions { generator: Some(generator.clone()), ..self }
    }

    fn generator_for<'a>(&'a self, weight: &'a Tensor) -> &'a Generator {
        self.generator.as_ref().unwrap_or(weight.device().generator())
    }

    /// The gain of an initialiser that has no choice of fan.
    fn plain_gain(&self) -> Result<f64> {
        ensure!(self.fan.is_none(), "only Kaiming's initialisers have the option fan");
        Ok(self.gain.unwrap_or(1.0))
    }

    fn xavier(&self, weight: &Tensor, fill: Fill) -> Result<()> {
        let (inputs, outputs) = fans(weight)?;
        let std = self.plain_gain()?.abs() / ((inputs + outputs) as f64 / 2.0).max(1.0).sqrt();
        fill(weight, std, self.generator_for(weight))
    }

    fn kaiming(&self, weight: &Tensor, fill: Fill) -> Result<()> {
        let (inputs, outputs) = fans(weight)?;
        let fan = if self.fan == Some(Fan::Out) { outputs } else { inputs };
        fill(weight, self.gain.unwrap_or(RELU_GAIN).abs() / (fan.max(1) as f64).sqrt(), self.generator_for(weight))
    }
}

/// Fills a weight with numbers around zero, given their standard deviation.
type Fill = fn(&Tensor, f64, &Generator) -> Result<()>;

const UNIFORM: Fill = |weight, std, generator| uniform_with_(weight, -std * 3f64.sqrt(), std * 3f64.sqrt(), generator);
const NORMAL: Fill = |weight, std, generator| normal_with_(weight, 0.0, std, generator);

/// One value throughout.
#[doc(alias("zeros_", "ones_"))]
#[track_caller]
pub fn constant_(tensor: &Tensor, value: f64) -> Result<()> {
    op("constant_", || no_grad(|| tensor.fill_(value).map(drop)))
}

/// Uniform in `low..high`.
#[track_caller]
pub fn uniform_(tensor: &Tensor, low: f64, high: f64) -> Result<()> {
    uniform_with_(tensor, low, high, tensor.device().generator())
}

/// [`uniform_`], drawing from `generator`.
#[track_caller]
pub fn uniform_with_(tensor: &Tensor, low: f64, high: f64, generator: &Generator) -> Result<()> {
    op("uniform_", || no_grad(|| tensor.uniform_with_(low, high, generator).map(drop)))
}

/// Normal.
#[track_caller]
pub fn normal_(tensor: &Tensor, mean: f64, std: f64) -> Result<()> {
    normal_with_(tensor, mean, std, tensor.device().generator())
}

/// [`normal_`], drawing from `generator`.
#[track_caller]
pub fn normal_with_(tensor: &Tensor, mean: f64, std: f64, generator: &Generator) -> Result<()> {
    op("normal_", || no_grad(|| tensor.normal_with_(mean, std, generator).map(drop)))
}

/// Normal, but only within `low..=high`.
#[track_caller]
pub fn trunc_normal_(tensor: &Tensor, mean: f64, std: f64, low: f64, high: f64) -> Result<()> {
    trunc_normal_with_(tensor, mean, std, low, high, tensor.device().generator())
}

/// [`trunc_normal_`], drawing from `generator`.
#[track_caller]
pub fn trunc_normal_with_(
    tensor: &Tensor,
    mean: f64,
    std: f64,
    low: f64,
    high: f64,
    generator: &Generator,
) -> Result<()> {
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
pub fn xavier_uniform_(weight: &Tensor) -> Result<()> {
    xavier_uniform_with_(weight, weight.device().generator())
}

/// [`xavier_uniform_`], with options.
#[track_caller]
pub fn xavier_uniform_with_(weight: &Tensor, options: impl Into<InitOptions>) -> Result<()> {
    op("xavier_uniform_", || options.into().xavier(weight, UNIFORM))
}

/// Normal, with variance `gain² * 2 / (fan_in + fan_out)`.
#[track_caller]
pub fn xavier_normal_(weight: &Tensor) -> Result<()> {
    xavier_normal_with_(weight, weight.device().generator())
}

/// [`xavier_normal_`], with options.
#[track_caller]
pub fn xavier_normal_with_(weight: &Tensor, options: impl Into<InitOptions>) -> Result<()> {
    op("xavier_normal_", || options.into().xavier(weight, NORMAL))
}

/// Uniform, with variance `gain² / fan`.
#[track_caller]
pub fn kaiming_uniform_(weight: &Tensor) -> Result<()> {
    kaiming_uniform_with_(weight, weight.device().generator())
}

/// [`kaiming_uniform_`], with options.
#[track_caller]
pub fn kaiming_uniform_with_(weight: &Tensor, options: impl Into<InitOptions>) -> Result<()> {
    op("kaiming_uniform_", || options.into().kaiming(weight, UNIFORM))
}

/// Normal, with variance `gain² / fan`.
#[track_caller]
pub fn kaiming_normal_(weight: &Tensor) -> Result<()> {
    kaiming_normal_with_(weight, weight.device().generator())
}

/// [`kaiming_normal_`], with options.
#[track_caller]
pub fn kaiming_normal_with_(weight: &Tensor, options: impl Into<InitOptions>) -> Result<()> {
    op("kaiming_normal_", || options.into().kaiming(weight, NORMAL))
}

/// A random matrix with orthogonal rows or columns, whichever are fewer, of length `gain`.
#[track_caller]
pub fn orthogonal_(weight: &Tensor) -> Result<()> {
    orthogonal_with_(weight, weight.device().generator())
}

/// [`orthogonal_`], with options.
#[track_caller]
pub fn orthogonal_with_(weight: &Tensor, options: impl Into<InitOptions>) -> Result<()> {
    op("orthogonal_", || {
        let options = options.into();
        let (gain, generator) = (options.plain_gain()?, options.generator_for(weight));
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
    let kernel = numel(&shape[2..]);
    Ok((shape[1] * kernel, shape[0] * kernel))
}
