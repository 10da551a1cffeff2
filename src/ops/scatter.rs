//! Adding at indices that are themselves a tensor.
//!
//! WGSL has no float atomics, and they would sum in a different order each run. So each destination gathers its own
//! contributions: by testing all of them when they are few, and otherwise from a sort of the indices.

use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::{Bounds, Op, SegmentSum};
use crate::layout::{Shape, around};
use crate::tensor::{Tensor, op};

/// Testing every contribution is quicker than sorting when there are this few of them, or this few tests in all.
const FEW_CONTRIBUTIONS: usize = 4;
pub(super) const FEW_TESTS: usize = 1 << 18;

impl Tensor {
    /// This tensor, with each element of `source` added at the same place, but with `index`'s value along `dim`.
    #[track_caller]
    pub fn scatter_add(&self, dim: isize, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        op("scatter_add", || {
            let dim = self.resolve(dim)?;
            let [target, source] = self.matched(source)?;
            let (checked, source) = target.check_scatter(dim, index, &source)?;
            let sums = source.deposit_saving(dim, &checked, self.shape()[dim], index)?;
            if sums.shape() == self.shape() {
                return target + sums;
            }
            let result = target.copy()?;
            result.cropped_to(index, Some(dim))?.add_(sums)?;
            result.into_shape(self.shape())
        })
    }

    /// This tensor, with element `i` of `source`'s `dim` added to element `index[i]` of its own.
    #[track_caller]
    pub fn index_add(&self, dim: isize, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        op("index_add", || {
            let dim = self.resolve(dim)?;
            self + source.deposit_saving(dim, &self.check_slices(dim, index, source)?, self.shape()[dim], index)
        })
    }

    /// How often each of `0..bins` occurs among these `i32` elements. One out of range is reported by the next read.
    #[track_caller]
    pub fn bincount(&self, bins: usize) -> Result<Tensor> {
        op("bincount", || {
            let values = self.reshape(-1)?;
            Tensor::zeros([bins], &values)?.index_add(0, &values, &values.ones_like()?)
        })
    }

    /// Checks that `source` has a slice of this tensor for each element of `index`, and returns that along `dim`.
    pub(super) fn check_slices(&self, dim: usize, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        self.check_same_dtype(source)?;
        let mut expected = Shape::from_slice(self.shape());
        expected[dim] = index.numel();
        ensure!(source.shape() == &expected[..], "the source must have shape {expected:?}, not {:?}", source.shape());
        self.checked_index(dim, index)?.along(dim, self.ndim())
    }

    /// The two operands of an op that needs one dtype. `autocast` widens them if they differ.
    pub(super) fn matched(&self, other: &Tensor) -> Result<[Tensor; 2]> {
        let pair = if self.dtype() == other.dtype() {
            [self.clone(), other.clone()]
        } else {
            [self.widened()?, other.widened()?]
        };
        pair[0].check_same_dtype(&pair[1])?;
        Ok(pair)
    }

    /// Returns the checked index, and the part of `source` that it covers.
    pub(super) fn check_scatter(&self, dim: usize, index: &Tensor, source: &Tensor) -> Result<(Tensor, Tensor)> {
        self.check_same_dtype(source)?;
        self.check_index_shape(dim, index)?;
        let covered = source.ndim() == index.ndim() && index.shape().iter().zip(source.shape()).all(|(i, s)| i <= s);
        ensure!(
            covered,
            "a source of shape {:?} is too small for an index of shape {:?}",
            source.shape(),
            index.shape()
        );
        Ok((self.checked_index(dim, index)?, source.cropped_to(index, None)?))
    }

    /// The transpose of `pick`: sums the elements of `dim` into `bins` of them. `index` has this tensor's shape, or is a
    /// vector along `dim`.
    pub(super) fn deposit(&self, dim: usize, index: &Tensor, bins: usize) -> Result<Tensor> {
        self.deposit_saving(dim, index, bins, index)
    }

    /// `deposit`, which also saves the user's `original` index, for its version check.
    fn deposit_saving(&self, dim: usize, index: &Tensor, bins: usize, original: &Tensor) -> Result<Tensor> {
        let mut shape = Shape::from_slice(self.shape());
        shape[dim] = bins;
        let result = unrecorded(|| {
            if self.numel() == 0 {
                return Tensor::zeros(&shape, self);
            }
            let [outer, len, inner] = around(self.shape(), dim);
            let shared = index.numel() == len;
            let values = self.reshape([outer, len, inner])?;
            let keys = index.reshape(if shared { [1, len, 1] } else { [outer, len, inner] })?;
            let tests = self.numel().saturating_mul(bins);
            let fits = self.device().fits_binding(&[tests], DType::F32);
            let sums = if len == 1 || (fits && len <= FEW_CONTRIBUTIONS) || tests <= FEW_TESTS {
                let hits = keys.unsqueeze(1)?.eq(Tensor::iota(self.device(), bins)?.view([bins, 1, 1]))?;
                hits.choose(values.unsqueeze(1), false)?.sum(2)?
            } else if shared {
                let rows = values.transpose(0, 1)?.reshape([1, len, outer * inner])?;
                rows.sum_by_key(&keys.reshape([1, len])?, bins)?.view([bins, outer, inner])?.transpose(0, 1)?
            } else {
                let (rows, keys) =
                    (values.t()?.reshape([outer * inner, len, 1])?, keys.t()?.reshape([outer * inner, len])?);
                rows.sum_by_key(&keys, bins)?.view([outer, inner, bins])?.t()?
            };
            sums.to_dtype(self.dtype())?.into_shape(&shape)
        })?;
        result.gradient_for(self, [index, original], move |grad, [index, _]| grad.pick(dim, index));
        Ok(result)
    }

    /// Sums `[rows, len, width]` into `[rows, bins, width]`, by `keys` of shape `[rows, len]`.
    fn sum_by_key(&self, keys: &Tensor, bins: usize) -> Result<Tensor> {
        let ([rows, _, width], dtype) = (self.dims()?, self.dtype().wide());
        let (order, bounds) = keys.segments(bins)?;
        let sorted = self.pick(1, &order.unsqueeze(2)?)?;
        sorted.apply(Op::SegmentSum(SegmentSum), &[&bounds], &[rows, bins, width], dtype)
    }

    /// For keys `[rows, len]`: the positions that sort them, and where each of `0..=bins` starts among those.
    pub(super) fn segments(&self, bins: usize) -> Result<(Tensor, Tensor)> {
        let order = self.sorting_order()?;
        let bounds = self.apply(Op::Bounds(Bounds), &[&order], &[self.shape()[0], bins + 1], DType::I32)?;
        Ok((order, bounds))
    }
}

in_place! {
    scatter_add_ = scatter_add(dim: isize, index: &Tensor, source: &Tensor);
    index_add_ = index_add(dim: isize, index: &Tensor, source: &Tensor);
}
