//! Adding at indices that are themselves a tensor.
//!
//! WGSL has no float atomics, and they would sum in a different order each run. So the indices are sorted, and each
//! run of equal ones is summed in order. Where most destinations are written, each gathers its own contributions instead.

use super::runs::Runs;
use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::{Bounds, Fold, Op, SegmentSum};
use crate::layout::{Shape, around, numel};
use crate::tensor::{Reduced, Tensor, op};

/// Testing every contribution is quicker than sorting when there are this few of them, or this few tests in all.
const FEW_CONTRIBUTIONS: usize = 4;
const FEW_TESTS: usize = 1 << 18;
/// A pass over this many elements costs less than the dispatches that would spare it.
const FEW_DESTINATIONS: usize = 1 << 12;
/// Summing runs passes over the contributions several times. That pays where the destinations are this many times as many.
const SPARSE: usize = 8;

impl Tensor {
    /// This tensor, with each element of `source` added at the same place, but with `index`'s value along `dim`.
    #[track_caller]
    pub fn scatter_add(&self, dim: isize, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        op("scatter_add", || {
            if [self, index, source].iter().any(|tensor| tensor.ndim() == 0) && self.ndim() <= 1 {
                let (index, source) = (index.at_least_vector()?, source.at_least_vector()?);
                return self.at_least_vector()?.scatter_add(dim, &index, &source)?.shaped_as(self);
            }
            let dim = self.resolve(dim)?;
            let [target, source] = self.matched(source)?;
            let (checked, source) = target.check_scatter(dim, index, &source)?;
            let sums = source.deposit_saving(dim, &checked, self.shape()[dim], index)?;
            if sums.shape() == self.shape() {
                return target + sums;
            }
            let result = target.copy()?;
            result.cropped_to(index.shape(), Some(dim))?.add_(sums)?;
            result.into_shape(self.shape())
        })
    }

    /// This tensor, with element `i` of `source`'s `dim` added to element `index[i]` of its own.
    #[track_caller]
    pub fn index_add(&self, dim: isize, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        op("index_add", || {
            let (target, source) = (self.at_least_vector()?, source.at_least_vector()?);
            let dim = target.resolve(dim)?;
            let sums =
                source.deposit_saving(dim, &target.check_slices(dim, index, &source)?, target.shape()[dim], index)?;
            self + sums.shaped_as(self)
        })
    }

    /// How often each of `0..bins` occurs among these integers, as `i32`. One out of range is reported by the next read.
    #[track_caller]
    pub fn bincount(&self, bins: usize) -> Result<Tensor> {
        op("bincount", || self.bincount_with(bins, &Tensor::ones(self.shape(), (self.device(), DType::I32))?))
    }

    /// [`bincount`](Tensor::bincount), in which each element counts as its weight.
    #[track_caller]
    pub fn bincount_with(&self, bins: usize, weights: &Tensor) -> Result<Tensor> {
        op("bincount", || {
            let (shape, given) = (self.shape(), weights.shape());
            ensure!(shape == given, "weights of shape {given:?} don't fit values of shape {shape:?}");
            let values = if self.dtype().size() == 1 { self.to_dtype(DType::I32)? } else { self.clone() };
            Tensor::zeros([bins], weights)?.index_add(
                0,
                &values.reshape([self.numel()])?,
                &weights.reshape([self.numel()])?,
            )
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
        Ok((self.checked_index(dim, index)?, source.cropped_to(index.shape(), None)?))
    }

    /// The transpose of `pick`: sums the elements of `dim` into `bins` of them. `index` has this tensor's shape, or is a
    /// vector along `dim`.
    pub(super) fn deposit(&self, dim: usize, index: &Tensor, bins: usize) -> Result<Tensor> {
        // The gradient of a row's maximum, say. As a map it becomes a part of whatever reads it.
        let is_one_for_each_row = self.shape()[dim] == 1 && index.numel() > 1;
        self.deposit_by(dim, [index; 2], bins, !is_one_for_each_row)
    }

    /// `deposit`, which also saves the user's `original` index, for its version check.
    fn deposit_saving(&self, dim: usize, index: &Tensor, bins: usize, original: &Tensor) -> Result<Tensor> {
        self.deposit_by(dim, [index, original], bins, true)
    }

    fn deposit_by(
        &self,
        dim: usize,
        [index, original]: [&Tensor; 2],
        bins: usize,
        may_be_sparse: bool,
    ) -> Result<Tensor> {
        let mut shape = Shape::from_slice(self.shape());
        shape[dim] = bins;
        let result = unrecorded(|| {
            if self.numel() == 0 {
                return Tensor::zeros(&shape, self);
            }
            let [outer, len, inner] = around(self.shape(), dim);
            let shared = index.numel() == len;
            let tests = self.numel().saturating_mul(bins);
            let fits = self.device().fits_binding(&[tests], DType::F32);
            let tests_all = len == 1 || (fits && len <= FEW_CONTRIBUTIONS) || tests <= FEW_TESTS;
            // Finding a destination's run costs as much as summing a dozen or so elements.
            let (width, is_sparse) =
                (self.numel() / index.numel(), bins / SPARSE >= len && numel(&shape) > FEW_DESTINATIONS);
            if is_sparse && may_be_sparse || !tests_all && bins.saturating_mul(16) / len > width {
                let runs = Runs::of(index, dim, bins)?;
                return self.evident_zeros(&shape)?.put(dim, &runs.firsts()?, &runs.totals(self, Fold::Sum)?, true);
            }
            let values = self.reshape([outer, len, inner])?;
            let keys = index.reshape(if shared { [1, len, 1] } else { [outer, len, inner] })?;
            let sums = if tests_all {
                let hits = keys.unsqueeze(1)?.eq(Tensor::iota(self.device(), bins)?.view([bins, 1, 1]))?;
                let hits = hits.choose(values.unsqueeze(1), false)?;
                hits.fold(Fold::Sum, &Reduced::new(&2, hits.shape())?, self.dtype())?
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
        let order = keys.order_below(1, bins)?;
        let bounds = keys.apply(Op::Bounds(Bounds), &[&order], &[rows, bins + 1], DType::I32)?;
        let sorted = self.pick(1, &order.unsqueeze(2)?)?;
        sorted.apply(Op::SegmentSum(SegmentSum), &[&bounds], &[rows, bins, width], dtype)
    }
}

in_place! {
    scatter_add_ = scatter_add(dim: isize, index: &Tensor, source: &Tensor);
    index_add_ = index_add(dim: isize, index: &Tensor, source: &Tensor);
}
