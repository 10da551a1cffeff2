//! Writing at indices that are themselves a tensor.
//!
//! Each destination finds the last index that names it and reads that element, so the result is the same in every run.

use super::scatter::FEW_TESTS;
use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::Result;
use crate::layout::{Shape, around};
use crate::tensor::args::Operand;
use crate::tensor::args::sealed::Input;
use crate::tensor::{Tensor, op};

impl Tensor {
    /// This tensor, with each element of `source` at the same place, but with `index`'s value along `dim`. Where an
    /// index repeats, the last element wins, and only it gets a gradient.
    #[track_caller]
    pub fn scatter(&self, dim: isize, index: &Tensor, source: impl Operand) -> Result<Tensor> {
        op("scatter", || {
            let dim = self.resolve(dim)?;
            let (checked, source) = self.check_scatter(dim, index, &self.source_of(source.input()?, index.shape())?)?;
            let corner = self.cropped_to(index, Some(dim))?;
            let mut result = corner.overwritten(dim, &checked, &source)?;
            if corner.shape() != self.shape() {
                let whole = self.copy()?;
                whole.cropped_to(index, Some(dim))?.copy_(result)?;
                result = whole.into_shape(self.shape())?;
            }
            [self, &source].iter().for_each(|input| result.also_saves(input, [index]));
            Ok(result)
        })
    }

    /// This tensor, with element `i` of `source`'s `dim` in place of element `index[i]` of its own. Where an index
    /// repeats, the last element wins.
    #[track_caller]
    pub fn index_copy(&self, dim: isize, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        op("index_copy", || {
            let dim = self.resolve(dim)?;
            let result = self.overwritten(dim, &self.check_slices(dim, index, source)?, source)?;
            [self, source].iter().for_each(|input| result.also_saves(input, [index]));
            Ok(result)
        })
    }

    /// The tensor that is to be written into this one. A number fills `shape`.
    pub(crate) fn source_of(&self, input: Input, shape: &[usize]) -> Result<Tensor> {
        match input {
            Input::Tensor(tensor) => Ok(tensor),
            Input::Scalar(value) => Tensor::full(shape, value, self),
        }
    }

    /// Like `deposit`, but each element of `source` replaces one of this tensor's.
    pub(super) fn overwritten(&self, dim: usize, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        if source.numel() == 0 {
            return self.copy();
        }
        let winners = index.last_hits(dim, self.shape()[dim])?;
        let result = unrecorded(|| winners.lt(0)?.choose(self, source.pick(dim, &winners.clamp_min(0)?)))?;
        result.gradient_for(self, [&winners], |grad, [winners]| winners.lt(0)?.choose(grad, 0.0));
        result.gradient_for(source, [index, &winners], move |grad, [index, winners]| {
            let own = Tensor::iota(index.device(), index.shape()[dim])?.along(dim, index.ndim())?;
            winners.pick(dim, index)?.eq(own)?.choose(grad.pick(dim, index), 0.0)
        });
        Ok(result)
    }

    /// For each of `bins`, the last place along `dim` at which this index has that value, or -1.
    pub(super) fn last_hits(&self, dim: usize, bins: usize) -> Result<Tensor> {
        let (device, mut shape) = (self.device(), Shape::from_slice(self.shape()));
        shape[dim] = bins;
        if self.numel() == 0 {
            return Tensor::full(&shape, -1, (device, DType::I32));
        }
        let [outer, len, inner] = around(self.shape(), dim);
        let keys = self.reshape([outer, len, inner])?.t()?.reshape([outer * inner, len])?;
        let hits = if len == 1 || self.numel().saturating_mul(bins) <= FEW_TESTS {
            let matches = keys.unsqueeze(1)?.eq(Tensor::iota(device, bins)?.unsqueeze(1))?;
            matches.choose(Tensor::iota(device, len), -1)?.amax(2)?
        } else {
            let (order, bounds) = keys.segments(bins)?;
            let (starts, ends) = (bounds.narrow(1, 0, bins)?, bounds.narrow(1, 1, bins)?);
            starts.lt(&ends)?.choose(order.pick(1, &(ends.clamp_min(1)? - 1)?), -1)?
        };
        hits.view([outer, inner, bins])?.t()?.into_shape(&shape)
    }
}

in_place! {
    scatter_ = scatter(dim: isize, index: &Tensor, source: impl Operand);
    index_copy_ = index_copy(dim: isize, index: &Tensor, source: &Tensor);
}
