//! Work on another thread, for which no call should have to wait.

use std::thread::{self, JoinHandle};

use crate::backend::exit;
use crate::platform::CAN_BLOCK;

/// Dropping it waits for the thread, so that none outlives its device. Its work must therefore not hold a `Device`.
pub(super) struct Task<T> {
    thread: Option<JoinHandle<Option<T>>>,
    result: Option<T>,
}

impl<T: Send + 'static> Task<T> {
    /// A browser has no threads, so the work is done at once there. It compiles kernels in the background by itself.
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        if !CAN_BLOCK {
            return Task { thread: None, result: Some(work()) };
        }
        exit::watch();
        let work = || exit::hold_off().map(|_exit| work());
        Task { thread: thread::Builder::new().name("rushlight compiler".into()).spawn(work).ok(), result: None }
    }
}

impl<T> Task<T> {
    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Its result, unless that has been taken, the system had no thread for it, or the process is exiting.
    pub fn wait(&mut self) -> Option<T> {
        self.thread.take().and_then(|thread| thread.join().ok()?).or(self.result.take())
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.wait();
    }
}
