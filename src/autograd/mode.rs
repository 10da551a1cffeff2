//! The per-thread scopes that change what is recorded.

use std::cell::Cell;
use std::thread::LocalKey;

use crate::error::Result;
use crate::site::OnExit;

thread_local! {
    static RECORDING: Cell<bool> = const { Cell::new(true) };
    static PRESERVING: Cell<bool> = const { Cell::new(false) };
}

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
    RECORDING.get()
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
    with_flag(&PRESERVING, true, body)
}

pub(super) fn is_preserving() -> bool {
    PRESERVING.get()
}

pub(super) fn recording<T>(on: bool, body: impl FnOnce() -> T) -> T {
    with_flag(&RECORDING, on, body)
}

fn with_flag<T>(flag: &'static LocalKey<Cell<bool>>, value: bool, body: impl FnOnce() -> T) -> T {
    let outer = flag.replace(value);
    let _restore = OnExit(|| flag.set(outer));
    body()
}
