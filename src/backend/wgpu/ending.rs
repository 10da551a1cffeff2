//! Keeps calls to wgpu off a thread that is ending.
//!
//! A debug build of wgpu has a thread-local that it can't do without. A program's own thread-local may be dropped after
//! that one, and save a model or let go of a device then. Such calls run on a thread of their own.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::Deref;

use crate::platform::CAN_BLOCK;

/// Whether the thread has used wgpu. It has a destructor, so that it goes when wgpu's thread-local does.
struct Witness(Cell<bool>);

impl Drop for Witness {
    fn drop(&mut self) {}
}

thread_local! {
    static WITNESS: Witness = const { Witness(Cell::new(false)) };
}

/// True the first time on each thread. wgpu must then be made to set up its thread-local, so that the two are neighbours.
pub(super) fn is_first_use() -> bool {
    WITNESS.try_with(|witness| !witness.0.replace(true)).unwrap_or(false)
}

/// Runs `calls` here, or on another thread if this one is ending.
pub(super) fn sheltered<T: Send>(calls: impl FnOnce() -> T + Send) -> T {
    if !CAN_BLOCK || WITNESS.try_with(|_| ()).is_ok() {
        return calls();
    }
    std::thread::scope(|scope| scope.spawn(calls).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// What holds buffers or a queue, and so is dropped under shelter.
pub(super) struct Sheltered<T: Send>(ManuallyDrop<T>);

impl<T: Send> From<T> for Sheltered<T> {
    fn from(held: T) -> Self {
        Sheltered(ManuallyDrop::new(held))
    }
}

impl<T: Send> Deref for Sheltered<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Send> Drop for Sheltered<T> {
    fn drop(&mut self) {
        // SAFETY: this is the only place that drops it, and nothing uses it afterwards.
        sheltered(|| unsafe { ManuallyDrop::drop(&mut self.0) });
    }
}
