//! Singular values and eigenvalues.

use smallvec::smallvec;

use super::{Basis, Triangle};
use crate::error::Result;
use crate::graph::Method;
use crate::tensor::{Tensor, op};

const NO_CONVERGENCE: &str = "holds NaN, or its decomposition did not converge";

impl Tensor {
    /// The singular value decomposition `(u, s, vh)` of each matrix, with square `u` and `vh` as in PyTorch. See
    /// [`svd_with`](Tensor::svd_with).
    #[track_caller]
    pub fn svd(&self) -> Result<(Tensor, Tensor, Tensor)> {
        op("svd", || self.svd_with(Basis::Full))
    }

    /// `(u, s, vh)` such that each matrix is `u @ diag(s) @ vh`, with `s` in descending order.
    ///
    /// The signs of the singular vectors are arbitrary, and their gradient is finite only where the singular values
    /// differ. NaN in a matrix is reported by the next read. A matrix, and a factor, can have 1024 x 1024 elements.
    ///
    /// ```
    /// # use rushlight::{prelude::*, Basis};
    /// # let device = Device::new()?;
    /// let a = Tensor::randn([100, 5, 3], &device)?;
    /// let (u, s, vh) = a.svd_with(Basis::Reduced)?;
    /// let rebuilt = (u * s.unsqueeze(1))?.matmul(&vh)?;
    /// assert!((rebuilt - a)?.abs()?.amax(..)?.item::<f32>()? < 1e-5);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn svd_with(&self, basis: Basis) -> Result<(Tensor, Tensor, Tensor)> {
        op("svd", || {
            let results = self.through_f32(|a| {
                let [u, s, vh] = a.factor(Method::Svd { full: basis == Basis::Full }, Some(NO_CONVERGENCE))?;
                Tensor::joint_gradient(&[&u, &s, &vh], &[a], &[&u, &s, &vh], |call| {
                    Ok(smallvec![Some(svd_gradient(call.grads, call.saved)?)])
                });
                Ok([u, s, vh])
            })?;
            Ok(results.into())
        })
    }

    /// The singular values of each matrix, in descending order. Their gradient is finite even where they are equal.
    #[track_caller]
    pub fn svdvals(&self) -> Result<Tensor> {
        op("svdvals", || Ok(self.svd_with(Basis::Reduced)?.1))
    }

    /// The eigenvalues of each symmetric matrix in ascending order, and its eigenvectors as columns. Only the lower
    /// triangle is read.
    ///
    /// The signs of the vectors are arbitrary, and their gradient is finite only where the values differ. NaN in a
    /// matrix larger than 2 x 2 is reported by the next read. A matrix can be as large as 1024 x 1024.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let (values, _vectors) = Tensor::new([[2.0, 1.0], [1.0, 2.0]], &device)?.eigh()?;
    /// assert_eq!(values.round()?.to_vec::<f32>()?, [1.0, 3.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn eigh(&self) -> Result<(Tensor, Tensor)> {
        op("eigh", || self.eigh_with(Triangle::Lower))
    }

    /// [`eigh`](Tensor::eigh) of the symmetric matrices that have this tensor's `triangle`.
    #[track_caller]
    pub fn eigh_with(&self, triangle: Triangle) -> Result<(Tensor, Tensor)> {
        op("eigh", || {
            self.square_side()?;
            let results = self.through_f32(|a| {
                let [values, vectors] = a.as_lower(triangle)?.factor(Method::Eigh, Some(NO_CONVERGENCE))?;
                Tensor::joint_gradient(&[&values, &vectors], &[a], &[&values, &vectors], |call| {
                    Ok(smallvec![Some(eigh_gradient(call.grads, call.saved)?)])
                });
                Ok([values, vectors])
            })?;
            Ok(results.into())
        })
    }

    /// The eigenvalues that [`eigh`](Tensor::eigh) gives. Their gradient is finite even where they are equal.
    #[track_caller]
    pub fn eigvalsh(&self) -> Result<Tensor> {
        op("eigvalsh", || self.eigvalsh_with(Triangle::Lower))
    }

    /// The eigenvalues that [`eigh_with`](Tensor::eigh_with) gives.
    #[track_caller]
    pub fn eigvalsh_with(&self, triangle: Triangle) -> Result<Tensor> {
        op("eigvalsh", || Ok(self.eigh_with(triangle)?.0))
    }
}

/// `matrices[i][j] / (values[j] + sign * values[i])` off the diagonal.
fn over_pairs(matrices: &Tensor, values: &Tensor, sign: f64) -> Result<Tensor> {
    let side = matrices.square_side()?;
    let pairs = (values.unsqueeze(-2)? + values.unsqueeze(-1)? * sign)?;
    matrices / values.diagonal_mask(side, side)?.choose(1.0, pairs)
}

/// `matrices`, with `diagonal` or else zeros in place of their own.
fn with_diagonal(matrices: &Tensor, diagonal: &Option<Tensor>) -> Result<Tensor> {
    let side = matrices.square_side()?;
    let mask = matrices.diagonal_mask(side, side)?;
    match diagonal {
        Some(diagonal) => mask.choose(diagonal.unsqueeze(-2), matrices),
        None => mask.choose(0.0, matrices),
    }
}

fn eigh_gradient(grads: &[Option<Tensor>], saved: &[Tensor]) -> Result<Tensor> {
    let (values, vectors) = (&saved[0], &saved[1]);
    let scaled = match (&grads[0], &grads[1]) {
        (of_values, Some(of_vectors)) => {
            let turn = (vectors.t()?.matmul(of_vectors)?.skew()? * 0.5)?;
            vectors.matmul(&with_diagonal(&over_pairs(&turn, values, -1.0)?, of_values)?)?
        }
        (Some(of_values), None) => (vectors * of_values.unsqueeze(-2))?,
        (None, None) => vectors.zeros_like()?,
    };
    scaled.matmul(&vectors.t()?)
}

fn svd_gradient(grads: &[Option<Tensor>], saved: &[Tensor]) -> Result<Tensor> {
    // The vectors that only complete a basis are arbitrary, and have no gradient.
    let (s, k) = (&saved[1], saved[1].size(-1)?);
    let (u, v) = (saved[0].narrow(-1, 0, k)?, saved[2].t()?.narrow(-1, 0, k)?);
    let of_u = grads[0].as_ref().map(|grad| grad.narrow(-1, 0, k)).transpose()?;
    let of_v = grads[2].as_ref().map(|grad| grad.t()?.narrow(-1, 0, k)).transpose()?;
    if let (None, Some(of_s), None) = (&of_u, &grads[1], &of_v) {
        return (u * of_s.unsqueeze(-2))?.matmul(&v.t()?);
    }

    // A basis's gradient has a part within its span, which turns it, and if it is not square a part outside.
    let split = |basis: &Tensor, grad: Option<Tensor>| -> Result<(Tensor, Option<Tensor>)> {
        let Some(grad) = grad else { return Ok((Tensor::zeros([s.shape(), &[k]].concat(), s)?, None)) };
        let inside = basis.t()?.matmul(&grad)?;
        let outside = (basis.size(-2)? > k).then(|| (grad - basis.matmul(&inside))? / s.unsqueeze(-2));
        Ok((inside.skew()?, outside.transpose()?))
    };
    let ((turn_u, outside_u), (turn_v, outside_v)) = (split(&u, of_u)?, split(&v, of_v)?);
    // Partial fractions of the usual division by s[j]² - s[i]², whose squares could overflow or cancel.
    let together = over_pairs(&(&turn_u + &turn_v)?, s, -1.0)?;
    let opposed = over_pairs(&(turn_u - turn_v)?, s, 1.0)?;
    let left = u.matmul(&with_diagonal(&((together + opposed)? * 0.5)?, &grads[1])?)?;
    let gradient = outside_u.iter().try_fold(left, |left, outside| left + outside)?.matmul(&v.t()?)?;
    outside_v.iter().try_fold(gradient, |gradient, outside| gradient + u.matmul(&outside.t()?))
}
