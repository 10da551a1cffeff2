//! Determinants.

use smallvec::smallvec;

use crate::autograd::is_grad_enabled;
use crate::error::Result;
use crate::graph::Method;
use crate::tensor::{Tensor, op};

impl Tensor {
    /// The determinant of each matrix. A matrix can be as large as 1024 x 1024.
    ///
    /// As in PyTorch, the gradient is zero where the determinant of a matrix larger than 1 x 1 is exactly zero, except
    /// under `create_graph`, where it is the true one.
    #[track_caller]
    pub fn det(&self) -> Result<Tensor> {
        op("det", || {
            let side = self.square_side()?;
            let [result] = self.through_f32(|a| {
                let [factors, orders, det] = a.factor(Method::Lu, None)?;
                det.gradient_for(a, [a, &det, &factors, &orders], move |grad, [a, det, factors, orders]| {
                    let (grad, det) = (per_matrix(grad)?, per_matrix(det)?);
                    if side <= 1 {
                        return grad.expand(a.shape());
                    }
                    if is_grad_enabled() {
                        return grad * cofactors(a, &det);
                    }
                    let inverse = a.inverse_transpose(&[factors.clone(), orders.clone()])?;
                    grad * det.eq(0.0)?.choose(0.0, &det * inverse)
                });
                Ok([det])
            })?;
            Ok(result)
        })
    }

    /// The sign of each matrix's determinant and the logarithm of its magnitude, which doesn't overflow where
    /// [`det`](Tensor::det) does. A singular matrix gives 0 and negative infinity.
    #[track_caller]
    pub fn slogdet(&self) -> Result<(Tensor, Tensor)> {
        op("slogdet", || {
            self.square_side()?;
            let results = self.through_f32(|a| {
                let [factors, orders, _, sign, logarithm] = a.factor(Method::Lu, None)?;
                Tensor::joint_gradient(&[&sign, &logarithm], &[a], &[a, &factors, &orders, &sign], |call| {
                    let ([_, Some(grad)], [a, lu @ .., _]) = (call.grads, call.saved) else { return Ok(smallvec![]) };
                    Ok(smallvec![Some((per_matrix(grad)? * a.inverse_transpose(lu))?)])
                });
                Ok([sign, logarithm])
            })?;
            Ok(results.into())
        })
    }
}

fn per_matrix(numbers: &Tensor) -> Result<Tensor> {
    numbers.unsqueeze(-1)?.unsqueeze(-1)
}

/// The derivative of `det`, in a form that can be differentiated at singular matrices too.
fn cofactors(a: &Tensor, det: &Tensor) -> Result<Tensor> {
    // Each formula gets a harmless matrix in place of those that it doesn't serve, lest it send them NaN.
    let (side, singular) = (a.square_side()?, det.eq(0.0)?);
    let harmless = (Tensor::eye(side, a.device())? * ((Tensor::iota(a.device(), side)? / side as f64)? + 0.5))?;
    let regular = singular.choose(&harmless, a)?;
    let by_inverse = (det * regular.inverse_transpose(&regular.factor::<2>(Method::Lu, None)?))?;
    let (u, s, vh) = singular.choose(a, &harmless)?.svd()?;
    let sign = per_matrix(&(u.detach().det()? * vh.detach().det())?)?;
    singular.choose((u * products_of_the_others(&s))?.matmul(&vh)? * sign, by_inverse)
}

/// For vectors `[.., n]`, rows `[.., 1, n]` of the product of all elements but each one.
fn products_of_the_others(values: &Tensor) -> Result<Tensor> {
    let mut count = values.size(-1)?;
    let mut terms = values.diagonal_mask(count, count)?.choose(1.0, values.unsqueeze(-1))?;
    while count > 1 {
        let half = count / 2;
        let paired = (terms.narrow(-2, 0, half)? * terms.narrow(-2, half, half))?;
        terms = Tensor::cat([paired, terms.narrow(-2, 2 * half, count % 2)?], -2)?;
        count -= half;
    }
    Ok(terms)
}
