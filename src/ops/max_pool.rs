//! Max pooling, and its way back.
//!
//! The maximum of a box is the maximum of its rows' maxima. So dimensions are pooled in turns, from the last, and of equal
//! elements the first in row-major order wins.

use super::pool::{adaptive_sizes, first_spatial};
use super::window::Slide;
use super::{Order, PoolOptions};
use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::graph::{Op, Unpool, Window, WindowArgmax};
use crate::layout::{Layout, Shape, around, check_shape, numel};
use crate::tensor::args::{PerDim, per_dim};
use crate::tensor::{Tensor, op};

/// The most elements of a window that one turn searches.
const MAX_WINDOW: usize = 1 << 14;

/// An input that has been pooled along some of its dimensions.
struct Pooled {
    values: Tensor,
    /// Where each value was within its channel, if that is wanted.
    indices: Option<Tensor>,
}

impl Pooled {
    fn new(x: &Tensor, first: usize, with_indices: bool) -> Result<Pooled> {
        let mut places = Layout::dense(x.shape());
        places.strides[..first].fill(0);
        Ok(Pooled {
            values: x.clone(),
            indices: with_indices.then(|| Tensor::positions(x.device(), places)).transpose()?,
        })
    }

    /// Takes a turn, in which the elements are seen as the images `before`, and become the images `after` with `shape`.
    fn slide(self, window: Window, [before, after]: [[usize; 3]; 2], shape: &[usize]) -> Result<Pooled> {
        let images = self.values.reshape(before)?;
        let chosen = images.ranked()?.apply(Op::WindowArgmax(WindowArgmax(window)), &[], &after, DType::I32)?;
        let values = unrecorded(|| images.take_from_planes(window, &chosen)?.into_shape(shape))?;
        values.gradient_for(&self.values, [&self.values, &chosen], move |grad, [x, chosen]| {
            grad.reshape(after)?.unpool(window, chosen, &before)?.reshape(x.shape())
        });
        let indices =
            self.indices.map(|indices| indices.reshape(before)?.take_from_planes(window, &chosen)?.into_shape(shape));
        Ok(Pooled { values, indices: indices.transpose()? })
    }

    /// Takes a turn along `dim` with `count` windows that cover it.
    fn cover(self, dim: usize, count: usize) -> Result<Pooled> {
        let (device, mut shape) = (self.values.device(), Shape::from_slice(self.values.shape()));
        let before @ [outer, len, inner] = around(&shape, dim);
        let edges = |shift: usize| {
            (((Tensor::iota(device, count)?.to_dtype(DType::I64)? * len)? + shift)?.floor_divide(count))?
                .to_dtype(DType::I32)
        };
        // A short window repeats its last element.
        let (starts, lasts, longest) =
            (edges(0)?.unsqueeze(1)?, edges(len - 1)?.unsqueeze(1)?, len.div_ceil(count) + 1);
        let places = (&starts + Tensor::iota(device, longest))?.minimum(lasts)?.reshape((1, -1, 1))?;
        let rows = self.values.reshape(before)?;
        let windows = rows.detach().pick(1, &places)?.view([outer, count, longest, inner])?;
        let chosen = (windows.argmax(2)? + starts)?;
        shape[dim] = count;
        let take = |x: &Tensor| x.reshape(before)?.pick(1, &chosen)?.into_shape(&shape);
        Ok(Pooled { values: take(&self.values)?, indices: self.indices.as_ref().map(take).transpose()? })
    }

    fn with_indices(self) -> Result<(Tensor, Tensor)> {
        Ok((self.values, self.indices.ok_or_else(|| invalid!("the indices were not kept"))?))
    }
}

impl Tensor {
    /// The maximum of each window of `[batch, channels, length]`, or of one such signal.
    #[track_caller]
    pub fn max_pool1d(&self, options: impl Into<PoolOptions>) -> Result<Tensor> {
        op("max_pool1d", || Ok(self.pooled(1, &options.into(), false)?.values))
    }

    /// [`max_pool1d`](Tensor::max_pool1d), and the row-major index of each maximum within its channel.
    #[track_caller]
    pub fn max_pool1d_with_indices(&self, options: impl Into<PoolOptions>) -> Result<(Tensor, Tensor)> {
        op("max_pool1d_with_indices", || self.pooled(1, &options.into(), true)?.with_indices())
    }

    /// [`max_pool1d`](Tensor::max_pool1d) with windows that are sized to give `size` outputs.
    #[track_caller]
    pub fn adaptive_max_pool1d(&self, size: usize) -> Result<Tensor> {
        op("adaptive_max_pool1d", || Ok(self.pooled_to(1, &[size], false)?.values))
    }

    /// [`adaptive_max_pool1d`](Tensor::adaptive_max_pool1d), and the index of each maximum within its channel.
    #[track_caller]
    pub fn adaptive_max_pool1d_with_indices(&self, size: usize) -> Result<(Tensor, Tensor)> {
        op("adaptive_max_pool1d_with_indices", || self.pooled_to(1, &[size], true)?.with_indices())
    }

    /// Puts these maxima back at their `indices`, among zeros, in the smallest input that
    /// [`max_pool1d_with_indices`](Tensor::max_pool1d_with_indices) would have given them for.
    #[track_caller]
    pub fn max_unpool1d(&self, indices: &Tensor, options: impl Into<PoolOptions>) -> Result<Tensor> {
        op("max_unpool1d", || self.unpooled(1, indices, &options.into(), None))
    }

    /// [`max_unpool1d`](Tensor::max_unpool1d), into an input of this `size`.
    #[track_caller]
    pub fn max_unpool1d_with(&self, indices: &Tensor, options: impl Into<PoolOptions>, size: usize) -> Result<Tensor> {
        op("max_unpool1d", || self.unpooled(1, indices, &options.into(), Some(&[size])))
    }

    /// The maximum of each window of `[batch, channels, height, width]`, or of one such image.
    #[track_caller]
    pub fn max_pool2d(&self, options: impl Into<PoolOptions>) -> Result<Tensor> {
        op("max_pool2d", || Ok(self.pooled(2, &options.into(), false)?.values))
    }

    /// [`max_pool2d`](Tensor::max_pool2d), and the row-major index of each maximum within its channel.
    #[track_caller]
    pub fn max_pool2d_with_indices(&self, options: impl Into<PoolOptions>) -> Result<(Tensor, Tensor)> {
        op("max_pool2d_with_indices", || self.pooled(2, &options.into(), true)?.with_indices())
    }

    /// [`max_pool2d`](Tensor::max_pool2d) with windows that are sized to give `size` outputs.
    #[track_caller]
    pub fn adaptive_max_pool2d(&self, size: impl PerDim) -> Result<Tensor> {
        op("adaptive_max_pool2d", || Ok(self.pooled_to(2, &size.sizes(), false)?.values))
    }

    /// [`adaptive_max_pool2d`](Tensor::adaptive_max_pool2d), and the index of each maximum within its channel.
    #[track_caller]
    pub fn adaptive_max_pool2d_with_indices(&self, size: impl PerDim) -> Result<(Tensor, Tensor)> {
        op("adaptive_max_pool2d_with_indices", || self.pooled_to(2, &size.sizes(), true)?.with_indices())
    }

    /// Puts these maxima back at their `indices`, among zeros, in the smallest input that
    /// [`max_pool2d_with_indices`](Tensor::max_pool2d_with_indices) would have given them for.
    #[track_caller]
    pub fn max_unpool2d(&self, indices: &Tensor, options: impl Into<PoolOptions>) -> Result<Tensor> {
        op("max_unpool2d", || self.unpooled(2, indices, &options.into(), None))
    }

    /// [`max_unpool2d`](Tensor::max_unpool2d), into an input of this `size`.
    #[track_caller]
    pub fn max_unpool2d_with(
        &self,
        indices: &Tensor,
        options: impl Into<PoolOptions>,
        size: impl PerDim,
    ) -> Result<Tensor> {
        op("max_unpool2d", || self.unpooled(2, indices, &options.into(), Some(&size.sizes())))
    }

    /// The maximum of each window of `[batch, channels, depth, height, width]`, or of one such volume.
    #[track_caller]
    pub fn max_pool3d(&self, options: impl Into<PoolOptions>) -> Result<Tensor> {
        op("max_pool3d", || Ok(self.pooled(3, &options.into(), false)?.values))
    }

    /// [`max_pool3d`](Tensor::max_pool3d), and the row-major index of each maximum within its channel.
    #[track_caller]
    pub fn max_pool3d_with_indices(&self, options: impl Into<PoolOptions>) -> Result<(Tensor, Tensor)> {
        op("max_pool3d_with_indices", || self.pooled(3, &options.into(), true)?.with_indices())
    }

    /// [`max_pool3d`](Tensor::max_pool3d) with windows that are sized to give `size` outputs.
    #[track_caller]
    pub fn adaptive_max_pool3d(&self, size: impl PerDim) -> Result<Tensor> {
        op("adaptive_max_pool3d", || Ok(self.pooled_to(3, &size.sizes(), false)?.values))
    }

    /// [`adaptive_max_pool3d`](Tensor::adaptive_max_pool3d), and the index of each maximum within its channel.
    #[track_caller]
    pub fn adaptive_max_pool3d_with_indices(&self, size: impl PerDim) -> Result<(Tensor, Tensor)> {
        op("adaptive_max_pool3d_with_indices", || self.pooled_to(3, &size.sizes(), true)?.with_indices())
    }

    /// Puts these maxima back at their `indices`, among zeros, in the smallest input that
    /// [`max_pool3d_with_indices`](Tensor::max_pool3d_with_indices) would have given them for.
    #[track_caller]
    pub fn max_unpool3d(&self, indices: &Tensor, options: impl Into<PoolOptions>) -> Result<Tensor> {
        op("max_unpool3d", || self.unpooled(3, indices, &options.into(), None))
    }

    /// [`max_unpool3d`](Tensor::max_unpool3d), into an input of this `size`.
    #[track_caller]
    pub fn max_unpool3d_with(
        &self,
        indices: &Tensor,
        options: impl Into<PoolOptions>,
        size: impl PerDim,
    ) -> Result<Tensor> {
        op("max_unpool3d", || self.unpooled(3, indices, &options.into(), Some(&size.sizes())))
    }

    fn pooled(&self, rank: usize, options: &PoolOptions, with_indices: bool) -> Result<Pooled> {
        let (slides, result) = options.plan(rank, self.shape())?;
        let kernel = Vec::from_iter(slides.iter().map(|slide| slide.kernel));
        ensure!(
            kernel.iter().all(|&size| size <= MAX_WINDOW),
            "a window can be at most {MAX_WINDOW} long, not {kernel:?}"
        );
        let (first, mut shape) = (self.ndim() - rank, Shape::from_slice(self.shape()));
        let mut pooled = Pooled::new(self, first, with_indices)?;
        // The first turn takes the last two dimensions, if it can. Each of the others sees its dimension as a height.
        let together = if rank > 1 && kernel[rank - 2] * kernel[rank - 1] <= MAX_WINDOW { 2 } else { 1 };
        let (apart, last) = slides.split_at(rank - together);
        let rows = shape.len() - 2;
        let before = around(&shape, rows);
        shape[first + apart.len()..].copy_from_slice(&result[first + apart.len()..]);
        pooled = pooled.slide(Slide::window(last), [before, around(&shape, rows)], &shape)?;
        for (axis, &slide) in apart.iter().enumerate().rev() {
            let before = around(&shape, first + axis);
            shape[first + axis] = result[first + axis];
            pooled =
                pooled.slide(Slide::window(&[slide, Slide::NONE]), [before, around(&shape, first + axis)], &shape)?;
        }
        Ok(pooled)
    }

    fn pooled_to(&self, rank: usize, size: &[usize], with_indices: bool) -> Result<Pooled> {
        let (first, sizes) = (first_spatial(rank, self.shape())?, adaptive_sizes(rank, size)?);
        let pooled = Pooled::new(self, first, with_indices)?;
        (first..self.ndim()).zip(sizes).rev().try_fold(pooled, |pooled, (dim, count)| pooled.cover(dim, count))
    }

    fn unpooled(&self, rank: usize, indices: &Tensor, options: &PoolOptions, size: Option<&[usize]>) -> Result<Tensor> {
        let (first, slides) = (first_spatial(rank, self.shape())?, options.slides(rank)?);
        ensure!(
            indices.shape() == self.shape(),
            "indices of shape {:?} don't fit maxima of {:?}",
            indices.shape(),
            self.shape()
        );
        let least = |(count, slide): (&usize, &Slide)| {
            ((count - 1) * slide.stride).saturating_add(slide.reach()).saturating_sub(2 * slide.padding)
        };
        let sizes = size.map_or_else(
            || Ok(self.shape()[first..].iter().zip(&slides).map(least).collect()),
            |size| per_dim("size", size, rank),
        )?;
        let shape = [&self.shape()[..first], &sizes].concat();
        check_shape(&shape)?;
        let (maxima, indices) = (self.flatten(first as isize, -1)?, indices.flatten(first as isize, -1)?);
        let flat = [&shape[..first], &[numel(&sizes)]].concat();
        let result = unrecorded(|| Tensor::zeros(flat, self)?.scatter(-1, &indices, &maxima)?.into_shape(&shape))?;
        // As in PyTorch, each of several maxima with one index gets its gradient.
        result.gradient_for(&maxima, [&indices], move |grad, [indices]| {
            grad.flatten(first as isize, -1)?.gather(-1, indices)
        });
        Ok(result)
    }

    /// Elements of one word that compare as these planes' do.
    fn ranked(&self) -> Result<Tensor> {
        if self.dtype() != DType::I64 {
            return Ok(self.clone());
        }
        self.flatten(1, 2)?.argsort_with(1, Order::Descending)?.argsort(1)?.neg()?.into_shape(self.shape())
    }

    /// The element of each plane at each position in `chosen`.
    fn take_from_planes(&self, window: Window, chosen: &Tensor) -> Result<Tensor> {
        let result = unrecorded(|| self.flatten(1, 2)?.pick(1, &chosen.flatten(1, 2)?)?.into_shape(chosen.shape()))?;
        let shape = self.layout().shape.clone();
        result.gradient_for(self, [chosen], move |grad, [chosen]| grad.unpool(window, chosen, &shape));
        Ok(result)
    }

    /// The transpose of `take_from_planes`.
    fn unpool(&self, window: Window, chosen: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let result = self.apply(Op::Unpool(Unpool(window)), &[chosen], shape, self.dtype())?;
        result.gradient_for(self, [chosen], move |grad, [chosen]| grad.take_from_planes(window, chosen));
        Ok(result)
    }
}
