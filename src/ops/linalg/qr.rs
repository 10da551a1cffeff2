//! The QR factorisation.

use smallvec::smallvec;

use super::{Basis, Side, Triangle, TriangularOptions};
use crate::error::{Result, ensure};
use crate::graph::Method;
use crate::tensor::{Tensor, op};

impl Tensor {
    /// `(q, r)` such that each matrix is `q @ r`, where `q` has `min(m, n)` orthonormal columns and `r` is upper
    /// triangular.
    ///
    /// The gradient is finite only if the first `min(m, n)` columns are independent. A matrix can have 1024 x 1024
    /// elements.
    #[track_caller]
    pub fn qr(&self) -> Result<(Tensor, Tensor)> {
        op("qr", || self.qr_with(Basis::Reduced))
    }

    /// [`qr`](Tensor::qr), with a square `q` if `basis` is full. For a tall matrix, that has no gradient.
    #[track_caller]
    pub fn qr_with(&self, basis: Basis) -> Result<(Tensor, Tensor)> {
        op("qr", || {
            let results = self.through_f32(|a| {
                let [q, r] = a.factor(Method::Qr { full: basis == Basis::Full }, None)?;
                Tensor::joint_gradient(&[&q, &r], &[a], &[&q, &r], |call| {
                    Ok(smallvec![Some(gradient(call.grads, call.saved)?)])
                });
                Ok([q, r])
            })?;
            Ok(results.into())
        })
    }
}

fn gradient(grads: &[Option<Tensor>], saved: &[Tensor]) -> Result<Tensor> {
    let (q, r) = (&saved[0], &saved[1]);
    let ((batch, [m, k]), n) = (q.matrix_shape()?, r.size(-1)?);
    ensure!(k <= n, "the full qr of a tall matrix, here {m} x {n}, has no gradient: ask for Basis::Reduced");
    let or_zeros = |index: usize| grads[index].clone().map_or_else(|| saved[index].zeros_like(), Ok);
    let (of_q, of_r) = (or_zeros(0)?, or_zeros(1)?);
    let middle = (r.matmul(&of_r.t()?)? - of_q.t()?.matmul(q))?;
    let square = r.narrow(-1, 0, k)?.t()?;
    let over_r = |x: &Tensor| square.solve_triangular(x, TriangularOptions::new(Triangle::Lower).side(Side::Right));
    if m >= n {
        return over_r(&(q.matmul(&middle.mirrored()?)? + of_q)?);
    }
    let leading = over_r(&q.matmul(&middle.skew()?.within(Triangle::Lower, true)?)?)?;
    Tensor::cat([leading, Tensor::zeros([batch, &[m, n - m]].concat(), q)?], -1)? + q.matmul(&of_r)
}
