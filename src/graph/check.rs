//! Faults that only the device can find, and the values that depend on their absence.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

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

fn next_serial() -> u64 {
    static MADE: AtomicU64 = AtomicU64::new(0);
    MADE.fetch_add(1, Relaxed)
}

impl Check {
    pub fn new(verdict: Value, error: Error) -> Arc<Check> {
        Arc::new(Check { serial: next_serial(), error, state: Mutex::new(State::Open(verdict)) })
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

/// This many guards of one level are tied into a bundle of the next, so that a value that depends on thousands of open
/// checks still hands on only a few.
const BUNDLE: usize = 16;

#[derive(Clone)]
enum Guard {
    Check(Arc<Check>),
    Bundle(Arc<Bundle>),
}

struct Bundle {
    serial: u64,
    level: usize,
    /// Those at the end are dropped as they are found to have passed.
    members: Mutex<Vec<Guard>>,
}

impl Guard {
    /// Its level, and its place in the order in which guards were made.
    fn rank(&self) -> (usize, u64) {
        match self {
            Guard::Check(check) => (0, check.serial),
            Guard::Bundle(bundle) => (bundle.level, bundle.serial),
        }
    }

    /// One of its checks that has not passed.
    fn obstacle(&self) -> Option<Arc<Check>> {
        match self {
            Guard::Check(check) => (!check.has_passed()).then(|| check.clone()),
            Guard::Bundle(bundle) => {
                let mut members = bundle.members.lock();
                loop {
                    match members.last()?.obstacle() {
                        None => members.pop(),
                        obstacle => return obstacle,
                    };
                }
            }
        }
    }
}

/// The checks that must pass before a value may be read. Those that have passed are not handed on.
#[derive(Clone, Default)]
pub(crate) struct Guards(Option<Arc<[Guard]>>);

impl Guards {
    pub fn of(check: Arc<Check>) -> Guards {
        Guards(Some(Arc::new([Guard::Check(check)])))
    }

    /// Each of them once, oldest first.
    pub fn checks(&self) -> Vec<Arc<Check>> {
        let (mut stack, mut seen, mut checks) = (self.guards().to_vec(), FxHashSet::default(), Vec::new());
        while let Some(guard) = stack.pop() {
            match guard {
                _ if !seen.insert(guard.rank()) => {}
                Guard::Check(check) => checks.push(check),
                Guard::Bundle(bundle) => stack.extend_from_slice(&bundle.members.lock()),
            }
        }
        checks.sort_by_key(|check| check.serial);
        checks
    }

    /// In the order of their ranks.
    fn guards(&self) -> &[Guard] {
        self.0.as_deref().unwrap_or_default()
    }

    #[inline]
    pub fn union(self, other: &Guards) -> Guards {
        if other.0.is_none() { self } else { self.merge(other) }
    }

    fn merge(self, other: &Guards) -> Guards {
        let is_new = |guard: &&Guard| {
            self.guards().binary_search_by_key(&guard.rank(), Guard::rank).is_err() && guard.obstacle().is_some()
        };
        if std::ptr::eq(self.guards(), other.guards()) || !other.guards().iter().any(|guard| is_new(&guard)) {
            return self;
        }
        if self.0.is_none() {
            return other.clone();
        }
        let own = self.guards().iter().filter(|guard| guard.obstacle().is_some());
        let mut all: Vec<_> = own.chain(other.guards().iter().filter(is_new)).cloned().collect();
        all.sort_by_key(Guard::rank);
        // One failure is enough to keep a value unreadable.
        if let Some(failed) = all.iter().filter_map(Guard::obstacle).find(|check| check.has_failed()) {
            return Guards::of(failed);
        }
        let tie = |members: &[Guard]| {
            if members.len() < BUNDLE {
                return members.to_vec();
            }
            let (level, members) = (members[0].rank().0 + 1, Mutex::new(members.to_vec()));
            vec![Guard::Bundle(Arc::new(Bundle { serial: next_serial(), level, members }))]
        };
        all = all.chunk_by(|a, b| a.rank().0 == b.rank().0).flat_map(tie).collect();
        all.sort_by_key(Guard::rank);
        Guards(Some(all.into()))
    }
}
