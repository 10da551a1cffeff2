//! The Cholesky factorisation.

use super::{Side, Triangle, TriangularOptions};
use crate::autograd::unrecorded;
use crate::error::Result;
use crate::graph::Method;
use crate::tensor::{Tensor, op};

impl Tensor {
    /// The lower triangular `l` such that each symmetric matrix is `l @ l.t()`. Only the lower triangle is read.
    ///
    /// A matrix that is not positive definite is reported by the next read. A matrix can be as large as 1024 x 1024.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let indefinite = Tensor::new([[1.0, 2.0], [2.0, 1.0]], &device)?;
    /// assert!(matches!(indefinite.cholesky()?.to_vec::<f32>(), Err(Error::Factorization { .. })));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn cholesky(&self) -> Result<Tensor> {
        op("cholesky", || self.cholesky_with(Triangle::Lower))
    }

    /// [`cholesky`](Tensor::cholesky), which reads and gives `triangle`. The upper factor is the lower one's transpose.
    #[track_caller]
    pub fn cholesky_with(&self, triangle: Triangle) -> Result<Tensor> {
        op("cholesky", || {
            self.square_side()?;
            let [result] = self.through_f32(|a| {
                let result = unrecorded(|| {
                    let [lower] = a.as_lower(triangle)?.factor(Method::Cholesky, Some("is not positive definite"))?;
                    lower.as_lower(triangle)
                })?;
                result.gradient_for(a, [&result], move |grad, [factor]| {
                    let lower = factor.as_lower(triangle)?;
                    let middle = (lower.t()?.matmul(&grad.as_lower(triangle)?)?.mirrored()? * 0.5)?;
                    let left = lower.t()?.solve_triangular(&middle, Triangle::Upper)?;
                    lower.solve_triangular(&left, TriangularOptions::new(Triangle::Lower).side(Side::Right))
                });
                Ok([result])
            })?;
            Ok(result)
        })
    }
}
