//! Convolutions. Rushlight pads both ends of an axis alike, so what is uneven is padded or cut apart.

use rushlight::{DeformOptions, Result, Tensor};

use super::call::sizes;
use super::window::{Slide, conv_options, each, is_same, listed, padded, slides, spatial};
use super::{Call, Op};

pub(super) const ATTRIBUTES: &str =
    "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID| dilations group kernel_shape pads strides";

pub(super) const OPS: &[Op] = &[
    Op::tensor("Conv", conv).attributes(ATTRIBUTES),
    Op::tensor("ConvTranspose", transposed)
        .attributes("auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID| dilations group kernel_shape output_padding output_shape pads strides"),
    Op::tensor("DeformConv", deformable).attributes("dilations group kernel_shape offset_group pads strides"),
    Op::tensor("Col2Im", col2im).reads(&[1, 2]).attributes("dilations pads strides"),
    Op::tensors("CausalConvWithState", causal).attributes("activation=none|silu|swish dilation"),
];

pub(super) fn convolve(call: &Call<'_>, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let slides = slides(call, spatial(x), spatial(weight))?;
    let even = each(&slides, |slide| slide.before.min(slide.after));
    let rest = slides
        .iter()
        .zip(&even)
        .map(|(slide, even)| [slide.before - even, slide.after - even].map(|margin| margin as i64));
    let x = padded(call, x, rest, 0.0)?;
    let options = conv_options(&slides).padding(&even[..]).groups(call.count("group", Some(1))?);
    match slides.len() {
        1 => x.conv1d_with(weight, bias, options),
        2 => x.conv2d_with(weight, bias, options),
        _ => x.conv3d_with(weight, bias, options),
    }
}

pub(super) fn conv(call: &Call<'_>) -> Result<Tensor> {
    let weight = call.tensor(1)?;
    convolve(call, &call.tensor_like(0, &weight)?, &weight, call.optional_like(2, &weight)?.as_ref())
}

/// A vector with a value for each channel, shaped to broadcast against `x`.
pub(super) fn per_channel(vector: &Tensor, x: &Tensor) -> Result<Tensor> {
    vector.reshape([vec![vector.numel()], vec![1; x.ndim().saturating_sub(2)]].concat())
}

fn transposed(call: &Call<'_>) -> Result<Tensor> {
    let weight = call.tensor(1)?;
    let x = call.tensor_like(0, &weight)?;
    let slides = slides(call, spatial(&x), spatial(&weight))?;
    let extra = listed(call, "output_padding", slides.len(), 0)?;
    let wanted = sizes("output_shape", call.step.list("output_shape").unwrap_or_default())?;
    let wanted = &wanted[wanted.len().saturating_sub(slides.len())..];

    // What to cut from each end of the whole result. At the far end that is negative where the result grows.
    let mut cuts = Vec::new();
    for (axis, slide) in slides.iter().enumerate() {
        let (size, stride) = (spatial(&x)[axis] as i64, slide.stride as i64);
        let whole = (size - 1) * stride + (slide.reach() + extra[axis]) as i64;
        let [before, after] =
            match wanted.get(axis).map(|&wanted| wanted as i64).or(is_same(call).then_some(size * stride)) {
                Some(wanted) => {
                    let before = Slide::part_before(call, (whole - wanted).max(0));
                    [before, whole - wanted - before]
                }
                None => [slide.before as i64, slide.after as i64],
            };
        cuts.push([before, after - extra[axis] as i64]);
    }
    let padding: Vec<usize> = cuts.iter().map(|[before, _]| *before as usize).collect();
    let growth = |(slide, [before, after]): (&Slide, &[i64; 2])| {
        usize::try_from(before - after).ok().filter(|&growth| growth < slide.stride)
    };
    let growth: Option<Vec<usize>> = slides.iter().zip(&cuts).map(growth).collect();
    let mut options = conv_options(&slides).groups(call.count("group", Some(1))?);
    if let Some(growth) = &growth {
        options = options.padding(&padding[..]).output_padding(&growth[..]);
    }
    let mut result = match slides.len() {
        1 => x.conv_transpose1d_with(&weight, None, options),
        2 => x.conv_transpose2d_with(&weight, None, options),
        _ => x.conv_transpose3d_with(&weight, None, options),
    }?;
    if growth.is_none() {
        result = padded(call, &result, cuts.iter().map(|cut| cut.map(|cut| -cut)), 0.0)?;
    }
    match call.optional_like(2, &result)? {
        Some(bias) => &result + per_channel(&bias, &result),
        None => Ok(result),
    }
}

fn margins(slides: &[Slide], sign: i64) -> impl Iterator<Item = [i64; 2]> {
    slides.iter().map(move |slide| [slide.before, slide.after].map(|margin| sign * margin as i64))
}

fn deformable(call: &Call<'_>) -> Result<Tensor> {
    let weight = call.tensor(1)?;
    let x = call.tensor_like(0, &weight)?;
    let slides = slides(call, spatial(&x), spatial(&weight))?;
    let mut options = DeformOptions::new(conv_options(&slides).groups(call.count("group", Some(1))?));
    if let Some(mask) = call.optional_tensor(4)? {
        options = options.mask(&mask);
    }
    let bias = call.optional_like(3, &weight)?;
    padded(call, &x, margins(&slides, 1), 0.0)?.deform_conv2d_with(&call.tensor(2)?, &weight, &bias, options)
}

fn col2im(call: &Call<'_>) -> Result<Tensor> {
    let (image, kernel) = (sizes("a size", &call.ints(1)?)?, sizes("a size", &call.ints(2)?)?);
    let slides = slides(call, &image, &kernel)?;
    let whole: Vec<usize> = image.iter().zip(&slides).map(|(size, slide)| size + slide.before + slide.after).collect();
    padded(call, &call.tensor(0)?.col2im_with(whole, &kernel[..], conv_options(&slides))?, margins(&slides, -1), 0.0)
}

fn causal(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let weight = call.tensor(1)?;
    let (x, dilation) = (call.tensor_like(0, &weight)?, call.count("dilation", Some(1))?);
    let ([batch, channels, length], [_, _, kernel]) = (x.dims()?, weight.dims()?);
    let history = kernel.saturating_sub(1).saturating_mul(dilation);
    let past = call.optional_like(3, &x)?.map_or_else(|| Tensor::zeros([batch, channels, history], &x), Ok)?;
    if length == 0 {
        return Ok(vec![x, past]);
    }
    let all = Tensor::cat([&past, &x], 2)?;
    let options = rushlight::ConvOptions::new().groups(channels).dilation(dilation);
    let result = all.conv1d_with(&weight, &call.optional_like(2, &weight)?, options)?;
    Ok(vec![
        if call.text("activation", "none") == "none" { result } else { result.silu()? },
        all.narrow(2, length, history)?,
    ])
}
