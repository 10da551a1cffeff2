//! Lengths of vectors, and what is measured by them.

use crate::autograd::without_autocast;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::layout::broadcast_shapes;
use crate::tensor::args::{Dims, keepdim};
use crate::tensor::{Reduced, Tensor, op};

impl Tensor {
    /// The `p`-norm of the elements over `dims`, taken as one vector. `p` may be infinite, and 0 counts the elements
    /// that aren't zero. The gradient at zero is zero.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let x = Tensor::new([3.0, -4.0], &device)?;
    /// assert_eq!((x.norm(1.0, ..)?.item::<f32>()?, x.norm(f64::INFINITY, ..)?.item::<f32>()?), (7.0, 4.0));
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "vector_norm")]
    #[track_caller]
    pub fn norm(&self, p: f64, dims: impl Dims) -> Result<Tensor> {
        op("norm", || {
            let reduced = Reduced::new(&dims, self.shape())?;
            self.check_float()?;
            ensure!(!p.is_nan(), "the order of a norm can't be NaN");
            let x = self.widened()?;
            let result = x.in_f32(|x| match p {
                0.0 => x.ne(0)?.count(&reduced),
                f64::INFINITY => x.abs()?.amax(&reduced),
                f64::NEG_INFINITY => x.abs()?.amin(&reduced),
                _ => x.abs()?.pow(p)?.sum(&reduced)?.pow(p.recip()),
            })?;
            result.gradient_for(&x, [&x, &result], move |grad, [x, y]| {
                let (x, y) = (x.to_dtype(DType::F32)?, reduced.restore(y)?.to_dtype(DType::F32)?);
                let ratio = || &x / y.eq(0)?.choose(1.0, &y);
                let slope = match p {
                    0.0 => x.zeros_like(),
                    1.0 => x.sign(),
                    2.0 => ratio(),
                    _ if p.is_infinite() => {
                        let chosen = x.abs()?.eq(&y)?.logical_or(&x.isnan()?)?;
                        x.sign()? * &chosen / chosen.count(&reduced.kept())?
                    }
                    _ => x.sign()? * x.eq(0)?.choose(1.0, ratio()?.abs())?.pow(p - 1.0)? * y.ne(0)?,
                };
                reduced.restore(grad)? * slope
            });
            Ok(result)
        })
    }

    /// The `p`-norm distance from each row of these `[.., m, d]` to each of `other`'s `[.., n, d]`, as `[.., m, n]`.
    ///
    /// It is summed from the differences, so near points keep their digits. A gradient needs all `m * n * d` of them.
    #[track_caller]
    pub fn cdist(&self, other: &Tensor, p: f64) -> Result<Tensor> {
        op("cdist", || {
            let (a, b) = (self.shape(), other.shape());
            ensure!(a.len() >= 2 && b.len() >= 2 && a.last() == b.last(), "{a:?} and {b:?} aren't rows of one length");
            ensure!(p >= 0.0, "the order of a distance can't be {p}");
            (self.unsqueeze(-2)? - other.unsqueeze(-3))?.norm(p, -1)
        })
    }

    /// This tensor divided by its `p`-norm along `dim`, or by 1e-12 if that is larger.
    #[track_caller]
    pub fn normalize(&self, p: f64, dim: isize) -> Result<Tensor> {
        op("normalize", || self.normalize_with(p, dim, 1e-12))
    }

    /// [`normalize`](Tensor::normalize), with `eps` as the least divisor.
    #[track_caller]
    pub fn normalize_with(&self, p: f64, dim: isize, eps: f64) -> Result<Tensor> {
        op("normalize", || {
            self.check_float()?;
            let x = self.widened()?;
            (&x / x.to_dtype(DType::F32)?.norm(p, keepdim(dim))?.clamp_min(eps))?.to_dtype(x.dtype())
        })
    }

    /// The cosine of the angle between the vectors along `dim` of two broadcast tensors. A length counts as at least
    /// 1e-8.
    #[track_caller]
    pub fn cosine_similarity(&self, other: &Tensor, dim: isize) -> Result<Tensor> {
        op("cosine_similarity", || self.cosine_similarity_with(other, dim, 1e-8))
    }

    /// [`cosine_similarity`](Tensor::cosine_similarity), with `eps` as the least length.
    #[track_caller]
    pub fn cosine_similarity_with(&self, other: &Tensor, dim: isize, eps: f64) -> Result<Tensor> {
        op("cosine_similarity", || {
            self.check_float()?;
            let (shape, dtype) = (broadcast_shapes(self.shape(), other.shape())?, self.widened()?.dtype());
            let unit = |x: &Tensor| x.to_dtype(DType::F32)?.expand(&shape[..])?.normalize_with(2.0, dim, eps);
            without_autocast(|| (unit(self)? * unit(other))?.sum(dim)?.to_dtype(dtype.promote(other.dtype())))
        })
    }
}
