//! Products along dimensions. Their gradients are right where elements are zero.

use super::PadMode;
use crate::autograd::is_grad_enabled;
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::Fold;
use crate::layout::Shape;
use crate::tensor::args::Dims;
use crate::tensor::{Reduced, Tensor, op};

impl Tensor {
    /// The product over `dims`. Integers and `bool` give `i64`.
    #[track_caller]
    pub fn prod(&self, dims: impl Dims) -> Result<Tensor> {
        op("prod", || {
            let (x, reduced) = (self.for_totals()?, Reduced::new(&dims, self.shape())?);
            let result = x.fold(Fold::Prod, &reduced, x.dtype())?;
            result.gradient_for(&x, [&x, &result], move |grad, [x, _]| {
                let kept = (0..x.ndim()).filter(|dim| !reduced.dims.contains(dim));
                let order: Shape = kept.chain(reduced.dims.iter().copied()).collect();
                let arranged = x.to_dtype(DType::F32)?.permute(&order[..])?;
                let rows = arranged.reshape([grad.numel(), reduced.count()])?;
                let others = (rows.products_before()? * rows.flip([1])?.products_before()?.flip([1]))?;
                reduced.restore(grad)? * others.reshape(arranged.shape())?.unpermute(&order)
            });
            Ok(result)
        })
    }

    /// The running product along `dim`. Integers and `bool` give `i64`.
    #[track_caller]
    pub fn cumprod(&self, dim: isize) -> Result<Tensor> {
        op("cumprod", || {
            let x = self.for_totals()?;
            let result = x.scan(Fold::Prod, dim)?;
            result.gradient_for(&x, [&x, &result], move |grad, [x, y]| {
                if x.ndim() == 0 {
                    return Ok(grad.clone());
                }
                let [grad, x, y] = [grad, x, y].map(|t| t.to_dtype(DType::F32)?.transpose(dim, -1));
                if is_grad_enabled() { smooth_gradient(grad?, &x?) } else { quick_gradient(&grad?, &x?, &y?) }?
                    .transpose(dim, -1)
            });
            Ok(result)
        })
    }

    /// The product of the elements before each, along the last dimension.
    fn products_before(&self) -> Result<Tensor> {
        if self.numel() == 0 { Ok(self.clone()) } else { self.pad([1, -1], PadMode::Constant(1.0))?.cumprod(-1) }
    }
}

/// The gradient of a running product `y`. Elements before the first zero can be divided out, that zero is left out of
/// a second product, and those after it have no effect.
fn quick_gradient(grad: &Tensor, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let zeros = x.eq(0)?.scan(Fold::Sum, -1)?;
    let first = zeros.eq(1)?.logical_and(&x.eq(0)?)?;
    let at_first = (grad * first.choose(1.0, x)?.cumprod(-1))?.reverse_cumsum(-1)?;
    zeros.eq(0)?.choose((grad * y)?.reverse_cumsum(-1)? / x, first.choose(at_first, 0.0))
}

/// The same gradient as a polynomial, whose own gradient is right at zeros too. It solves
/// `sums[k] = grad[k] + x[k + 1] * sums[k + 1]` in steps that double their reach.
fn smooth_gradient(mut sums: Tensor, x: &Tensor) -> Result<Tensor> {
    let len = x.size(-1)? as isize;
    let ahead = |t: &Tensor, reach: isize| t.pad([-reach.min(len), reach.min(len)], PadMode::Constant(0.0));
    let (mut factors, mut reach) = (ahead(x, 1)?, 1);
    while reach < len {
        sums = (&sums + &factors * ahead(&sums, reach))?;
        factors = (&factors * ahead(&factors, reach))?;
        reach *= 2;
    }
    sums * x.products_before()
}

in_place! {
    cumprod_ = cumprod(dim: isize);
}
