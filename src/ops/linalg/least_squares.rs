//! The pseudoinverse, and least squares.

use super::Basis;
use crate::autograd::{unrecorded, without_autocast};
use crate::error::{Result, ensure};
use crate::tensor::{Tensor, op};

impl Tensor {
    /// The Moore-Penrose pseudoinverse of each matrix. A singular value counts as zero if it is below the largest times
    /// `f32::EPSILON` times the longer side.
    #[track_caller]
    pub fn pinv(&self) -> Result<Tensor> {
        op("pinv", || self.pinv_with(self.usual_cutoff()?))
    }

    /// [`pinv`](Tensor::pinv), in which a singular value counts as zero if it is at most `rtol` times the largest.
    #[track_caller]
    pub fn pinv_with(&self, rtol: f64) -> Result<Tensor> {
        op("pinv", || {
            self.matrix_shape()?;
            ensure!(rtol >= 0.0, "the tolerance can't be {rtol}");
            let [inverse] = self.through_f32(|a| {
                let inverse = unrecorded(|| {
                    if a.numel() == 0 {
                        return a.t()?.zeros_like();
                    }
                    let (u, s, vh) = a.svd_with(Basis::Reduced)?;
                    let scales = s.gt(s.narrow(-1, 0, 1)? * rtol)?.choose(s.reciprocal(), 0.0)?;
                    (vh.t()? * scales.unsqueeze(-2))?.matmul(&u.t()?)
                })?;
                // Unlike the decomposition's own rule, this holds where singular values are equal or zero.
                inverse.gradient_for(a, [a, &inverse], |grad, [a, p]| {
                    let (pt, gt) = (p.t()?, grad.t()?);
                    let left = gt.matmul(p)?.matmul(&pt)?;
                    let right = pt.matmul(p)?.matmul(&gt)?;
                    let outside = ((&left - a.matmul(&p.matmul(&left)?))? + (&right - right.matmul(p)?.matmul(a)))?;
                    outside - pt.matmul(grad)?.matmul(&pt)
                });
                Ok([inverse])
            })?;
            Ok(inverse)
        })
    }

    /// The shortest `x` for which `self @ x` is nearest to `b`, for matrices of any shape and rank. `b` holds matrices, or a
    /// vector for each of these.
    #[track_caller]
    pub fn lstsq(&self, b: &Tensor) -> Result<Tensor> {
        op("lstsq", || self.lstsq_with(b, self.usual_cutoff()?))
    }

    /// [`lstsq`](Tensor::lstsq), with a tolerance as for [`pinv_with`](Tensor::pinv_with).
    #[track_caller]
    pub fn lstsq_with(&self, b: &Tensor, rtol: f64) -> Result<Tensor> {
        op("lstsq", || {
            let [a, b] = self.matched(b)?;
            let (_, [rows, _]) = a.matrix_shape()?;
            let is_vector = b.ndim() == 1 || b.shape() == &a.shape()[..a.ndim() - 1];
            let sides = if is_vector { b.unsqueeze(-1)? } else { b.clone() };
            ensure!(
                matches!(*sides.shape(), [.., count, _] if count == rows),
                "right-hand sides of shape {:?} don't fit matrices of shape {:?}",
                b.shape(),
                a.shape()
            );
            let [x] = a.through_f32(|a| {
                without_autocast(|| Ok([a.pinv_with(rtol)?.matmul(&sides.to_dtype(a.dtype())?)?]))
            })?;
            if is_vector { x.squeeze(-1)?.copy() } else { Ok(x) }
        })
    }

    fn usual_cutoff(&self) -> Result<f64> {
        let (_, [rows, columns]) = self.matrix_shape()?;
        Ok(f64::from(f32::EPSILON) * rows.max(columns) as f64)
    }
}
