//! The short-time Fourier transform and its inverse.

use super::{FftNorm, FftOptions};
use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::layout::check_shape;
use crate::ops::PadMode;
use crate::options::setters;
use crate::tensor::{Tensor, op};

/// The frames of [`Tensor::stft`] and [`Tensor::istft`]. A plain length converts into them: `x.stft(512)`.
#[derive(Clone, Debug)]
#[must_use]
pub struct StftOptions {
    n_fft: usize,
    hop_length: usize,
    win_length: Option<usize>,
    window: Option<Tensor>,
    center: bool,
    pad_mode: PadMode,
    normalized: bool,
    onesided: bool,
    length: Option<usize>,
}

impl From<usize> for StftOptions {
    fn from(n_fft: usize) -> Self {
        StftOptions::new(n_fft)
    }
}

impl StftOptions {
    /// Frames of `n_fft` samples, with PyTorch's defaults.
    pub fn new(n_fft: usize) -> Self {
        StftOptions {
            n_fft,
            hop_length: n_fft / 4,
            win_length: None,
            window: None,
            center: true,
            pad_mode: PadMode::Reflect,
            normalized: false,
            onesided: true,
            length: None,
        }
    }

    /// What each frame is multiplied by, such as a [`hann_window`](Tensor::hann_window): ones by default. A window that is
    /// shorter than a frame lies in its middle.
    pub fn window(self, window: &Tensor) -> Self {
        StftOptions { window: Some(window.clone()), ..self }
    }

    setters! {
        /// The samples from one frame to the next: a quarter of a frame by default.
        hop_length: usize;
        /// The length of the window: that of the one given, or of a frame, by default.
        win_length: usize;
        /// Whether the signal is padded, so that each frame is centred on its time. It is by default.
        center: bool;
        /// What that padding is: [`PadMode::Reflect`] by default.
        pad_mode: PadMode;
        /// Whether the spectra are divided by the square root of a frame's length.
        normalized: bool;
        /// Whether the frequencies that mirror the others are left out. They are by default.
        onesided: bool;
        /// For `istft`, the samples of the result, which is cut or filled with zeros to match.
        length: usize;
    }

    /// The window as `f32`, as long as a frame.
    fn weights(&self, signal: &Tensor) -> Result<Tensor> {
        let (n_fft, hop) = (self.n_fft, self.hop_length);
        ensure!(n_fft > 0 && hop > 0, "n_fft and hop_length must be positive, not {n_fft} and {hop}");
        let len = self.win_length.or(self.window.as_ref().map(Tensor::numel)).unwrap_or(n_fft);
        ensure!((1..=n_fft).contains(&len), "a window of {len} doesn't fit a frame of {n_fft}");
        check_shape(&[n_fft])?;
        let window =
            self.window.clone().map_or_else(|| Tensor::ones([len], signal.device()), Ok)?.to_dtype(DType::F32)?;
        signal.check_same_device(&window)?;
        ensure!(window.shape() == [len], "the window must have shape [{len}], not {:?}", window.shape());
        let left = (n_fft - len) / 2;
        if len == n_fft { Ok(window) } else { window.pad([left, n_fft - len - left], PadMode::Constant(0.0)) }
    }

    fn transform(&self) -> FftOptions {
        FftOptions::new().size(self.n_fft).norm(if self.normalized { FftNorm::Ortho } else { FftNorm::Backward })
    }
}

impl Tensor {
    /// The spectra of overlapping frames of the real signals `[.., samples]`, as `[.., frequencies, frames, 2]`.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let waves = Tensor::randn([3, 16_000], &device)?;
    /// let frames = StftOptions::new(400).hop_length(160).window(&Tensor::hann_window(400, &device)?);
    /// let power = waves.stft(frames)?.square()?.sum(-1)?;
    /// let mels = Tensor::mel_filter_bank(201, 80, 16_000.0, &device)?.t()?.matmul(&power)?;
    /// assert_eq!(mels.shape(), [3, 80, 101]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn stft(&self, options: impl Into<StftOptions>) -> Result<Tensor> {
        op("stft", || {
            let options = options.into();
            self.check_float()?;
            ensure!(options.length.is_none(), "only istft has the option length");
            let (window, mut x) = (options.weights(self)?, self.to_dtype(DType::F32)?);
            let (n_fft, samples) = (options.n_fft, self.size(-1)?);
            let least = match options.pad_mode {
                _ if !options.center => n_fft,
                PadMode::Reflect => n_fft / 2 + 1,
                _ => 0,
            };
            ensure!(samples >= least, "an n_fft of {n_fft} needs at least {least} samples, not {samples}");
            if options.center {
                x = x.pad([options.n_fft / 2; 2], options.pad_mode)?;
            }
            let frames = (x.framed_signal(options.n_fft, options.hop_length)? * window)?;
            let spectra = match options.onesided {
                true => frames.rfft_with(options.transform()),
                false => frames.as_complex()?.fft_with(options.transform()),
            };
            spectra?.transpose(-3, -2)?.copy()?.to_dtype(self.widened_dtype())
        })
    }

    /// The real signals whose [`stft`](Tensor::stft) with these options is nearest to `[.., frequencies, frames, 2]`.
    ///
    /// A sample that no window covers is reported by the next read.
    #[track_caller]
    pub fn istft(&self, options: impl Into<StftOptions>) -> Result<Tensor> {
        op("istft", || {
            let options = options.into();
            self.check_float()?;
            let (window, n_fft, hop) = (options.weights(self)?, options.n_fft, options.hop_length);
            let frequencies = if options.onesided { n_fft / 2 + 1 } else { n_fft };
            ensure!(
                matches!(*self.shape(), [.., rows, count, 2] if rows == frequencies && count > 0),
                "spectra must be [.., {frequencies}, frames, 2], not shape {:?}",
                self.shape()
            );
            ensure!(hop <= n_fft, "frames of {n_fft} that are {hop} apart leave gaps");
            let count = self.size(-2)?;
            let (samples, margin) =
                ((count - 1).saturating_mul(hop).saturating_add(n_fft), usize::from(options.center) * (n_fft / 2));
            check_shape(&[samples])?;
            let kept = options.length.map_or(samples - 2 * margin, |length| length.min(samples - margin));
            let summed = |frames: Tensor| frames.overlapped(hop, samples)?.narrow(-1, margin, kept);

            let frames = self.to_dtype(DType::F32)?.transpose(-3, -2)?.irfft_with(options.transform())?;
            let cover = summed(window.square()?.expand([count, n_fft])?)?;
            let signal = (summed((frames * window)?)? / &cover)?;
            let checked = signal.checked_by(&cover.lt(1e-11)?, invalid!("the windows leave a sample uncovered"))?;
            checked.resized(-1, options.length.unwrap_or(kept))?.copy()?.to_dtype(self.widened_dtype())
        })
    }

    /// A copy of `unfold` along the last dimension, whose gradient is one pass however much the frames overlap.
    fn framed_signal(&self, len: usize, hop: usize) -> Result<Tensor> {
        let (result, samples) = (unrecorded(|| self.unfold(-1, len, hop))?, self.size(-1)?);
        result.gradient_for(self, [], move |grad, []| grad.overlapped(hop, samples));
        Ok(result)
    }

    /// The transpose of `framed_signal`: each of `samples` sums what the frames `[.., frames, len]` hold for it.
    fn overlapped(&self, hop: usize, samples: usize) -> Result<Tensor> {
        let (count, len, last) = (self.size(-2)?, self.size(-1)?, self.ndim() - 2);
        let result = unrecorded(|| {
            let (hop, times) = (hop.min(samples), Tensor::iota(self.device(), samples)?);
            let frame = (times.floor_divide(hop)? - Tensor::iota(self.device(), len.div_ceil(hop))?.unsqueeze(1))?;
            let within = (times - &frame * hop)?;
            let is_inside = frame.ge(0)?.logical_and(&frame.lt(count)?)?.logical_and(&within.lt(len)?)?;
            let places = is_inside.choose(frame * len + within, 0)?.flatten(0, 1)?.along(last, last + 1)?;
            let parts = self.flatten(-2, -1)?.pick(last, &places)?.unflatten(-1, is_inside.shape())?;
            is_inside.choose(parts, 0.0)?.sum(-2)
        })?;
        result.gradient_for(self, [], move |grad, []| grad.framed_signal(len, hop));
        Ok(result)
    }
}
