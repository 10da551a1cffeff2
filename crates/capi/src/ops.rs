//! Ops and gradients. Names, broadcasting and negative dimensions are PyTorch's.

use std::mem::MaybeUninit;

use rushlight::Tensor;

use crate::boundary::{call, choose, give, make, sizes};
use crate::handles::{get, insert};
use crate::status::RlStatus;
use crate::tensor::{RlDType, RlTensor, dtype_of};

type Result = rushlight::Result<Tensor>;

/// A function of each element, which is also a layer.
pub type RlUnary = u32;
/// `max(x, 0)`.
pub const RL_RELU: RlUnary = 0;
/// The exact GELU.
pub const RL_GELU: RlUnary = 1;
/// `x * sigmoid(x)`.
pub const RL_SILU: RlUnary = 2;
/// `1 / (1 + exp(-x))`.
pub const RL_SIGMOID: RlUnary = 3;
/// The hyperbolic tangent.
pub const RL_TANH: RlUnary = 4;
/// `exp(x)`.
pub const RL_EXP: RlUnary = 5;
/// The natural logarithm.
pub const RL_LOG: RlUnary = 6;
/// The square root.
pub const RL_SQRT: RlUnary = 7;
/// The magnitude.
pub const RL_ABS: RlUnary = 8;

pub(crate) fn unary(op: RlUnary) -> crate::status::Result<fn(&Tensor) -> Result> {
    use Tensor as T;
    choose("RlUnary", &[T::relu, T::gelu, T::silu, T::sigmoid, T::tanh, T::exp, T::log, T::sqrt, T::abs], op)
}

/// An op on two tensors.
pub type RlBinary = u32;
/// `a + b`.
pub const RL_ADD: RlBinary = 0;
/// `a - b`.
pub const RL_SUB: RlBinary = 1;
/// `a * b`.
pub const RL_MUL: RlBinary = 2;
/// `a / b`.
pub const RL_DIV: RlBinary = 3;
/// The matrix product.
pub const RL_MATMUL: RlBinary = 4;
/// The mean squared difference.
pub const RL_MSE_LOSS: RlBinary = 5;
/// The mean cross-entropy of the logits `a` and the `RL_I32` classes `b`.
pub const RL_CROSS_ENTROPY: RlBinary = 6;
/// The mean binary cross-entropy of the logits `a` and the probabilities `b`.
pub const RL_BINARY_CROSS_ENTROPY_WITH_LOGITS: RlBinary = 7;

/// An op along one dimension.
pub type RlAlong = u32;
/// The sum, without that dimension. That of integers is `RL_I64`.
pub const RL_SUM: RlAlong = 0;
/// The mean, without that dimension.
pub const RL_MEAN: RlAlong = 1;
/// The place of the maximum, as `RL_I32`, without that dimension.
pub const RL_ARGMAX: RlAlong = 2;
/// Probabilities from logits.
pub const RL_SOFTMAX: RlAlong = 3;
/// Their logarithms.
pub const RL_LOG_SOFTMAX: RlAlong = 4;

/// A function of each element.
#[unsafe(no_mangle)]
pub extern "C" fn rl_unary(op: RlUnary, x: *const RlTensor, out: Option<&mut MaybeUninit<*mut RlTensor>>) -> RlStatus {
    make("rl_unary", out, || Ok(unary(op)?(&get(x)?)?))
}

/// An op on two tensors. For a number, pass a tensor without dimensions.
#[unsafe(no_mangle)]
pub extern "C" fn rl_binary(
    op: RlBinary,
    a: *const RlTensor,
    b: *const RlTensor,
    out: Option<&mut MaybeUninit<*mut RlTensor>>,
) -> RlStatus {
    let ops: [fn(&Tensor, &Tensor) -> Result; 8] = [
        |a, b| a + b,
        |a, b| a - b,
        |a, b| a * b,
        |a, b| a / b,
        Tensor::matmul,
        Tensor::mse_loss,
        Tensor::cross_entropy,
        Tensor::binary_cross_entropy_with_logits,
    ];
    make("rl_binary", out, || Ok(choose("RlBinary", &ops, op)?(&get(a)?, &get(b)?)?))
}

/// An op along the dimension `dim`.
#[unsafe(no_mangle)]
pub extern "C" fn rl_along(
    op: RlAlong,
    x: *const RlTensor,
    dim: isize,
    out: Option<&mut MaybeUninit<*mut RlTensor>>,
) -> RlStatus {
    let ops: [fn(&Tensor, isize) -> Result; 5] =
        [Tensor::sum, Tensor::mean, Tensor::argmax, Tensor::softmax, Tensor::log_softmax];
    make("rl_along", out, || Ok(choose("RlAlong", &ops, op)?(&get(x)?, dim)?))
}

/// The elements as another dtype.
#[unsafe(no_mangle)]
pub extern "C" fn rl_to_dtype(
    x: *const RlTensor,
    dtype: RlDType,
    out: Option<&mut MaybeUninit<*mut RlTensor>>,
) -> RlStatus {
    make("rl_to_dtype", out, || Ok(get(x)?.to_dtype(dtype_of(dtype)?)?))
}

/// The same elements under another shape, in which one size may be -1. It is a view where it can be.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rl_reshape(
    x: *const RlTensor,
    shape: *const isize,
    ndim: usize,
    out: Option<&mut MaybeUninit<*mut RlTensor>>,
) -> RlStatus {
    // SAFETY: the caller's promise.
    let shape = unsafe { sizes(shape, ndim) };
    make("rl_reshape", out, || Ok(get(x)?.reshape(shape?)?))
}

/// A view with two dimensions swapped.
#[unsafe(no_mangle)]
pub extern "C" fn rl_transpose(
    x: *const RlTensor,
    a: isize,
    b: isize,
    out: Option<&mut MaybeUninit<*mut RlTensor>>,
) -> RlStatus {
    make("rl_transpose", out, || Ok(get(x)?.transpose(a, b)?))
}

/// A view of `length` items along `dim`, from `start` on.
#[unsafe(no_mangle)]
pub extern "C" fn rl_narrow(
    x: *const RlTensor,
    dim: isize,
    start: isize,
    length: usize,
    out: Option<&mut MaybeUninit<*mut RlTensor>>,
) -> RlStatus {
    make("rl_narrow", out, || Ok(get(x)?.narrow(dim, start, length)?))
}

/// Writes `source` into `target`, which may be a view.
#[unsafe(no_mangle)]
pub extern "C" fn rl_copy_into(target: *const RlTensor, source: *const RlTensor) -> RlStatus {
    call("rl_copy_into", || Ok(get(target)?.copy_(get(source)?).map(drop)?))
}

/// Sets whether a tensor that no recorded op has made needs a gradient.
#[unsafe(no_mangle)]
pub extern "C" fn rl_set_requires_grad(x: *const RlTensor, requires_grad: bool) -> RlStatus {
    call("rl_set_requires_grad", || Ok(get(x)?.requires_grad_(requires_grad).map(drop)?))
}

/// Adds the gradient of `loss`, which has one element, to each tensor that needs one.
#[unsafe(no_mangle)]
pub extern "C" fn rl_backward(loss: *const RlTensor) -> RlStatus {
    call("rl_backward", || Ok(get(loss)?.backward()?))
}

/// A tensor's gradient, or null if it has none.
#[unsafe(no_mangle)]
pub extern "C" fn rl_grad(x: *const RlTensor, out: Option<&mut MaybeUninit<*mut RlTensor>>) -> RlStatus {
    give("rl_grad", out, || Ok(get(x)?.grad().map_or(std::ptr::null_mut(), insert)))
}
