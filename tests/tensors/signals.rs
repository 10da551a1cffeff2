//! Fourier transforms against their definition.

use std::f64::consts::TAU;

use rushlight::prelude::*;

use crate::common::*;

/// One frequency of the complex numbers `parts`, summed in `f64`.
fn frequency(parts: &[f32], k: usize) -> [f64; 2] {
    let len = parts.len() / 2;
    parts.chunks(2).enumerate().fold([0.0; 2], |[real, imaginary], (j, x)| {
        let ((sin, cos), a, b) = ((-TAU * (j * k % len) as f64 / len as f64).sin_cos(), x[0] as f64, x[1] as f64);
        [real + a * cos - b * sin, imaginary + a * sin + b * cos]
    })
}

/// `FFT_CASES` sets how many lengths are drawn.
#[test]
fn a_transform_of_any_length_is_as_accurate_as_f32_allows() -> Result<()> {
    let device = device();
    let cases = std::env::var("FFT_CASES").map_or(5, |cases| cases.parse().unwrap());
    let drawn = Tensor::randint(1..400, [cases], &device)?.to_vec::<usize>()?;
    for len in drawn.into_iter().chain([2 * 7 * 11 * 13, 1 << 16, 65_537]) {
        let x = Tensor::randn([len, 2], &device)?;
        let (parts, spectrum) = (floats(&x), floats(&x.fft()?));
        for k in (0..len).rev().step_by(len / 40 + 1) {
            let [real, imaginary] = frequency(&parts, k);
            let error = (spectrum[2 * k] as f64 - real).hypot(spectrum[2 * k + 1] as f64 - imaginary);
            assert!(error < 1e-5 * (len as f64).sqrt(), "frequency {k} of {len} is off by {error}");
        }
        let real = x.select(1, 0)?;
        assert_close(&real.rfft()?.irfft_with(FftOptions::new().size(len))?, &real, 2e-5);
    }
    Ok(())
}

#[test]
fn a_prime_length_moves_bytes_in_proportion_to_n_log_n() -> Result<()> {
    let device = device();
    let x = Tensor::randn([10_007, 2], &device)?;
    let (_, cost) = counted(&device, || x.fft());
    assert!(cost.bytes_read + cost.bytes_written < 10_007 * 8 * 200, "{cost:?}");
    Ok(())
}

#[test]
fn a_spectrogram_gives_its_signal_back_unless_the_windows_leave_a_gap() -> Result<()> {
    let device = device();
    let (waves, window) = (Tensor::randn([2, 1000], &device)?, Tensor::hann_window(64, &device)?);
    let frames = |hop| StftOptions::new(64).hop_length(hop).window(&window);
    assert_close(&waves.stft(frames(24))?.istft(frames(24).length(1000))?, &waves, 1e-4);
    assert!(refusal(waves.stft(frames(64))?.istft(frames(64))?.to_vec::<f32>()).contains("uncovered"));
    Ok(())
}
