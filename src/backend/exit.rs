//! Keeps the library's own threads out of the driver while the process exits.
//!
//! `exit` runs the destructors of drivers and their layers without stopping other threads, and one that is then waiting for
//! the device or compiling a kernel crashes. So those threads hold the exit off while they work, and start nothing after it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{RwLock, RwLockReadGuard};

/// The exit goes on after this long, since the thread that holds it off may be the one that exits.
const PATIENCE: Duration = Duration::from_secs(5);

static GATE: Gate = Gate::new();

struct Gate {
    is_closed: AtomicBool,
    workers: RwLock<()>,
}

impl Gate {
    const fn new() -> Gate {
        Gate { is_closed: AtomicBool::new(false), workers: RwLock::new(()) }
    }

    fn enter(&self) -> Option<RwLockReadGuard<'_, ()>> {
        self.workers.try_read().filter(|_| !self.is_closed.load(SeqCst))
    }

    #[cfg_attr(not(unix), allow(dead_code))]
    fn close(&self) {
        if !self.is_closed.swap(true, SeqCst) {
            drop(self.workers.try_write_for(PATIENCE));
        }
    }
}

/// Has the exit wait for holders. Call it when a thread starts: the last handler to be registered runs first, and this one
/// must come before those of the drivers that are loaded by then. Windows ends the other threads itself.
pub(crate) fn watch() {
    #[cfg(unix)]
    {
        // SAFETY: this is its signature in C, and any such function may be given to it.
        unsafe extern "C" {
            safe fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
        }
        extern "C" fn close() {
            GATE.close();
        }
        atexit(close);
    }
}

/// Holds the exit off until the result is dropped. `None` if it has begun.
pub(crate) fn hold_off() -> Option<impl Sized> {
    GATE.enter()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exit_waits_for_work_under_way_and_lets_none_start() {
        let (gate, is_working) = (Gate::new(), AtomicBool::new(true));
        let held = gate.enter().unwrap();
        std::thread::scope(|scope| {
            let exit = scope.spawn(|| {
                gate.close();
                is_working.load(SeqCst)
            });
            while gate.enter().is_some() {
                std::thread::yield_now();
            }
            std::thread::sleep(Duration::from_millis(20));
            is_working.store(false, SeqCst);
            drop(held);
            assert!(!exit.join().unwrap());
        });
        assert!(gate.enter().is_none());
    }
}
