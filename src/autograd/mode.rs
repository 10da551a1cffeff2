//! The per-thread scopes that change what is recorded.

use std::panic::Location;

use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::modes;
use crate::site::in_op;
use crate::tensor::Tensor;

/// Runs `body` without recording gradients. Its results need none, and it may change parameters in place.
pub fn no_grad<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    recording(false, body)
}

/// Runs `body` with gradients recorded, even inside [`no_grad`].
pub fn enable_grad<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    recording(true, body)
}

/// Whether this thread is recording gradients.
pub fn is_grad_enabled() -> bool {
    modes::get(|modes| modes.settings.records_gradients)
}

/// Runs `body` so that what its ops save for backward keeps its value when the tensor is later changed in place.
///
/// Backward then never fails with a version error for those ops. Only a tensor that really is overwritten is copied.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let x = Tensor::zeros([2], &device)?.requires_grad_(true)?;
/// let y = preserve_saved(|| x.exp())?;
/// y.mul_(3.0)?.sum(..)?.backward()?;
/// assert_eq!(x.grad().unwrap().to_vec::<f32>()?, [3.0, 3.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn preserve_saved<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let _outer = modes::set(|modes| &mut modes.settings.preserves_saved, true);
    body()
}

/// Runs `body` in mixed precision: products, convolutions and attention in `dtype`, and ops that need range or
/// accuracy (softmax, norms, losses, sums, exponentials and logarithms) in `f32`. Parameters keep their own dtype.
///
/// `DType::F32` turns it off for an inner scope. With `f16`, scale the loss with a [`GradScaler`](crate::optim::GradScaler).
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let x = Tensor::rand([4, 4], &device)?;
/// assert_eq!(autocast(DType::BF16, || x.matmul(&x))?.dtype(), DType::BF16);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn autocast<T>(dtype: DType, body: impl FnOnce() -> Result<T>) -> Result<T> {
    in_op("autocast", Location::caller(), || {
        ensure!(dtype.is_float(), "the dtype must be f16, bf16 or f32, not {dtype}");
        Ok(())
    })?;
    let _outer = modes::set(|modes| &mut modes.settings.autocast, Some(dtype));
    body()
}

fn autocast_dtype() -> Option<DType> {
    modes::get(|modes| modes.settings.autocast)
}

/// Runs `body` with every op in its operands' own dtype.
pub(crate) fn without_autocast<T>(body: impl FnOnce() -> T) -> T {
    let _outer = modes::set(|modes| &mut modes.settings.autocast, None);
    body()
}

impl Tensor {
    /// This operand of a product, in the dtype that `autocast` asks for.
    pub(crate) fn lowered(&self) -> Result<Tensor> {
        self.to_dtype(autocast_dtype().filter(|_| self.dtype().is_float()).unwrap_or(self.dtype()))
    }

    /// This operand of an op that needs range or accuracy: `f32` under `autocast`.
    pub(crate) fn widened(&self) -> Result<Tensor> {
        self.to_dtype(self.widened_dtype())
    }

    pub(crate) fn widened_dtype(&self) -> DType {
        if autocast_dtype().is_some() && self.dtype().is_float() { DType::F32 } else { self.dtype() }
    }
}

pub(super) fn is_preserving() -> bool {
    modes::get(|modes| modes.settings.preserves_saved)
}

pub(super) fn recording<T>(on: bool, body: impl FnOnce() -> T) -> T {
    let _outer = modes::set(|modes| &mut modes.settings.records_gradients, on);
    body()
}
