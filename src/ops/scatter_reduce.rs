//! Reducing into indices that are themselves a tensor.

use super::runs::Runs;
use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::Fold;
use crate::options::setters;
use crate::tensor::{Tensor, op};

/// How several elements become one, in [`Tensor::scatter_reduce`] and [`Tensor::embedding_bag`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Combine {
    /// Their sum.
    Sum,
    /// Their product.
    Prod,
    /// Their mean, which for integers is rounded down.
    Mean,
    /// The largest. Ties share the gradient.
    Max,
    /// The smallest. Ties share the gradient.
    Min,
}

/// Options for [`Tensor::scatter_reduce`]. A [`Combine`] converts into them.
#[derive(Clone, Debug)]
#[must_use]
pub struct ScatterOptions {
    combine: Combine,
    include_self: bool,
}

impl From<Combine> for ScatterOptions {
    fn from(combine: Combine) -> Self {
        ScatterOptions::new(combine)
    }
}

impl ScatterOptions {
    /// PyTorch's defaults.
    pub fn new(combine: Combine) -> Self {
        ScatterOptions { combine, include_self: true }
    }

    setters! {
        /// Whether an element that is written to takes part itself. It does by default.
        include_self: bool;
    }
}

impl Tensor {
    /// This tensor, with each element of `source` combined into the same place, but with `index`'s value along `dim`.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let (index, source) = (Tensor::new([0, 0, 2], &device)?, Tensor::new([-4.0, -1.0, 7.0], &device)?);
    /// let largest = ScatterOptions::new(Combine::Max).include_self(false);
    /// let maxima = Tensor::zeros([3], &device)?.scatter_reduce(0, &index, &source, largest)?;
    /// assert_eq!(maxima.to_vec::<f32>()?, [-1.0, 0.0, 7.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn scatter_reduce(
        &self,
        dim: isize,
        index: &Tensor,
        source: &Tensor,
        options: impl Into<ScatterOptions>,
    ) -> Result<Tensor> {
        op("scatter_reduce", || self.reduced_into(self, dim, index, source, options.into()))
    }

    /// [`scatter_reduce`](Tensor::scatter_reduce) in place. It returns this tensor.
    #[track_caller]
    pub fn scatter_reduce_(
        &self,
        dim: isize,
        index: &Tensor,
        source: &Tensor,
        options: impl Into<ScatterOptions>,
    ) -> Result<Tensor> {
        op("scatter_reduce_", || self.update(|old| old.reduced_into(self, dim, index, source, options.into())))
    }

    /// `original` has this tensor's elements. Picking from it spares storing a lazy copy.
    fn reduced_into(
        &self,
        original: &Tensor,
        dim: isize,
        index: &Tensor,
        source: &Tensor,
        ScatterOptions { combine, include_self }: ScatterOptions,
    ) -> Result<Tensor> {
        ensure!(self.dtype() != DType::Bool || combine != Combine::Mean, "a mean is not defined for bool");
        let [target, source] = self.at_least_vector()?.matched(&source.at_least_vector()?)?;
        let dim = target.resolve(dim)?;
        let (checked, source) = target.check_scatter(dim, &index.at_least_vector()?, &source)?;
        let scatter = Scatter { dim, combine, include_self };
        let result = unrecorded(|| scatter.apply(&target, &original.at_least_vector()?, &checked, &source))?;
        let saves = [&target, &checked, &source, &result, index];
        result.gradient_for(&target, saves, move |grad, [target, index, source, result, _]| {
            scatter.gradients(grad, [target, index, source, result]).map(|[of_target, _]| of_target)
        });
        result.gradient_for(&source, saves, move |grad, [target, index, source, result, _]| {
            scatter.gradients(grad, [target, index, source, result]).map(|[_, of_source]| of_source)
        });
        result.shaped_as(self)
    }
}

#[derive(Clone, Copy)]
struct Scatter {
    dim: usize,
    combine: Combine,
    include_self: bool,
}

impl Scatter {
    fn apply(self, target: &Tensor, original: &Tensor, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        if index.numel() == 0 {
            return target.copy();
        }
        let runs = Runs::of(index, self.dim, target.shape()[self.dim])?;
        let (fold, join): (_, fn(&Tensor, Tensor) -> Result<Tensor>) = match self.combine {
            Combine::Sum | Combine::Mean => (Fold::Sum, Tensor::add),
            Combine::Prod => (Fold::Prod, Tensor::mul),
            Combine::Max => (Fold::Max, Tensor::maximum),
            Combine::Min => (Fold::Min, Tensor::minimum),
        };
        let mut totals = runs.totals(source, fold)?;
        if self.include_self {
            totals = join(&totals, self.at(original, &runs.keys)?)?;
        }
        if self.combine == Combine::Mean {
            let counts = (runs.totals(&index.ones_like()?, Fold::Sum)? + i32::from(self.include_self))?;
            totals = if totals.dtype().is_float() { totals / counts } else { totals.floor_divide(counts) }?;
        }
        target.put(self.dim, &runs.firsts()?, &totals, false)
    }

    /// For each element of the index, the element of `x` that it names.
    fn at(self, x: &Tensor, index: &Tensor) -> Result<Tensor> {
        x.cropped_to(index.shape(), Some(self.dim))?.pick(self.dim, index)
    }

    /// Those of the target and of the source.
    fn gradients(self, grad: &Tensor, [target, index, source, result]: [&Tensor; 4]) -> Result<[Tensor; 2]> {
        let (dim, at) = (self.dim as isize, |x: &Tensor| self.at(x, index));
        let count =
            |own: Tensor, sent: Tensor| own.to_dtype(DType::I32)?.scatter_add(dim, index, &sent.to_dtype(DType::I32)?);
        let without_targets =
            |x: &Tensor, value: i32| if self.include_self { Ok(x.clone()) } else { x.scatter(dim, index, value) };
        let (of_target, of_source) = match self.combine {
            Combine::Sum => (grad.clone(), at(grad)?),
            Combine::Mean => {
                let shares = (grad / count(without_targets(&grad.ones_like()?, 0)?, index.ones_like()?))?;
                (shares.clone(), at(&shares)?)
            }
            Combine::Max | Combine::Min => {
                let (own, sent) = (target.eq(result)?, source.eq(at(result))?);
                let shares = (grad / count(own.clone(), sent.clone())?.clamp_min(1))?;
                (own.choose(&shares, 0.0)?, sent.choose(at(&shares), 0.0)?)
            }
            // The product of the others can't be had by dividing by a zero, so zeros are left out and counted.
            Combine::Prod => {
                let (target, is_zero) = (without_targets(target, 1)?, source.eq(0)?);
                let (zeros, nonzero) = (count(grad.zeros_like()?, is_zero.clone())?, is_zero.choose(1.0, source)?);
                let shares = (grad * grad.ones_like()?.scatter_reduce(dim, index, &nonzero, Combine::Prod))?;
                let has_other_zeros = at(&zeros)?.gt(is_zero)?;
                let of_source = has_other_zeros.choose(0.0, at(&(&shares * target)?)? / nonzero)?;
                (zeros.gt(0)?.choose(0.0, shares)?, of_source)
            }
        };
        Ok([without_targets(&of_target, 0)?, of_source])
    }
}
