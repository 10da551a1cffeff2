//! Writes that a flag on the device can cancel.

use std::cell::RefCell;

use super::Tensor;
use crate::error::Result;
use crate::site::OnExit;

thread_local! {
    static CANCELLED: RefCell<Option<Tensor>> = const { RefCell::new(None) };
}

/// Runs `body` so that each of its writes keeps the old value if the scalar `cancelled` is true.
pub(crate) fn unless<T>(cancelled: &Tensor, body: impl FnOnce() -> T) -> T {
    let mut outer = CANCELLED.replace(Some(cancelled.clone()));
    let _restore = OnExit(|| CANCELLED.set(outer.take()));
    body()
}

pub(crate) fn writes_are_conditional() -> bool {
    CANCELLED.with_borrow(Option::is_some)
}

/// What to write into `target` for a write of `source`.
pub(super) fn effective(target: &Tensor, source: &Tensor) -> Result<Tensor> {
    match CANCELLED.with_borrow(Option::clone) {
        Some(cancelled) => cancelled.choose(target.detach(), source.detach()),
        None => source.cast(target.dtype()),
    }
}
