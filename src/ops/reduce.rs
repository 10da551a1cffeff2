//! Reductions and running sums.

use smallvec::smallvec;

use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::{Axis, Fold, Op, Operand, Reduce, Scan, sizes};
use crate::layout::{Layout, Shape, check_shape};
use crate::tensor::args::Dims;
use crate::tensor::{Reduced, Tensor, op};

impl Tensor {
    /// The sum over `dims`. Integers and `bool` give `i64`.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let x = Tensor::ones([2, 3, 4], &device)?;
    /// assert_eq!(x.sum(..)?.item::<f32>()?, 24.0);
    /// assert_eq!(x.sum([0, -1])?.shape(), [3]);
    /// assert_eq!(x.sum(keepdim(1))?.shape(), [2, 1, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn sum(&self, dims: impl Dims) -> Result<Tensor> {
        op("sum", || {
            let reduced = Reduced::new(&dims, self.shape())?;
            if self.dtype() == DType::Bool {
                return self.count(&reduced)?.to_dtype(DType::I64);
            }
            let x = self.for_totals()?;
            let result = x.fold(Fold::Sum, &reduced, x.dtype())?;
            result.gradient_for(&x, [], move |grad, []| reduced.restore(grad)?.expand(&reduced.input[..]));
            Ok(result)
        })
    }

    /// The sum over the dimensions along which `shape` would be broadcast to this tensor's.
    #[track_caller]
    pub fn sum_to_size(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        op("sum_to_size", || {
            let shape = shape.as_ref();
            if shape == self.shape() {
                return Ok(self.clone());
            }
            check_shape(shape)?;
            ensure!(
                Layout::dense(shape).broadcast(self.shape()).is_some(),
                "{shape:?} doesn't broadcast to {:?}",
                self.shape()
            );
            let added = self.ndim() - shape.len();
            let dims: Vec<usize> =
                (0..self.ndim()).filter(|&dim| dim < added || shape[dim - added] != self.shape()[dim]).collect();
            self.sum(dims)?.into_shape(shape)
        })
    }

    /// The mean over `dims`.
    #[track_caller]
    pub fn mean(&self, dims: impl Dims) -> Result<Tensor> {
        op("mean", || {
            self.check_float()?;
            let reduced = Reduced::new(&dims, self.shape())?;
            let count = reduced.count() as f64;
            let result = self.in_f32(|x| x.sum(&reduced)? / count)?;
            result
                .gradient_for(self, [], move |grad, []| reduced.restore(&(grad / count)?)?.expand(&reduced.input[..]));
            Ok(result)
        })
    }

    /// The sample variance over `dims`, which divides by one less than the count.
    #[track_caller]
    pub fn var(&self, dims: impl Dims) -> Result<Tensor> {
        op("var", || self.var_with(dims, 1))
    }

    /// The variance over `dims`, which divides by the count less `correction`.
    #[track_caller]
    pub fn var_with(&self, dims: impl Dims, correction: usize) -> Result<Tensor> {
        op("var", || {
            self.check_float()?;
            let reduced = Reduced::new(&dims, self.shape())?;
            let freedom = reduced.count().saturating_sub(correction) as f64;
            let result = self.in_f32(|x| {
                let [_, variance] = x.mean_and_variance(|x| x.mean(&reduced.kept()))?;
                (variance * (reduced.count() as f64 / freedom))?.into_shape(&reduced.shape())
            })?;
            result.gradient_for(self, [self], move |grad, [x]| {
                reduced.restore(&(grad.to_dtype(DType::F32)? * (2.0 / freedom))?)? * x.deviations(&reduced)
            });
            Ok(result)
        })
    }

    /// The sample standard deviation over `dims`: the square root of [`var`](Tensor::var).
    #[track_caller]
    pub fn std(&self, dims: impl Dims) -> Result<Tensor> {
        op("std", || self.std_with(dims, 1))
    }

    /// The square root of [`var_with`](Tensor::var_with). Where it is zero, so is its gradient.
    #[track_caller]
    pub fn std_with(&self, dims: impl Dims, correction: usize) -> Result<Tensor> {
        op("std", || {
            self.check_float()?;
            let reduced = Reduced::new(&dims, self.shape())?;
            let freedom = reduced.count().saturating_sub(correction) as f64;
            let result = self.in_f32(|x| x.var_with(&reduced, correction)?.sqrt())?;
            result.gradient_for(self, [self, &result], move |grad, [x, y]| {
                let divisor = y.eq(0)?.choose(f64::INFINITY, y.to_dtype(DType::F32)? * freedom);
                reduced.restore(&(grad / divisor)?)? * x.deviations(&reduced)
            });
            Ok(result)
        })
    }

    /// The mean and the biased variance, where `mean` averages a tensor of this shape and keeps its dimensions.
    ///
    /// A long sum loses many of the last bits of a large mean. The pass that sums the squared deviations also finds the
    /// mean of the deviations, which is that error, and both results are corrected by it.
    pub(super) fn mean_and_variance(&self, mean: impl Fn(&Tensor) -> Result<Tensor>) -> Result<[Tensor; 2]> {
        let rough = mean(self)?;
        let deviations = (self - &rough)?;
        let (error, mean_square) = (mean(&deviations)?, mean(&deviations.square()?)?);
        Ok([(rough + &error)?, (mean_square - error.square())?.clamp_min(0.0)?])
    }

    /// Each element less its mean, in `f32`.
    fn deviations(&self, reduced: &Reduced) -> Result<Tensor> {
        let x = self.to_dtype(DType::F32)?;
        let rough = (&x - x.mean(&reduced.kept()))?;
        &rough - rough.mean(&reduced.kept())
    }

    /// `log(sum(exp(x)))` over `dims`, computed without overflow.
    #[track_caller]
    pub fn logsumexp(&self, dims: impl Dims) -> Result<Tensor> {
        op("logsumexp", || {
            let reduced = Reduced::new(&dims, self.shape())?;
            let input = self.to_dtype(self.dtype().or_float())?.widened()?;
            let result = input.in_f32(|x| {
                let peak = if x.numel() == 0 { x.sum(&reduced)? } else { x.amax(&reduced)? };
                let peak = peak.masked_fill(&peak.isinf()?, 0.0)?;
                (x - reduced.restore(&peak))?.exp()?.sum(&reduced)?.log()? + peak
            })?;
            result.gradient_for(&input, [&input, &result], move |grad, [x, y]| {
                reduced.restore(grad)? * (x - reduced.restore(y))?.exp()
            });
            Ok(result)
        })
    }

    /// The maximum over `dims`. Ties share the gradient, and NaN wins.
    #[track_caller]
    pub fn amax(&self, dims: impl Dims) -> Result<Tensor> {
        op("amax", || self.extreme(Fold::Max, Reduced::new(&dims, self.shape())?))
    }

    /// The minimum over `dims`. Ties share the gradient, and NaN wins.
    #[track_caller]
    pub fn amin(&self, dims: impl Dims) -> Result<Tensor> {
        op("amin", || self.extreme(Fold::Min, Reduced::new(&dims, self.shape())?))
    }

    /// The index of the first maximum along a dimension. Several dimensions are counted as one, in row-major order.
    #[track_caller]
    pub fn argmax(&self, dims: impl Dims) -> Result<Tensor> {
        op("argmax", || self.fold(Fold::ArgMax, &Reduced::new(&dims, self.shape())?, DType::I32))
    }

    /// The index of the first minimum along a dimension. Several dimensions are counted as one, in row-major order.
    #[track_caller]
    pub fn argmin(&self, dims: impl Dims) -> Result<Tensor> {
        op("argmin", || self.fold(Fold::ArgMin, &Reduced::new(&dims, self.shape())?, DType::I32))
    }

    /// The maximum over `dims`, and its [`argmax`](Tensor::argmax). That element gets the whole gradient.
    #[track_caller]
    pub fn max(&self, dims: impl Dims) -> Result<(Tensor, Tensor)> {
        op("max", || self.locate(Fold::ArgMax, Reduced::new(&dims, self.shape())?))
    }

    /// The minimum over `dims`, and its [`argmin`](Tensor::argmin). That element gets the whole gradient.
    #[track_caller]
    pub fn min(&self, dims: impl Dims) -> Result<(Tensor, Tensor)> {
        op("min", || self.locate(Fold::ArgMin, Reduced::new(&dims, self.shape())?))
    }

    /// Whether any element over `dims` is other than zero.
    #[track_caller]
    pub fn any(&self, dims: impl Dims) -> Result<Tensor> {
        op("any", || self.to_dtype(DType::Bool)?.fold(Fold::Sum, &Reduced::new(&dims, self.shape())?, DType::Bool))
    }

    /// Whether every element over `dims` is other than zero.
    #[track_caller]
    pub fn all(&self, dims: impl Dims) -> Result<Tensor> {
        op("all", || self.logical_not()?.any(dims)?.logical_not())
    }

    /// How many elements over `dims` are other than zero.
    #[track_caller]
    pub fn count_nonzero(&self, dims: impl Dims) -> Result<Tensor> {
        op("count_nonzero", || self.ne(0)?.sum(dims))
    }

    /// The sum of small integers over `dims`, as `i32`.
    pub(crate) fn count(&self, dims: impl Dims) -> Result<Tensor> {
        self.fold(Fold::Sum, &Reduced::new(&dims, self.shape())?, DType::I32)
    }

    /// The running sum along `dim`. Integers and `bool` give `i64`.
    #[track_caller]
    pub fn cumsum(&self, dim: isize) -> Result<Tensor> {
        op("cumsum", || {
            if self.dtype() == DType::Bool {
                return self.scan(Fold::Sum, dim)?.to_dtype(DType::I64);
            }
            let x = self.for_totals()?;
            let result = x.scan(Fold::Sum, dim)?;
            result.gradient_for(&x, [], move |grad, []| grad.reverse_cumsum(dim));
            Ok(result)
        })
    }

    /// The running sum along `dim`, from its end.
    pub(super) fn reverse_cumsum(&self, dim: isize) -> Result<Tensor> {
        if self.ndim() == 0 { Ok(self.clone()) } else { self.flip([dim])?.cumsum(dim)?.flip([dim]) }
    }

    /// The unrecorded running fold. Small integers give `i32`.
    pub(super) fn scan(&self, fold: Fold, dim: isize) -> Result<Tensor> {
        let dtype = if self.dtype().is_float() { self.dtype() } else { self.dtype().wide() };
        let [dim] = Reduced::new(&dim, self.shape())?.dims[..] else { return self.cast(dtype) };
        let axis = Axis::of(&sizes(self.shape()), dim..dim + 1);
        self.apply(Op::Scan(Scan { fold, axis }), &[], self.shape(), dtype)
    }

    /// This tensor in the dtype of its sums and products.
    pub(super) fn for_totals(&self) -> Result<Tensor> {
        if self.dtype().is_float() { self.widened() } else { self.to_dtype(DType::I64) }
    }

    /// The unrecorded fold over some dimensions.
    pub(super) fn fold(&self, fold: Fold, reduced: &Reduced, dtype: DType) -> Result<Tensor> {
        let (shape, layout) = (reduced.shape(), self.layout());
        // A kernel keeps an element and its index in two words.
        if fold.gives_index() && self.dtype() == DType::I64 {
            let extreme =
                self.fold(if fold == Fold::ArgMax { Fold::Max } else { Fold::Min }, &reduced.kept(), DType::I64)?;
            return self.eq(extreme)?.fold(Fold::ArgMax, reduced, dtype);
        }
        match reduced.count() {
            0 => {
                ensure!(
                    !fold.picks_an_element(),
                    "dimensions {:?} of shape {:?} have no elements",
                    reduced.dims,
                    self.shape()
                );
                return Tensor::full(&shape, i32::from(fold == Fold::Prod), (self.device(), dtype));
            }
            1 if fold.gives_index() => return Tensor::zeros(&shape, (self.device(), dtype)),
            1 => return self.cast(dtype)?.into_shape(&shape),
            _ => {}
        }
        // The reduced dimensions go before the trailing ones that are closer together in memory, and after the rest.
        let kept: Shape = (0..self.ndim()).filter(|dim| !reduced.dims.contains(dim)).collect();
        let step = |&dim: &usize| if layout.shape[dim] > 1 { layout.strides[dim] } else { 0 };
        let finest = reduced.dims.iter().map(step).filter(|&step| step > 0).min().unwrap_or(isize::MAX);
        let (outer, inner) = kept.split_at(kept.iter().rposition(|dim| step(dim) >= finest).map_or(0, |last| last + 1));
        let layout = layout.permute(&[outer, &reduced.dims, inner].concat());
        let axis = Axis::of(&sizes(&layout.shape), outer.len()..outer.len() + reduced.dims.len());
        let operands = smallvec![Operand::Read(self.value(), layout)];
        Ok(Tensor::from_value(
            self.device(),
            self.device().record(Op::Reduce(Reduce { fold, axis }), &shape, dtype, operands)?,
            &shape,
        ))
    }

    fn extreme(&self, fold: Fold, reduced: Reduced) -> Result<Tensor> {
        let result = self.fold(fold, &reduced, self.dtype())?;
        result.gradient_for(self, [self, &result], move |grad, [x, y]| {
            let chosen = x.eq(reduced.restore(y))?;
            reduced.restore(grad)? / chosen.count(&reduced.kept()) * chosen
        });
        Ok(result)
    }

    fn locate(&self, fold: Fold, reduced: Reduced) -> Result<(Tensor, Tensor)> {
        if reduced.dims.len() > 1 {
            let kept: Shape = (0..self.ndim()).filter(|dim| !reduced.dims.contains(dim)).collect();
            let merged = self.permute([&kept[..], &reduced.dims].concat())?.flatten(kept.len() as isize, -1)?;
            let (values, indices) = merged.locate(fold, Reduced::new(&-1, merged.shape())?)?;
            return Ok((values.into_shape(&reduced.shape())?, indices.into_shape(&reduced.shape())?));
        }
        let indices = self.fold(fold, &reduced, DType::I32)?;
        let [dim] = reduced.dims[..] else { return Ok((self.copy()?, indices)) };
        let values = unrecorded(|| self.pick(dim, &reduced.restore(&indices)?)?.into_shape(&reduced.shape()))?;
        values.gradient_for(self, [&indices], move |grad, [indices]| {
            reduced.restore(grad)?.deposit(dim, &reduced.restore(indices)?, reduced.input[dim])
        });
        Ok((values, indices))
    }
}

in_place! {
    cumsum_ = cumsum(dim: isize);
}
