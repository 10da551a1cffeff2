//! Convolutions of volumes, as convolutions of images. So they run on every schedule that those do.
//!
//! Each slice of the output is an image of its own, whose input has the slices under the window as further channels. Those
//! stacked inputs last for one pass, and are never saved.

use super::conv::Convolution;
use super::window::Slide;
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::ConvPass;
use crate::layout::check_count;
use crate::tensor::Tensor;

impl Convolution {
    /// One pass over volumes, unrecorded, given the convolution of their slices.
    pub fn through_images(self, pass: ConvPass, depth: Slide, [a, b]: [&Tensor; 2], shape: &[usize]) -> Result<Tensor> {
        match pass {
            ConvPass::Forward => {
                let [batch, channels, slices, height, width] = std::array::from_fn(|dim| shape[dim]);
                let images = self.run(
                    pass,
                    &a.flatten(1, 2)?,
                    &stacked(b, depth, slices)?,
                    &[batch * slices, channels, height, width],
                )?;
                images.unflatten(0, [batch, slices])?.transpose(1, 2)
            }
            ConvPass::WeightGradient => {
                let flat = [shape[0], shape[1] * shape[2], shape[3], shape[4]];
                self.run(pass, &as_images(a)?, &stacked(b, depth, a.size(2)?)?, &flat)?.into_shape(shape)
            }
            // Stacked gradients would have to be stored. Each slice of the weight adds its share instead.
            ConvPass::InputGradient => {
                let (total, images, slices) =
                    (Tensor::zeros(shape, (a.device(), DType::F32))?, as_images(b)?, b.size(2)?);
                for tap in 0..depth.kernel {
                    // The slices of `b` for which this tap is inside the volume.
                    let offset = tap.saturating_mul(depth.dilation);
                    let first = depth.padding.saturating_sub(offset).div_ceil(depth.stride);
                    let end = (shape[2] + depth.padding).saturating_sub(offset).div_ceil(depth.stride).min(slices);
                    if first >= end {
                        continue;
                    }
                    let share = self.run(
                        pass,
                        &a.select(2, tap)?,
                        &images,
                        &[shape[0] * slices, shape[1], shape[3], shape[4]],
                    )?;
                    let share = share.unflatten(0, [shape[0], slices])?.narrow(1, first, end - first)?;
                    let start = first * depth.stride + offset - depth.padding;
                    total
                        .view_by(|layout| Ok(layout.slice(2, start, end - first, depth.stride)))?
                        .transpose(1, 2)?
                        .add_(share)?;
                }
                total.to_dtype(a.dtype())
            }
        }
    }
}

/// `[batch, channels, slices, ..]` as `[batch * slices, channels, ..]`.
fn as_images(volumes: &Tensor) -> Result<Tensor> {
    volumes.transpose(1, 2)?.flatten(0, 1)
}

/// `[batch * slices, channels * kernel, height, width]`: for each slice of the output, the slices under its window.
fn stacked(volumes: &Tensor, depth: Slide, slices: usize) -> Result<Tensor> {
    let [batch, channels, size, height, width] = volumes.dims()?;
    check_count(&[batch, slices, channels, depth.kernel, height, width])?;
    let steps = |count: usize, step: usize| Tensor::iota(volumes.device(), count)? * step;
    let places = (steps(slices, depth.stride)?.unsqueeze(1)? + (steps(depth.kernel, depth.dilation)? - depth.padding))?;
    let places = places.flatten(0, 1)?.along(2, 5)?;
    let inside = places.clamp(0, size - 1)?;
    let windows = inside.eq(places)?.choose(volumes.pick(2, &inside), 0.0)?.unflatten(2, [slices, depth.kernel])?;
    windows.transpose(1, 2)?.reshape([batch * slices, channels * depth.kernel, height, width])
}
