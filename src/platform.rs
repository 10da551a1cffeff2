//! What differs in a browser.

#[cfg(not(target_family = "wasm"))]
pub(crate) use std::time::Instant;

#[cfg(target_family = "wasm")]
pub(crate) use web_time::Instant;

use crate::error::{Result, ensure};

/// A browser finishes nothing until the thread returns to its event loop, and starts no other threads.
pub(crate) const CAN_BLOCK: bool = !cfg!(target_family = "wasm");

/// Refuses a call that would wait for ever.
pub(crate) fn check_can_block() -> Result<()> {
    ensure!(CAN_BLOCK, "it would wait for the device, which a browser doesn't allow: await an _async call instead");
    Ok(())
}
