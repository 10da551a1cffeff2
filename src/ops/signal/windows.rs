//! The windows by which a signal's frames are weighted. They are computed on the host.

use std::f64::consts::PI;

use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::options::setters;
use crate::tensor::{Tensor, TensorOptions, op};

/// Options for [`Tensor::hann_window_with`] and the other windows.
#[derive(Clone, Debug)]
#[must_use]
pub struct WindowOptions {
    periodic: bool,
    beta: Option<f64>,
}

impl Default for WindowOptions {
    fn default() -> Self {
        WindowOptions { periodic: true, beta: None }
    }
}

impl WindowOptions {
    /// PyTorch's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Whether it lacks its last sample, so that copies of it tile evenly. It does by default, and is otherwise symmetric.
        periodic: bool;
        /// For the Kaiser window, how narrow it is: 12 by default.
        beta: f64;
    }

    /// `shape` runs from -1 to 1 across the window.
    fn sample(&self, len: usize, options: TensorOptions<'_>, shape: impl Fn(f64) -> f64) -> Result<Tensor> {
        let dtype = options.dtype.unwrap_or(DType::F32);
        ensure!(dtype.is_float(), "a floating-point dtype is needed, not {dtype}");
        ensure!(self.beta.is_none(), "only the Kaiser window has the option beta");
        options.device.check_size(&[len], DType::F32)?;
        let span = len as f64 - f64::from(!self.periodic);
        let sample = |index: usize| if len == 1 { 1.0 } else { shape(2.0 * index as f64 / span - 1.0) as f32 };
        Tensor::new(Vec::from_iter((0..len).map(sample)), options)
    }
}

/// The modified Bessel function of the first kind and order zero, by its series.
fn bessel(x: f64) -> f64 {
    let (mut sum, mut term, mut k) = (1.0, 1.0, 0.0);
    while term > sum * f64::EPSILON {
        k += 1.0;
        term *= (x / (2.0 * k)).powi(2);
        sum += term;
    }
    sum
}

impl Tensor {
    /// The Hann window: a raised cosine from 0 to 1 and back.
    #[track_caller]
    pub fn hann_window<'a>(len: usize, options: impl Into<TensorOptions<'a>>) -> Result<Tensor> {
        Tensor::hann_window_with(len, options, WindowOptions::new())
    }

    /// [`hann_window`](Tensor::hann_window), with options.
    #[track_caller]
    pub fn hann_window_with<'a>(
        len: usize,
        options: impl Into<TensorOptions<'a>>,
        form: WindowOptions,
    ) -> Result<Tensor> {
        op("hann_window", || form.sample(len, options.into(), |x| 0.5 + 0.5 * (PI * x).cos()))
    }

    /// The Hamming window: a raised cosine from 0.08 to 1 and back.
    #[track_caller]
    pub fn hamming_window<'a>(len: usize, options: impl Into<TensorOptions<'a>>) -> Result<Tensor> {
        Tensor::hamming_window_with(len, options, WindowOptions::new())
    }

    /// [`hamming_window`](Tensor::hamming_window), with options.
    #[track_caller]
    pub fn hamming_window_with<'a>(
        len: usize,
        options: impl Into<TensorOptions<'a>>,
        form: WindowOptions,
    ) -> Result<Tensor> {
        op("hamming_window", || form.sample(len, options.into(), |x| 0.54 + 0.46 * (PI * x).cos()))
    }

    /// The Blackman window, of two cosines.
    #[track_caller]
    pub fn blackman_window<'a>(len: usize, options: impl Into<TensorOptions<'a>>) -> Result<Tensor> {
        Tensor::blackman_window_with(len, options, WindowOptions::new())
    }

    /// [`blackman_window`](Tensor::blackman_window), with options.
    #[track_caller]
    pub fn blackman_window_with<'a>(
        len: usize,
        options: impl Into<TensorOptions<'a>>,
        form: WindowOptions,
    ) -> Result<Tensor> {
        op("blackman_window", || {
            form.sample(len, options.into(), |x| 0.42 + 0.5 * (PI * x).cos() + 0.08 * (2.0 * PI * x).cos())
        })
    }

    /// The Bartlett window: a triangle.
    #[track_caller]
    pub fn bartlett_window<'a>(len: usize, options: impl Into<TensorOptions<'a>>) -> Result<Tensor> {
        Tensor::bartlett_window_with(len, options, WindowOptions::new())
    }

    /// [`bartlett_window`](Tensor::bartlett_window), with options.
    #[track_caller]
    pub fn bartlett_window_with<'a>(
        len: usize,
        options: impl Into<TensorOptions<'a>>,
        form: WindowOptions,
    ) -> Result<Tensor> {
        op("bartlett_window", || form.sample(len, options.into(), |x| 1.0 - x.abs()))
    }

    /// The Kaiser window, whose width is set by [`beta`](WindowOptions::beta).
    #[track_caller]
    pub fn kaiser_window<'a>(len: usize, options: impl Into<TensorOptions<'a>>) -> Result<Tensor> {
        Tensor::kaiser_window_with(len, options, WindowOptions::new())
    }

    /// [`kaiser_window`](Tensor::kaiser_window), with options.
    #[track_caller]
    pub fn kaiser_window_with<'a>(
        len: usize,
        options: impl Into<TensorOptions<'a>>,
        mut form: WindowOptions,
    ) -> Result<Tensor> {
        op("kaiser_window", || {
            let beta = form.beta.take().unwrap_or(12.0);
            ensure!(beta.abs() <= 700.0, "beta must be at most 700, not {beta}");
            form.sample(len, options.into(), |x| bessel(beta * (1.0 - x * x).sqrt()) / bessel(beta))
        })
    }
}
