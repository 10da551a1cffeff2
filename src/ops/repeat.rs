//! Copies that repeat or move elements.

use crate::dtype::{DType, Scalar};
use crate::error::{Result, ensure, invalid};
use crate::layout::{MAX_ELEMENTS, Shape, check_shape, numel};
use crate::tensor::args::sealed::Input;
use crate::tensor::args::{Ints, Operand};
use crate::tensor::{Tensor, op};

impl Tensor {
    /// Tiles this tensor `repeats[i]` times along dimension `i`. More repeats than dimensions add leading ones.
    #[track_caller]
    pub fn repeat(&self, repeats: impl AsRef<[usize]>) -> Result<Tensor> {
        op("repeat", || {
            let repeats = repeats.as_ref();
            let too_few = || invalid!("repeats {repeats:?} are too few for shape {:?}", self.shape());
            let added = repeats.len().checked_sub(self.ndim()).ok_or_else(too_few)?;
            let shape = [&vec![1; added], self.shape()].concat();
            check_shape(&shape)?;
            let x = self.copy()?.into_shape(&shape)?;
            repeats.iter().enumerate().rev().try_fold(x, |x, (dim, &times)| x.repeated(dim, dim, times))
        })
    }

    /// Repeats each element of `dim` in a row: `repeats` times, or for a vector, element `i` `repeats[i]` times. A vector
    /// waits for the device.
    #[track_caller]
    pub fn repeat_interleave(&self, repeats: impl Operand, dim: isize) -> Result<Tensor> {
        op("repeat_interleave", || {
            let repeats = match repeats.input()? {
                Input::Tensor(repeats) => repeats,
                Input::Scalar(Scalar::Int(times @ 0..)) => {
                    let dim = self.resolve(dim)?;
                    return self.copy()?.repeated(dim, dim + 1, usize::try_from(times).unwrap_or(usize::MAX));
                }
                Input::Scalar(other) => return Err(invalid!("repeats must be an integer from 0 up, not {other}")),
            };
            let (size, dtype, shape) = (self.size(dim)?, repeats.dtype(), repeats.shape());
            ensure!(
                repeats.check_indices().is_ok() && repeats.layout().broadcast(&[size]).is_some(),
                "repeats must be one integer or {size} of them, not {dtype} {shape:?}"
            );
            let repeats = repeats.expand([size])?;
            let counts = repeats.to_vec::<usize>()?;
            let total = counts.iter().fold(0usize, |total, &count| total.saturating_add(count));
            ensure!(total <= MAX_ELEMENTS, "{total} repeats are more than a tensor can hold");
            self.index_select(dim, &repeats.to_dtype(DType::I32)?.owners(total)?)
        })
    }

    /// This private result with `dim` made `times` as long, by repeating all that lies in the dimensions from `from`.
    pub(super) fn repeated(self, dim: usize, from: usize, times: usize) -> Result<Tensor> {
        if times == 1 {
            return Ok(self);
        }
        let mut shape = Shape::from_slice(self.shape());
        let (outer, inner) = (numel(&shape[..from]), numel(&shape[from..]));
        shape[dim] = shape[dim].saturating_mul(times);
        check_shape(&shape)?;
        self.reshape([outer, 1, inner])?.expand([outer, times, inner])?.into_shape(&shape)
    }

    /// Moves the elements of each of `dims` forward by its shift, and those that fall off the end to the start. With no
    /// dimensions, one shift applies to the elements in row-major order.
    #[track_caller]
    pub fn roll(&self, shifts: impl Ints, dims: impl Ints) -> Result<Tensor> {
        op("roll", || {
            let (shifts, dims) = (shifts.ints(), dims.ints());
            if dims.is_empty() && shifts.len() == 1 {
                return self.reshape([self.numel()])?.roll(&shifts[..], [0])?.into_shape(self.shape());
            }
            ensure!(shifts.len() == dims.len(), "shifts {shifts:?} don't match dimensions {dims:?}");
            let step = |x: Tensor, (&shift, &dim): (&isize, &isize)| {
                let size = x.size(dim)?;
                let moved = shift.rem_euclid(size.max(1) as isize) as usize;
                Tensor::cat([x.narrow(dim, size - moved, moved)?, x.narrow(dim, 0, size - moved)?], dim)
            };
            if dims.is_empty() { self.copy() } else { shifts.iter().zip(&dims).try_fold(self.clone(), step) }
        })
    }

    /// Turns `[.., channels * factor², height, width]` into `[.., channels, height * factor, width * factor]`.
    #[track_caller]
    pub fn pixel_shuffle(&self, factor: usize) -> Result<Tensor> {
        op("pixel_shuffle", || {
            let ((batch, [channels, height, width]), area) = (self.as_images(factor)?, factor.saturating_mul(factor));
            ensure!(channels.is_multiple_of(area), "{channels} channels can't fill blocks of {factor} by {factor}");
            let image = [channels / area, height.saturating_mul(factor), width.saturating_mul(factor)];
            let blocks = self.reshape([numel(batch) * image[0], factor, factor, height, width])?;
            blocks.permute([0, 3, 1, 4, 2])?.into_shape(&[batch, &image].concat())
        })
    }

    /// The inverse of [`pixel_shuffle`](Tensor::pixel_shuffle).
    #[track_caller]
    pub fn pixel_unshuffle(&self, factor: usize) -> Result<Tensor> {
        op("pixel_unshuffle", || {
            let (batch, [channels, height, width]) = self.as_images(factor)?;
            ensure!(
                height.is_multiple_of(factor) && width.is_multiple_of(factor),
                "an image of {height} by {width} can't be cut into blocks of {factor} by {factor}"
            );
            let (planes, rows, columns) = (numel(batch) * channels, height / factor, width / factor);
            let blocks = self.reshape([planes, rows, factor, columns, factor])?;
            blocks.permute([0, 2, 4, 1, 3])?.into_shape(&[batch, &[channels * factor * factor, rows, columns]].concat())
        })
    }

    fn as_images(&self, factor: usize) -> Result<(&[usize], [usize; 3])> {
        ensure!(factor > 0, "the factor can't be 0");
        let refusal = || invalid!("the input must be [.., channels, height, width], not shape {:?}", self.shape());
        self.shape().split_last_chunk().map(|(batch, image)| (batch, *image)).ok_or_else(refusal)
    }
}
