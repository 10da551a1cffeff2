//! The filters that turn a spectrum into bands of even pitch. They are computed on the host.

use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::options::setters;
use crate::tensor::{Tensor, TensorOptions, op};

/// Slaney's scale is linear up to 1,000 Hz, which is 15 mels. Past that, each mel is this step in the logarithm.
const SLANEY_STEP: f64 = 0.068_751_777_420_949_12;

/// Options for [`Tensor::mel_filter_bank_with`]. For librosa's filters, and so Whisper's, set both of Slaney's.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct MelOptions {
    f_min: f64,
    f_max: Option<f64>,
    slaney_scale: bool,
    slaney_norm: bool,
}

impl MelOptions {
    /// The defaults of torchaudio: HTK's scale, and triangles of height 1.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Where the first band starts, in Hz: 0 by default.
        f_min: f64;
        /// Where the last band ends, in Hz: half the sample rate by default.
        f_max: f64;
        /// Whether the scale is Slaney's, which is linear below 1,000 Hz.
        slaney_scale: bool;
        /// Whether each triangle has an area of 1.
        slaney_norm: bool;
    }

    fn mels(&self, hertz: f64) -> f64 {
        match self.slaney_scale {
            false => 2595.0 * (1.0 + hertz / 700.0).log10(),
            true if hertz < 1000.0 => hertz * 0.015,
            true => 15.0 + (hertz / 1000.0).ln() / SLANEY_STEP,
        }
    }

    fn hertz(&self, mels: f64) -> f64 {
        match self.slaney_scale {
            false => 700.0 * (10f64.powf(mels / 2595.0) - 1.0),
            true if mels < 15.0 => mels / 0.015,
            true => 1000.0 * ((mels - 15.0) * SLANEY_STEP).exp(),
        }
    }
}

impl Tensor {
    /// Triangular filters `[frequencies, bands]` for a spectrum from 0 Hz to half the sample rate, as [`stft`](Tensor::stft)
    /// gives. A band that is too narrow to hold a frequency is all zeros.
    #[doc(alias = "melscale_fbanks")]
    #[track_caller]
    pub fn mel_filter_bank<'a>(
        frequencies: usize,
        bands: usize,
        sample_rate: f64,
        options: impl Into<TensorOptions<'a>>,
    ) -> Result<Tensor> {
        Tensor::mel_filter_bank_with(frequencies, bands, sample_rate, options, MelOptions::new())
    }

    /// [`mel_filter_bank`](Tensor::mel_filter_bank), with options.
    #[track_caller]
    pub fn mel_filter_bank_with<'a>(
        frequencies: usize,
        bands: usize,
        sample_rate: f64,
        options: impl Into<TensorOptions<'a>>,
        form: MelOptions,
    ) -> Result<Tensor> {
        op("mel_filter_bank", || {
            let (options, top) = (options.into(), sample_rate / 2.0);
            let (dtype, low, high) = (options.dtype.unwrap_or(DType::F32), form.f_min, form.f_max.unwrap_or(top));
            ensure!(dtype.is_float(), "a floating-point dtype is needed, not {dtype}");
            ensure!(top > 0.0 && top.is_finite(), "the sample rate can't be {sample_rate}");
            ensure!(0.0 <= low && low < high && high.is_finite(), "{low} to {high} Hz is not a range of frequencies");
            ensure!(frequencies >= 2 && bands > 0, "{frequencies} frequencies can't be put in {bands} bands");
            options.device.check_size(&[frequencies, bands], DType::F32)?;
            let step = (form.mels(high) - form.mels(low)) / (bands + 1) as f64;
            let corners: Vec<f64> =
                (0..bands + 2).map(|index| form.hertz(form.mels(low) + step * index as f64)).collect();
            let mut weights = Vec::with_capacity(frequencies * bands);
            for index in 0..frequencies {
                let hertz = top * index as f64 / (frequencies - 1) as f64;
                for &[start, peak, end] in corners.array_windows() {
                    let height = ((hertz - start) / (peak - start)).min((end - hertz) / (end - peak)).max(0.0);
                    weights.push(if form.slaney_norm { height * 2.0 / (end - start) } else { height } as f32);
                }
            }
            Tensor::from_slice(&weights, [frequencies, bands], options)
        })
    }
}
