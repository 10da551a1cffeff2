//! Writes that a flag on the device can cancel.

use std::sync::Arc;

use super::Tensor;
use crate::error::Result;
use crate::modes::{self, Scope, ScopeKind};

struct ConditionalWrites {
    cancelled: Tensor,
}

impl Scope for ConditionalWrites {
    const KIND: ScopeKind = ScopeKind::ConditionalWrites;
}

/// Runs `body` so that each of its writes keeps the old value if the scalar `cancelled` is true.
pub(crate) fn unless<T>(cancelled: &Tensor, body: impl FnOnce() -> T) -> T {
    modes::within(&Arc::new(ConditionalWrites { cancelled: cancelled.clone() }), body)
}

pub(crate) fn writes_are_conditional() -> bool {
    modes::innermost::<ConditionalWrites>().is_some()
}

/// What to write into `target` for a write of `source`.
pub(super) fn effective(target: &Tensor, source: &Tensor) -> Result<Tensor> {
    match modes::innermost::<ConditionalWrites>() {
        Some(scope) => scope.cancelled.choose(target.detach(), source.detach()),
        None => source.cast(target.dtype()),
    }
}
