//! Keeps the faults that couldn't be known at the call, until a caller has been given them.
//!
//! A thread's reads report its faults until one of them has handed an error to its caller. That error stands for all the
//! faults that the read found. What depends on a fault stays unreadable for ever, whoever has heard of it.

use std::sync::Arc;
use std::task::{Context, Waker};
use std::thread::{self, ThreadId};

use super::read::Transfer;
use super::{Device, is_warming_up};
use crate::error::Error;
use crate::graph::Check;

/// With this many checks open, they are read in the background, so that a loop that never reads doesn't pile them up.
const SURVEY_AT: usize = 32;
/// A survey leaves out this many of the youngest. They decide which kernels the present step runs, and that must not
/// depend on timing.
const LEFT_OPEN: usize = 8;

#[derive(Default)]
pub(super) struct Faults {
    /// Oldest first, each with a thread that is to hear of it.
    checks: Vec<(ThreadId, Arc<Check>)>,
    survey: Option<Transfer>,
}

impl Faults {
    /// Drops the checks that have nothing left to tell. Of those that have failed, each thread needs only its first.
    fn prune(&mut self) {
        let mut with_a_failure = Vec::new();
        self.checks.retain(|(thread, check)| match check.finding() {
            _ if check.is_reported() => false,
            // A finding that could not be computed has been reported as a lack of memory.
            Ok(finding) => finding.is_some_and(|finding| !finding.has_failed()),
            Err(_) if with_a_failure.contains(thread) => false,
            Err(_) => {
                with_a_failure.push(*thread);
                true
            }
        });
    }
}

impl Device {
    /// Makes the reads of this thread settle `check`.
    pub(crate) fn watch(&self, check: Arc<Check>) {
        if is_warming_up() {
            return;
        }
        let (mut faults, me) = (self.0.faults.lock(), thread::current().id());
        if !faults.checks.iter().any(|(thread, known)| *thread == me && Arc::ptr_eq(known, &check)) {
            faults.checks.push((me, check));
        }
    }

    /// Makes the reads of this thread return `error`, until a caller has been given it.
    pub(crate) fn report(&self, error: Error) {
        self.watch(Check::failed(error));
        self.0.faults.lock().prune();
    }

    /// Makes this thread hear of `error` too, if another thread has yet to.
    pub(super) fn pass_on(&self, error: &Error) {
        let unheard =
            self.0.faults.lock().checks.iter().map(|(_, check)| check).find(|c| c.failed_with(error)).cloned();
        if let Some(check) = unheard {
            self.watch(check);
        }
    }

    /// The checks that this thread has yet to hear the outcome of, oldest first.
    pub(super) fn unheard_checks(&self) -> Vec<Arc<Check>> {
        let (mut faults, me) = (self.0.faults.lock(), thread::current().id());
        faults.prune();
        faults.checks.iter().filter(|(thread, _)| *thread == me).map(|(_, check)| check.clone()).collect()
    }

    /// Settles open checks without waiting: it collects one background read, or starts the next.
    pub(super) fn survey_checks(&self) {
        let mut faults = self.0.faults.lock();
        if faults.checks.len() < SURVEY_AT {
            return;
        }
        if let Some(survey) = &mut faults.survey {
            if survey.poll(&mut Context::from_waker(Waker::noop())).is_pending() {
                return;
            }
            faults.survey = None;
        }
        faults.prune();
        let older = &faults.checks[..faults.checks.len().saturating_sub(LEFT_OPEN)];
        let computed = |check: &Arc<Check>| matches!(check.finding(), Ok(Some(finding)) if finding.outcome().is_some());
        let open: Vec<_> = older.iter().map(|(_, check)| check.clone()).filter(computed).collect();
        drop(faults);
        if open.len() >= SURVEY_AT / 2 {
            let survey = self.download(&[], open).ok();
            self.0.faults.lock().survey = survey;
        }
    }
}
