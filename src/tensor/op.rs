//! The scope in which every op runs.

use std::panic::Location;
use std::sync::{Arc, Weak};

use super::{Storage, Tensor};
use crate::autograd::{check_results, start_checking};
use crate::error::{Error, Result};
use crate::executor::Hold;
use crate::local::{Edit, List};
use crate::modes::{InOp, enter_op};

thread_local! {
    /// The tensors that the outermost op has made and no buffer could hold, each with the error for one that outlives it.
    static OVERSIZED: List<(Weak<Storage>, Error)> = const { List::new() };
}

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
    fn start(name: &'static str, location: &'static Location<'static>) -> Running {
        let (_site, hold) = (enter_op(name, location), Hold::start());
        if hold.is_outermost() {
            OVERSIZED.edit(Vec::clear);
        }
        Running { is_checked: hold.is_outermost() && start_checking(), hold, _site }
    }

    fn finish<T>(self, mut result: Result<T>) -> Result<T> {
        if self.hold.is_outermost() {
            let mut oversized = OVERSIZED.edit(std::mem::take).into_iter();
            if let Some((_, error)) = oversized.find(|(storage, _)| storage.strong_count() > 0) {
                result = Err(error);
            }
        }
        if self.is_checked {
            result = result.and_then(|value| check_results().map(|()| value));
        }
        self.hold.release();
        result
    }
}

impl Tensor {
    /// Refuses the running op if this tensor, which is too large to be stored, is still there when the op ends.
    #[cold]
    pub(super) fn must_not_last(&self) {
        if let Err(error) = self.device().check_size(self.shape(), self.dtype()) {
            OVERSIZED.edit(|all| {
                all.retain(|(storage, _)| storage.strong_count() > 0);
                all.push((Arc::downgrade(self.storage()), error));
            });
        }
    }
}
