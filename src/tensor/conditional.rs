//! Writes that a flag on the device can cancel.

use super::Tensor;
use crate::error::Result;
use crate::local::{Edit, Local};
use crate::site::OnExit;

thread_local! {
    static CANCELLED: Local<Option<Tensor>> = const { Local::new(None) };
}

/// Runs `body` so that each of its writes keeps the old value if the scalar `cancelled` is true.
pub(crate) fn unless<T>(cancelled: &Tensor, body: impl FnOnce() -> T) -> T {
    let mut outer = CANCELLED.edit(|own| own.replace(cancelled.clone()));
    let _restore = OnExit(|| CANCELLED.edit(|own| *own = outer.take()));
    body()
}

pub(crate) fn writes_are_conditional() -> bool {
    CANCELLED.edit(|own| own.is_some())
}

/// What to write into `target` for a write of `source`.
pub(super) fn effective(target: &Tensor, source: &Tensor) -> Result<Tensor> {
    match CANCELLED.edit(|own| own.clone()) {
        Some(cancelled) => cancelled.choose(target.detach(), source.detach()),
        None => source.cast(target.dtype()),
    }
}
