//! Faults that only the device can find, and the values that depend on their absence.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Value;
use crate::error::{Error, Result};

/// An error that applies if any element of an `i32` value turns out not to be zero.
pub(crate) struct Check {
    page: Arc<Page>,
    /// Its bit in the page's masks.
    bit: u64,
    error: Error,
    state: Mutex<Resolution>,
    /// Whether a caller has been given its failure.
    is_reported: AtomicBool,
}

enum Resolution {
    Open(Value),
    Passed,
    Failed(Error),
}

/// 64 checks that were made in a row. A set of checks is a mask for each page, so a union costs little however many are
/// open, and gives the same set whichever way it was reached.
#[derive(Default)]
struct Page {
    number: u64,
    passed: AtomicU64,
    failed: AtomicU64,
}

fn next_place() -> (Arc<Page>, u64) {
    static LAST: Mutex<Option<(Arc<Page>, u64)>> = Mutex::new(None);
    let mut last = LAST.lock();
    let next = match last.take() {
        Some((page, bit)) if bit << 1 != 0 => (page, bit << 1),
        full => (Arc::new(Page { number: full.map_or(0, |(page, _)| page.number + 1), ..Page::default() }), 1),
    };
    last.insert(next).clone()
}

impl Check {
    pub fn new(finding: Value, error: Error) -> Arc<Check> {
        Check::in_state(Resolution::Open(finding), error)
    }

    /// A fault that the host has found.
    pub fn failed(error: Error) -> Arc<Check> {
        let check = Check::in_state(Resolution::Failed(error.clone()), error);
        check.page.failed.fetch_or(check.bit, Relaxed);
        check
    }

    fn in_state(state: Resolution, error: Error) -> Arc<Check> {
        let (page, bit) = next_place();
        Arc::new(Check { page, bit, error, state: Mutex::new(state), is_reported: AtomicBool::new(false) })
    }

    pub fn is_reported(&self) -> bool {
        self.is_reported.load(Relaxed)
    }

    pub fn mark_reported(&self) {
        self.is_reported.store(true, Relaxed);
    }

    /// Whether it has failed, with an error that reads like `error`.
    pub fn failed_with(&self, error: &Error) -> bool {
        self.finding().is_err_and(|own| own.to_string() == error.to_string())
    }

    /// The value to read in order to settle it, `None` if it has passed, or its error.
    pub fn finding(&self) -> Result<Option<Value>> {
        match &*self.state.lock() {
            Resolution::Open(finding) => Ok(Some(finding.clone())),
            Resolution::Passed => Ok(None),
            Resolution::Failed(error) => Err(error.clone()),
        }
    }

    /// `failure` is the finding's first element that is not zero.
    pub fn settle(&self, failure: Option<usize>) {
        let state = match (failure, self.error.clone()) {
            (None, _) => Resolution::Passed,
            (Some(matrix), Error::Factorization { site, reason, .. }) => {
                Resolution::Failed(Error::Factorization { site, reason, matrix })
            }
            (Some(_), error) => Resolution::Failed(error),
        };
        let finding = std::mem::replace(&mut *self.state.lock(), state);
        if failure.is_none() { &self.page.passed } else { &self.page.failed }.fetch_or(self.bit, Relaxed);
        drop(finding);
    }
}

/// Some checks of one page.
struct PageSet {
    page: Arc<Page>,
    mask: u64,
    /// Oldest first.
    checks: Vec<Arc<Check>>,
}

impl PageSet {
    fn not_passed(&self) -> u64 {
        self.mask & !self.page.passed.load(Relaxed)
    }

    fn failure(&self) -> Option<&Arc<Check>> {
        let failed = self.mask & self.page.failed.load(Relaxed);
        (failed != 0).then(|| self.checks.iter().find(|check| check.bit & failed != 0))?
    }

    fn covers(&self, other: &PageSet) -> bool {
        other.not_passed() & !self.mask == 0
    }

    fn union(a: &Arc<PageSet>, b: &Arc<PageSet>) -> Arc<PageSet> {
        if let Some((whole, _)) = [(a, b), (b, a)].into_iter().find(|(whole, other)| whole.covers(other)) {
            return whole.clone();
        }
        let (own, mask) = (a.not_passed(), b.not_passed() & !a.mask);
        let kept = a.checks.iter().filter(|check| check.bit & own != 0);
        let mut checks: Vec<_> = kept.chain(b.checks.iter().filter(|check| check.bit & mask != 0)).cloned().collect();
        checks.sort_by_key(|check| check.bit);
        Arc::new(PageSet { page: a.page.clone(), mask: own | mask, checks })
    }
}

/// The checks that must pass before a value may be read. Those that have passed are not handed on.
#[derive(Clone, Default)]
pub(crate) struct CheckSet(Option<Arc<[Arc<PageSet>]>>);

impl CheckSet {
    pub fn of(check: Arc<Check>) -> CheckSet {
        CheckSet(Some(Arc::new([Arc::new(PageSet { page: check.page.clone(), mask: check.bit, checks: vec![check] })])))
    }

    /// Each of them once, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Check>> {
        self.parts().iter().flat_map(|part| &part.checks)
    }

    /// In the order of their pages.
    fn parts(&self) -> &[Arc<PageSet>] {
        self.0.as_deref().unwrap_or_default()
    }

    #[inline]
    pub fn union(self, other: &CheckSet) -> CheckSet {
        if other.0.is_none() { self } else { self.merge(other) }
    }

    /// Whether each check of `other` is one of these, or has passed.
    pub fn covers(&self, other: &CheckSet) -> bool {
        let own = self.parts();
        let has = |part: &Arc<PageSet>| {
            let place = own.binary_search_by_key(&part.page.number, |own| own.page.number);
            place.map_or_else(|_| part.not_passed() == 0, |place| own[place].covers(part))
        };
        std::ptr::eq(own, other.parts()) || other.parts().iter().all(has)
    }

    fn merge(self, other: &CheckSet) -> CheckSet {
        if self.covers(other) {
            return self;
        }
        if other.covers(&self) {
            return other.clone();
        }
        let mut all: Vec<_> = self.parts().iter().chain(other.parts()).filter(|part| part.not_passed() != 0).collect();
        all.sort_by_key(|part| part.page.number);
        // One failure is enough to keep a value unreadable.
        if let Some(failed) = all.iter().find_map(|part| part.failure()) {
            return CheckSet::of(failed.clone());
        }
        let pages = all.chunk_by(|a, b| a.page.number == b.page.number);
        CheckSet(Some(pages.map(|parts| PageSet::union(parts[0], parts[parts.len() - 1])).collect()))
    }
}
