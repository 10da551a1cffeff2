//! Running extremes, and running sums in the logarithm.

use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::Fold;
use crate::tensor::{Tensor, op};

impl Tensor {
    /// The running maximum along `dim`, and the index of the last element that has it. NaN wins.
    #[track_caller]
    pub fn cummax(&self, dim: isize) -> Result<(Tensor, Tensor)> {
        op("cummax", || self.running_extreme(Fold::Max, dim))
    }

    /// The running minimum along `dim`, and the index of the last element that has it. NaN wins.
    #[track_caller]
    pub fn cummin(&self, dim: isize) -> Result<(Tensor, Tensor)> {
        op("cummin", || self.running_extreme(Fold::Min, dim))
    }

    /// `log(cumsum(exp(x)))` along `dim`, computed without overflow.
    #[track_caller]
    pub fn logcumsumexp(&self, dim: isize) -> Result<Tensor> {
        op("logcumsumexp", || {
            self.check_float()?;
            let x = self.widened()?.at_least_vector()?;
            let wide = x.to_dtype(DType::F32)?;
            let result = unrecorded(|| wide.scan(Fold::LogSumExp, dim))?;
            result.gradient_for(&wide, [&wide, &result], move |grad, [x, y]| {
                // A sum in the logarithm takes only positive terms, so the two signs are summed apart.
                let part = |grad: Tensor| {
                    let counts = grad.gt(0)?;
                    let terms = counts.choose(counts.choose(&grad, 1.0)?.log()? - y, f64::from(f32::MIN))?;
                    (terms.flip([dim])?.logcumsumexp(dim)?.flip([dim])? + x)?.exp()
                };
                part(grad.clone())? - part(grad.neg()?)
            });
            result.to_dtype(x.dtype())?.shaped_as(self)
        })
    }

    fn running_extreme(&self, fold: Fold, dim: isize) -> Result<(Tensor, Tensor)> {
        let x = self.at_least_vector()?;
        let axis = x.resolve(dim)?;
        let indices = unrecorded(|| {
            let places = Tensor::iota(x.device(), x.shape()[axis])?.along(axis, x.ndim())?;
            let is_record = x.eq(x.scan(fold, dim))?.logical_or(&x.isnan()?)?;
            is_record.choose(places, 0)?.scan(Fold::Max, dim)
        })?;
        Ok((x.pick(axis, &indices)?.shaped_as(self)?, indices.shaped_as(self)?))
    }
}
