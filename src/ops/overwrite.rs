//! Writing at indices that are themselves a tensor.
//!
//! Of the elements with one index, only the last is written, so the result is the same in every run.

use super::runs::Runs;
use crate::autograd::unrecorded;
use crate::error::Result;
use crate::layout::Shape;
use crate::tensor::args::Operand;
use crate::tensor::args::sealed::Input;
use crate::tensor::{Tensor, op};

impl Tensor {
    /// This tensor, with each element of `source` at the same place, but with `index`'s value along `dim`. Where an
    /// index repeats, the last element wins, and only it gets a gradient.
    #[track_caller]
    pub fn scatter(&self, dim: isize, index: &Tensor, source: impl Operand) -> Result<Tensor> {
        op("scatter", || {
            let source = self.source_of(source.input()?, index.shape())?;
            let (target, index) = (self.at_least_vector()?, &index.at_least_vector()?);
            let dim = target.resolve(dim)?;
            let (checked, source) = target.check_scatter(dim, index, &source.at_least_vector()?)?;
            let result = target.overwritten(dim, &checked, &source)?.shaped_as(self)?;
            [self, &source].iter().for_each(|input| result.also_saves(input, [index]));
            Ok(result)
        })
    }

    /// This tensor, with element `i` of `source`'s `dim` in place of element `index[i]` of its own. Where an index
    /// repeats, the last element wins.
    #[track_caller]
    pub fn index_copy(&self, dim: isize, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        op("index_copy", || {
            let (target, source) = (self.at_least_vector()?, &source.at_least_vector()?);
            let dim = target.resolve(dim)?;
            let result = target.overwritten(dim, &target.check_slices(dim, index, source)?, source)?.shaped_as(self)?;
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
        let result = unrecorded(|| {
            if source.numel() == 0 {
                return self.copy();
            }
            let runs = Runs::of(index, dim, self.shape()[dim])?;
            self.put(dim, &runs.lasts()?, &runs.sorted(source)?, false)
        })?;
        let shape = Shape::from_slice(source.shape());
        result.gradient_for(self, [index], move |grad, [index]| {
            grad.overwritten(dim, index, &Tensor::zeros(&shape, grad)?)
        });
        let shape = Shape::from_slice(source.shape());
        result.gradient_for(source, [index], move |grad, [index]| {
            if shape.contains(&0) {
                return Tensor::zeros(&shape, grad);
            }
            Runs::of(index, dim, grad.shape()[dim])?
                .winners()?
                .choose(grad.cropped_to(&shape, Some(dim))?.pick(dim, index), 0.0)
        });
        Ok(result)
    }
}

in_place! {
    scatter_ = scatter(dim: isize, index: &Tensor, source: impl Operand);
    index_copy_ = index_copy(dim: isize, index: &Tensor, source: &Tensor);
}
