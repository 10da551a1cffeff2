//! Fourier transforms, windows and filter banks. A complex tensor is known from the step that made it.

use rushlight::prelude::*;

use super::{Call, Value, all};

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let x = || call.tensor(0, "input");
    let z = || match call.get(0, "input")? {
        Value::Complex(tensor) => Ok(tensor),
        _ => x().and_then(|real| Tensor::stack([&real, &real.zeros_like()?], -1)),
    };
    let complex = |tensor| Ok(Some(vec![Value::Complex(tensor)]));
    let form = || call.set(WindowOptions::new(), 1, "periodic", WindowOptions::periodic);
    let (len, options) =
        (|| call.get(0, "window_length"), || call.keyword("dtype", DType::F32).map(|dtype| (call.device, dtype)));
    all([match call.op {
        "view_as_complex" => return complex(x()?),
        "view_as_real" => z()?,
        "real" => z()?.select(-1, 0)?,
        "imag" => z()?.select(-1, 1)?,
        "fft" => return complex(z()?.fft_with(transform(call, "n")?)?),
        "ifft" => return complex(z()?.ifft_with(transform(call, "n")?)?),
        "rfft" => return complex(x()?.rfft_with(transform(call, "n")?)?),
        "irfft" => z()?.irfft_with(transform(call, "n")?)?,
        "fft2" => return complex(z()?.fft2_with(transform(call, "s")?)?),
        "ifft2" => return complex(z()?.ifft2_with(transform(call, "s")?)?),
        "rfft2" => return complex(x()?.rfft2_with(transform(call, "s")?)?),
        "irfft2" => z()?.irfft2_with(transform(call, "s")?)?,
        "stft" => {
            let modes = [
                ("reflect", PadMode::Reflect),
                ("constant", PadMode::default()),
                ("replicate", PadMode::Replicate),
                ("circular", PadMode::Circular),
            ];
            let is_complex = call.or(9, "return_complex", false)?;
            let spectra = x()?.stft(frames(call, 7)?.pad_mode(call.choice(6, "pad_mode", &modes)?))?;
            if is_complex {
                return complex(spectra);
            }
            spectra
        }
        "istft" => {
            let options = call.set(frames(call, 6)?, 8, "length", StftOptions::length)?;
            let is_whole = z()?.size(-3)? == call.get::<usize>(1, "n_fft")?;
            z()?.istft(options.onesided(call.or(7, "onesided", !is_whole)?))?
        }
        "hann_window" => Tensor::hann_window_with(len()?, options()?, form()?)?,
        "hamming_window" => Tensor::hamming_window_with(len()?, options()?, form()?)?,
        "blackman_window" => Tensor::blackman_window_with(len()?, options()?, form()?)?,
        "bartlett_window" => Tensor::bartlett_window_with(len()?, options()?, form()?)?,
        "kaiser_window" => {
            Tensor::kaiser_window_with(len()?, options()?, call.set(form()?, 2, "beta", WindowOptions::beta)?)?
        }
        "melscale_fbanks" => {
            let form = MelOptions::new().f_min(call.get(1, "f_min")?).f_max(call.get(2, "f_max")?);
            let form = form.slaney_norm(call.choice(5, "norm", &[("", false), ("slaney", true)])?);
            let form = form.slaney_scale(call.choice(6, "mel_scale", &[("htk", false), ("slaney", true)])?);
            Tensor::mel_filter_bank_with(
                call.get(0, "n_freqs")?,
                call.get(3, "n_mels")?,
                call.get(4, "sample_rate")?,
                call.device,
                form,
            )?
        }
        _ => return Ok(None),
    }])
}

fn transform(call: &Call<'_>, size: &str) -> Result<FftOptions> {
    let norms = [("backward", FftNorm::Backward), ("ortho", FftNorm::Ortho), ("forward", FftNorm::Forward)];
    let options = FftOptions::new().norm(call.choice(3, "norm", &norms)?);
    let options = call.set(options, 1, size, |options, size: Vec<usize>| options.size(&size[..]))?;
    call.set(options, 2, "dim", |options, dims: Vec<isize>| options.dims(dims))
}

/// `normalized` is at `position`, and `onesided` after it.
fn frames(call: &Call<'_>, position: usize) -> Result<StftOptions> {
    let options = call.set(StftOptions::new(call.get(1, "n_fft")?), 2, "hop_length", StftOptions::hop_length)?;
    let options = call.set(options, 3, "win_length", StftOptions::win_length)?;
    let options = call.set(options, 4, "window", |options, window| options.window(&window))?;
    let options = options.center(call.or(5, "center", true)?).normalized(call.or(position, "normalized", false)?);
    Ok(options.onesided(call.or(position + 1, "onesided", true)?))
}
