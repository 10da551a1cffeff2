//! Faults that only the device can find, and the values that depend on their absence.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Value;
use crate::error::{Error, Result};

/// An error that applies if any element of an `i32` value turns out not to be zero.
pub(crate) struct Check {
    /// Its place in the order in which checks were made.
    serial: u64,
    error: Error,
    state: Mutex<State>,
}

enum State {
    Open(Value),
    Passed,
    Failed(Error),
}

impl Check {
    pub fn new(verdict: Value, error: Error) -> Arc<Check> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Arc::new(Check { serial: MADE.fetch_add(1, Relaxed), error, state: Mutex::new(State::Open(verdict)) })
    }

    /// The value to read in order to settle it, `None` if it has passed, or its error.
    pub fn verdict(&self) -> Result<Option<Value>> {
        match &*self.state.lock() {
            State::Open(verdict) => Ok(Some(verdict.clone())),
            State::Passed => Ok(None),
            State::Failed(error) => Err(error.clone()),
        }
    }

    /// `failure` is the verdict's first element that is not zero.
    pub fn settle(&self, failure: Option<usize>) {
        let state = match (failure, self.error.clone()) {
            (None, _) => State::Passed,
            (Some(matrix), Error::Factorization { site, reason, .. }) => {
                State::Failed(Error::Factorization { site, reason, matrix })
            }
            (Some(_), error) => State::Failed(error),
        };
        let verdict = std::mem::replace(&mut *self.state.lock(), state);
        drop(verdict);
    }

    pub fn has_passed(&self) -> bool {
        matches!(*self.state.lock(), State::Passed)
    }

    fn has_failed(&self) -> bool {
        matches!(*self.state.lock(), State::Failed(_))
    }
}

/// The checks that must pass before a value may be read, oldest first. Those that have passed are not handed on.
#[derive(Clone, Default)]
pub(crate) struct Guards(Option<Arc<[Arc<Check>]>>);

impl Guards {
    pub fn of(check: Arc<Check>) -> Guards {
        Guards(Some(Arc::new([check])))
    }

    pub fn checks(&self) -> &[Arc<Check>] {
        self.0.as_deref().unwrap_or_default()
    }

    pub(super) fn union(self, other: &Guards) -> Guards {
        let is_new = |check: &&Arc<Check>| {
            self.checks().binary_search_by_key(&check.serial, |own| own.serial).is_err() && !check.has_passed()
        };
        if std::ptr::eq(self.checks(), other.checks()) || !other.checks().iter().any(|check| is_new(&check)) {
            return self;
        }
        if self.0.is_none() {
            return other.clone();
        }
        let own = self.checks().iter().filter(|check| !check.has_passed());
        let mut all: Vec<_> = own.chain(other.checks().iter().filter(is_new)).cloned().collect();
        all.sort_by_key(|check| check.serial);
        // One failure is enough to keep a value unreadable.
        match all.iter().find(|check| check.has_failed()) {
            Some(failed) => Guards::of(failed.clone()),
            None => Guards(Some(all.into())),
        }
    }
}
