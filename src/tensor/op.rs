//! The scope in which every op runs.
//!
//! Each op gets its own copy of `op`, so that holds next to nothing: the library's build time depends on it.

use std::panic::Location;

use crate::autograd::{check_results, start_checking};
use crate::error::Result;
use crate::executor::Hold;
use crate::site::{InOp, enter_op};

/// Runs `body` as the op `name`. The outermost op gives its name and caller to errors and to the tape, and its work
/// runs as one when it returns.
#[track_caller]
pub(crate) fn op<T>(name: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let running = Running::start(name, Location::caller());
    running.finish(body())
}

struct Running {
    hold: Hold,
    is_checked: bool,
    _site: InOp,
}

impl Running {
    #[inline(never)]
    fn start(name: &'static str, location: &'static Location<'static>) -> Running {
        let (_site, hold) = (enter_op(name, location), Hold::start());
        Running { is_checked: hold.is_outermost() && start_checking(), hold, _site }
    }

    #[inline(never)]
    fn finish<T>(self, mut result: Result<T>) -> Result<T> {
        if self.is_checked {
            result = result.and_then(|value| check_results().map(|()| value));
        }
        self.hold.release();
        result
    }
}
