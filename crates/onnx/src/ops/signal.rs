//! Fourier transforms, and the windows and filters that go with them.

use std::f64::consts::TAU;

use rushlight::{FftOptions, PadMode, Result, Tensor};

use super::call::{axis, size};
use super::reduce::widened;
use super::{Call, Op};
use crate::array::Array;
use crate::element::{Element, Number};
use crate::host::Host;

pub(super) const OPS: &[Op] = &[
    Op::tensor("DFT", fourier).reads(&[1, 2]).attributes("axis inverse onesided"),
    Op::tensor("STFT", short_time).reads(&[1, 3]).attributes("onesided"),
    Op::array("HannWindow", |call| window(call, [0.5, 0.5, 0.0])).reads(&[0]).attributes("output_datatype periodic"),
    Op::array("HammingWindow", hamming).reads(&[0]).attributes("alpha beta output_datatype periodic"),
    Op::array("BlackmanWindow", |call| window(call, [0.42, 0.5, 0.08]))
        .reads(&[0])
        .attributes("output_datatype periodic"),
    Op::array("MelWeightMatrix", mel_weights).reads(&[0, 1, 2, 3, 4]).attributes("output_datatype"),
];

/// Windows and filters are made on the host, so a size from a file must not fill its memory.
const MAX_ELEMENTS: usize = 1 << 24;

/// `x` has a last dimension of 1 if it is real, and of 2 if it is complex.
fn transform(x: &Tensor, options: FftOptions, is_inverse: bool, is_onesided: bool) -> Result<Tensor> {
    let (wide, parts) = (widened(x)?, x.size(-1)?);
    ensure!(parts == 1 || parts == 2, "the last dimension of shape {:?} must be 1 or 2", x.shape());
    let complex = || wide.pad([0, 2 - parts], PadMode::Constant(0.0));
    let result = match (is_inverse, is_onesided) {
        (false, true) if parts == 1 => wide.select(-1, 0)?.rfft_with(options),
        (false, _) => complex()?.fft_with(options),
        (true, true) => complex()?.irfft_with(options)?.unsqueeze(-1),
        (true, false) => complex()?.ifft_with(options),
    };
    result?.to_dtype(x.dtype())
}

fn fourier(call: &Call<'_>) -> Result<Tensor> {
    let x = call.tensor(0)?;
    let named =
        call.optional_number(2)?.map_or(call.int("axis", if call.step.opset < 20 { 1 } else { -2 }), Number::int);
    let mut options = FftOptions::new().dims([axis(named, x.ndim())?]);
    if let Some(length) = call.optional_number(1)? {
        options = options.size(size("the length", length.int())?);
    }
    transform(&x, options, call.flag("inverse"), call.flag("onesided"))
}

fn short_time(call: &Call<'_>) -> Result<Tensor> {
    let (signal, window) = (call.tensor(0)?, call.optional_tensor(2)?);
    let signal = if signal.ndim() == 2 { signal.unsqueeze(2)? } else { signal };
    let length = match (call.optional_number(3)?, &window) {
        (Some(length), _) => size("the length of a frame", length.int())?,
        (None, Some(window)) => window.numel(),
        (None, None) => signal.size(1)?,
    };
    let mut frames = signal.unfold(1, length, size("the step", call.number(1)?.int())?)?;
    if let Some(window) = window {
        frames = (frames * window)?;
    }
    transform(&frames.transpose(2, 3)?, FftOptions::new(), false, call.int("onesided", 1) != 0)
}

fn made(call: &Call<'_>, shape: &[usize], values: impl Iterator<Item = f64>) -> Result<Array> {
    ensure!(crate::host::numel(shape) <= MAX_ELEMENTS, "shape {shape:?} is too large for it");
    Ok(Host::new(call.element("output_datatype").unwrap_or(Element::F32), shape, values.map(Number::Float)).into())
}

fn window(call: &Call<'_>, [a, b, c]: [f64; 3]) -> Result<Array> {
    let length = size("the length", call.number(0)?.int())?;
    let turn = TAU / (length as f64 - f64::from(call.int("periodic", 1) == 0));
    made(
        call,
        &[length],
        (0..length).map(|index| a - b * (turn * index as f64).cos() + c * (2.0 * turn * index as f64).cos()),
    )
}

fn hamming(call: &Call<'_>) -> Result<Array> {
    let usual = if call.step.opset < 29 { 25.0 / 46.0 } else { 0.54 };
    window(call, [call.float("alpha", usual), call.float("beta", 1.0 - usual), 0.0])
}

/// Triangles whose corners are whole bins, evenly spaced on the mel scale.
fn mel_weights(call: &Call<'_>) -> Result<Array> {
    let (bands, length) = (size("the bands", call.number(0)?.int())?, size("the length", call.number(1)?.int())?);
    let (rate, mel) = (call.number(2)?.float(), |hertz: Number| 2595.0 * (1.0 + hertz.float() / 700.0).log10());
    let (low, high) = (mel(call.number(3)?), mel(call.number(4)?));
    let corner = |index: usize| {
        let hertz = 700.0 * (10f64.powf((low + (high - low) * index as f64 / (bands + 2) as f64) / 2595.0) - 1.0);
        ((length + 1) as f64 * hertz / rate).floor()
    };
    let weight = |bin: f64, band: usize| match [band, band + 1, band + 2].map(corner) {
        [_, centre, _] if bin == centre => 1.0,
        [start, centre, _] if (start..centre).contains(&bin) => (bin - start) / (centre - start),
        [_, centre, end] if (centre..end).contains(&bin) => (end - bin) / (end - centre),
        _ => 0.0,
    };
    let bins = length / 2 + 1;
    made(
        call,
        &[bins, bands],
        (0..bins.saturating_mul(bands)).map(|place| weight((place / bands) as f64, place % bands)),
    )
}
