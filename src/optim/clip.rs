//! Gradient clipping, on the device.

use crate::autograd::no_grad;
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::tensor::args::Tensors;
use crate::tensor::{Tensor, op};

/// Scales the gradients of `parameters` in place so that their joint Euclidean norm is at most `max_norm`. Returns the
/// norm that they had, as a tensor: nothing is read back.
#[track_caller]
pub fn clip_grad_norm_(parameters: impl Tensors, max_norm: f64) -> Result<Tensor> {
    let parameters = parameters.tensors()?;
    op("clip_grad_norm_", || {
        ensure!(max_norm >= 0.0, "max_norm can't be {max_norm}");
        let first = parameters.first().ok_or_else(|| invalid!("there are no parameters"))?;
        let grads: Vec<Tensor> = parameters.iter().filter_map(Tensor::grad).collect();
        no_grad(|| {
            let add_squares = |total: Tensor, grad: &Tensor| total + grad.to_dtype(DType::F32)?.square()?.sum(..);
            let norm = grads.iter().try_fold(Tensor::zeros([], first.device())?, add_squares)?.sqrt()?;
            let factor = (max_norm / (&norm + 1e-6)?)?.clamp_max(1.0)?;
            grads.iter().try_for_each(|grad| grad.mul_(&factor).map(drop))?;
            Ok(norm)
        })
    })
}

/// Clamps each element of the gradients of `parameters`, in place, to `-limit..=limit`.
#[track_caller]
pub fn clip_grad_value_(parameters: impl Tensors, limit: f64) -> Result<()> {
    let parameters = parameters.tensors()?;
    op("clip_grad_value_", || {
        ensure!(limit >= 0.0, "the limit can't be {limit}");
        let mut grads = parameters.iter().filter_map(Tensor::grad);
        no_grad(|| grads.try_for_each(|grad| grad.clamp_(-limit, limit).map(drop)))
    })
}
