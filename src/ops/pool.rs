//! The windows of pooling, and average pooling.

use smallvec::smallvec;

use super::window::Slide;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::{Filter, ResampleAxis};
use crate::layout::{Shape, check_count};
use crate::tensor::args::{PerDim, keepdim, per_dim};
use crate::tensor::{Tensor, op};

/// The window of a pooling op. A plain size converts into one: `x.max_pool2d(2)`.
#[derive(Clone, Debug)]
#[must_use]
pub struct PoolOptions {
    kernel: Shape,
    stride: Option<Shape>,
    padding: Shape,
    dilation: Shape,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: Option<usize>,
}

impl<T: PerDim> From<T> for PoolOptions {
    fn from(kernel_size: T) -> Self {
        PoolOptions::new(kernel_size)
    }
}

impl PoolOptions {
    /// Windows of `kernel_size` that lie side by side.
    pub fn new(kernel_size: impl PerDim) -> Self {
        let kernel = kernel_size.sizes();
        PoolOptions {
            kernel,
            stride: None,
            padding: smallvec![0],
            dilation: smallvec![1],
            ceil_mode: false,
            count_include_pad: true,
            divisor_override: None,
        }
    }

    /// The distance between windows.
    pub fn stride(self, stride: impl PerDim) -> Self {
        PoolOptions { stride: Some(stride.sizes()), ..self }
    }

    /// How far windows may stick out on each side: at most half the kernel.
    pub fn padding(self, padding: impl PerDim) -> Self {
        PoolOptions { padding: padding.sizes(), ..self }
    }

    /// The distance between the elements of a window, for max pooling.
    pub fn dilation(self, dilation: impl PerDim) -> Self {
        PoolOptions { dilation: dilation.sizes(), ..self }
    }

    /// Keeps a last window that the input doesn't fill.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        PoolOptions { ceil_mode, ..self }
    }

    /// Whether padding counts as zeros in an average. It does by default.
    pub fn count_include_pad(self, count_include_pad: bool) -> Self {
        PoolOptions { count_include_pad, ..self }
    }

    /// What an average divides by, in place of the size of its window.
    pub fn divisor_override(self, divisor: usize) -> Self {
        PoolOptions { divisor_override: Some(divisor), ..self }
    }

    /// How the window slides along each of `rank` dimensions.
    pub(super) fn slides(&self, rank: usize) -> Result<Vec<Slide>> {
        Slide::each(rank, [&self.kernel, self.stride.as_ref().unwrap_or(&self.kernel), &self.padding, &self.dilation])
    }

    /// The slides, and the shape that they make of `input`.
    pub(super) fn plan(&self, rank: usize, input: &[usize]) -> Result<(Vec<Slide>, Shape)> {
        let (first, slides) = (first_spatial(rank, input)?, self.slides(rank)?);
        let mut shape = Shape::from_slice(input);
        for (size, slide @ &Slide { kernel, stride, padding, .. }) in shape[first..].iter_mut().zip(&slides) {
            ensure!(
                padding <= kernel / 2,
                "padding {:?} is more than half of kernel size {:?}",
                self.padding,
                self.kernel
            );
            let room = *size + 2 * padding + if self.ceil_mode { stride - 1 } else { 0 };
            ensure!(room >= slide.reach(), "a window of {:?} doesn't fit in an input of shape {input:?}", self.kernel);
            let count = (room - slide.reach()) / stride + 1;
            // The last window must start before the padding on the far side.
            *size = count - usize::from((count - 1) * stride >= *size + padding);
        }
        Ok((slides, shape))
    }
}

/// The first of the `rank` spatial dimensions of a pool's input.
pub(super) fn first_spatial(rank: usize, shape: &[usize]) -> Result<usize> {
    let names = ["length", "height, width", "depth, height, width"][rank - 1];
    ensure!(
        (rank + 1..=rank + 2).contains(&shape.len()) && !shape[shape.len() - rank..].contains(&0),
        "the input must be [batch, channels, {names}] or [channels, {names}], with elements, not shape {shape:?}"
    );
    Ok(shape.len() - rank)
}

/// The checked sizes of an adaptive pool's result.
pub(super) fn adaptive_sizes(rank: usize, size: &[usize]) -> Result<Shape> {
    let sizes = per_dim("size", size, rank)?;
    ensure!(!sizes.contains(&0), "size {sizes:?} has no elements");
    check_count(&sizes).map(|()| sizes)
}

impl Tensor {
    /// The mean of each window of `[batch, channels, length]`, or of one such signal.
    #[track_caller]
    pub fn avg_pool1d(&self, options: impl Into<PoolOptions>) -> Result<Tensor> {
        op("avg_pool1d", || self.window_means(1, &options.into()))
    }

    /// The mean of each window of `[batch, channels, height, width]`, or of one such image.
    #[track_caller]
    pub fn avg_pool2d(&self, options: impl Into<PoolOptions>) -> Result<Tensor> {
        op("avg_pool2d", || self.window_means(2, &options.into()))
    }

    /// The mean of each window of `[batch, channels, depth, height, width]`, or of one such volume.
    #[track_caller]
    pub fn avg_pool3d(&self, options: impl Into<PoolOptions>) -> Result<Tensor> {
        op("avg_pool3d", || self.window_means(3, &options.into()))
    }

    /// [`avg_pool1d`](Tensor::avg_pool1d) with windows that are sized to give `size` outputs.
    #[track_caller]
    pub fn adaptive_avg_pool1d(&self, size: usize) -> Result<Tensor> {
        op("adaptive_avg_pool1d", || self.adaptive_means(1, &[size]))
    }

    /// [`avg_pool2d`](Tensor::avg_pool2d) with windows that are sized to give `size` outputs.
    #[track_caller]
    pub fn adaptive_avg_pool2d(&self, size: impl PerDim) -> Result<Tensor> {
        op("adaptive_avg_pool2d", || self.adaptive_means(2, &size.sizes()))
    }

    /// [`avg_pool3d`](Tensor::avg_pool3d) with windows that are sized to give `size` outputs.
    #[track_caller]
    pub fn adaptive_avg_pool3d(&self, size: impl PerDim) -> Result<Tensor> {
        op("adaptive_avg_pool3d", || self.adaptive_means(3, &size.sizes()))
    }

    /// The `p`-th root of the sum of the `p`-th powers in each window of `[batch, channels, length]`, or of one such signal.
    #[track_caller]
    pub fn lp_pool1d(&self, p: f64, options: impl Into<PoolOptions>) -> Result<Tensor> {
        op("lp_pool1d", || self.window_norms(1, p, &options.into()))
    }

    /// The `p`-th root of the sum of the `p`-th powers in each window of `[batch, channels, height, width]`, or of one such image.
    #[track_caller]
    pub fn lp_pool2d(&self, p: f64, options: impl Into<PoolOptions>) -> Result<Tensor> {
        op("lp_pool2d", || self.window_norms(2, p, &options.into()))
    }

    /// The `p`-th root of the sum of the `p`-th powers in each window of `[batch, channels, depth, height, width]`, or of one such volume.
    #[track_caller]
    pub fn lp_pool3d(&self, p: f64, options: impl Into<PoolOptions>) -> Result<Tensor> {
        op("lp_pool3d", || self.window_norms(3, p, &options.into()))
    }

    fn window_means(&self, rank: usize, options: &PoolOptions) -> Result<Tensor> {
        self.check_float()?;
        let (slides, shape) = options.plan(rank, self.shape())?;
        ensure!(slides.iter().all(|slide| slide.dilation == 1), "average pooling has no dilation");
        let axis = |(dim, slide): (usize, &Slide)| ResampleAxis {
            kernel: slide.kernel.into(),
            padding: slide.padding.into(),
            ..ResampleAxis::new(self.shape()[dim], shape[dim], slide.stride as f32)
        };
        let axes: Vec<ResampleAxis> = (self.ndim() - rank..).zip(&slides).map(axis).collect();
        let Some(divisor) = options.divisor_override else {
            return self.averaged(Filter::Box { count_padding: options.count_include_pad }, &axes);
        };
        ensure!(divisor > 0, "the divisor can't be 0");
        let mut sums = self.to_dtype(DType::F32)?.averaged(Filter::Box { count_padding: false }, &axes)?;
        for (dim, slide) in (self.ndim() - rank..).zip(&slides) {
            let starts = ((Tensor::iota(self.device(), shape[dim])? * slide.stride)? - slide.padding)?;
            let counts = ((&starts + slide.kernel)?.clamp_max(self.shape()[dim])? - starts.clamp_min(0))?;
            sums = (sums * counts.along(dim, shape.len()))?;
        }
        (sums / divisor)?.to_dtype(self.dtype())
    }

    fn adaptive_means(&self, rank: usize, size: &[usize]) -> Result<Tensor> {
        self.check_float()?;
        let (first, sizes) = (first_spatial(rank, self.shape())?, adaptive_sizes(rank, size)?);
        if sizes.iter().all(|&size| size == 1) {
            return self.mean(keepdim(Vec::from_iter(first..self.ndim())));
        }
        let axes =
            self.shape()[first..].iter().zip(sizes).map(|(&input, output)| ResampleAxis::stretching(input, output));
        self.averaged(Filter::Area, &axes.collect::<Vec<_>>())
    }

    fn window_norms(&self, rank: usize, p: f64, options: &PoolOptions) -> Result<Tensor> {
        self.check_float()?;
        ensure!(p > 0.0 && p.is_finite(), "p must be positive and finite, not {p}");
        let area: f64 = options.slides(rank)?.iter().map(|slide| slide.kernel as f64).product();
        let sums = (self.to_dtype(DType::F32)?.pow(p)?.window_means(rank, options)? * area)?;
        // The root of zero has no finite slope.
        let is_zero = sums.eq(0)?;
        is_zero.choose(0.0, is_zero.choose(1.0, sums)?.pow(p.recip()))?.to_dtype(self.dtype())
    }

    /// Pools by `filter`. It saves its input only because PyTorch does.
    fn averaged(&self, filter: Filter, axes: &[ResampleAxis]) -> Result<Tensor> {
        let result = self.resample(filter, axes)?;
        result.also_saves(self, [self]);
        Ok(result)
    }
}
