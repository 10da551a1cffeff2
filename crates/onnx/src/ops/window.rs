//! The attributes that convolutions and pools share: how a window slides along each spatial axis.

use rushlight::{ConvOptions, Result, Tensor};

use super::Call;
use super::call::sizes;
use super::layout::pad_axis;
use crate::array::Array;
use crate::element::Number;

#[derive(Clone, Copy)]
pub(super) struct Slide {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

impl Slide {
    /// The elements that one window spans.
    pub fn reach(&self) -> usize {
        (self.kernel - 1).saturating_mul(self.dilation).min(i32::MAX as usize) + 1
    }

    /// Splits `total` padding as `auto_pad` says. It gives the part that goes before.
    pub fn part_before(call: &Call<'_>, total: i64) -> i64 {
        if call.text("auto_pad", "") == "SAME_UPPER" { total / 2 } else { total - total / 2 }
    }
}

pub(super) fn is_same(call: &Call<'_>) -> bool {
    call.text("auto_pad", "").starts_with("SAME")
}

/// An attribute with `count` sizes, which are `default` if it is left out.
pub(super) fn listed(call: &Call<'_>, name: &str, count: usize, default: usize) -> Result<Vec<usize>> {
    let Some(list) = call.step.list(name).filter(|list| !list.is_empty()) else { return Ok(vec![default; count]) };
    ensure!(list.len() == count, "{name} {list:?} should be {count} sizes");
    ensure!(default == 0 || !list.contains(&0), "{name} {list:?} should be positive");
    sizes(name, list)
}

/// The slides of a window of `kernel` over `spatial` sizes.
pub(super) fn slides(call: &Call<'_>, spatial: &[usize], kernel: &[usize]) -> Result<Vec<Slide>> {
    let rank = spatial.len();
    ensure!(rank > 0, "its input has no spatial dimension");
    ensure!(
        kernel.len() == rank && !kernel.contains(&0),
        "a kernel of {kernel:?} doesn't fit {rank} spatial dimensions"
    );
    let stated = listed(call, "kernel_shape", rank, 0)?;
    ensure!(stated.contains(&0) || stated == kernel, "kernel_shape is {stated:?}, and the weight's is {kernel:?}");
    let (strides, dilations) = (listed(call, "strides", rank, 1)?, listed(call, "dilations", rank, 1)?);
    let pads =
        if call.text("auto_pad", "") == "VALID" { vec![0; 2 * rank] } else { listed(call, "pads", 2 * rank, 0)? };
    let slide = |axis: usize| {
        let (stride, dilation) = (strides[axis], dilations[axis]);
        let mut slide = Slide { kernel: kernel[axis], stride, dilation, before: pads[axis], after: pads[rank + axis] };
        if is_same(call) {
            let total = (spatial[axis].div_ceil(stride).saturating_sub(1) * stride + slide.reach())
                .saturating_sub(spatial[axis]);
            slide.before = Slide::part_before(call, total as i64) as usize;
            slide.after = total - slide.before;
        }
        slide
    };
    Ok((0..rank).map(slide).collect())
}

pub(super) fn spatial(x: &Tensor) -> &[usize] {
    x.shape().get(2..).unwrap_or_default()
}

pub(super) fn each(slides: &[Slide], field: impl Fn(&Slide) -> usize) -> Vec<usize> {
    slides.iter().map(field).collect()
}

/// Strides and dilations, with no padding.
pub(super) fn conv_options(slides: &[Slide]) -> ConvOptions {
    ConvOptions::new()
        .stride(&each(slides, |slide| slide.stride)[..])
        .dilation(&each(slides, |slide| slide.dilation)[..])
}

/// `x` with margins on its spatial axes. A negative one takes elements away.
pub(super) fn padded(
    call: &Call<'_>,
    x: &Tensor,
    margins: impl Iterator<Item = [i64; 2]>,
    fill: f64,
) -> Result<Tensor> {
    let mut x = Array::from(x.clone());
    for (axis, margins) in (2..).zip(margins) {
        x = pad_axis(&x, axis, margins, "constant", Number::Float(fill), call.place)?;
    }
    x.tensor(call.place)
}
