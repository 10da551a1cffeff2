//! The kernels that wait to be tuned, and the time that may be spent on them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::executor::plan::{Choice, Executable, Plan};
use crate::graph::Values;
use crate::platform::Instant;

/// Tuning may take this share of the time since a plan first ran twice, less a quiet start, up to a cap.
const SHARE: f64 = 0.05;
const QUIET_START: Duration = Duration::from_secs(2);
const CAP: Duration = Duration::from_secs(60);
/// No step is started after this long in one slice, and no slice is started for less than the shortest.
const LONGEST_SLICE: Duration = Duration::from_millis(100);
const SHORTEST_SLICE: Duration = Duration::from_millis(10);
/// A kernel keeps being launched if it ran before each of so many surveys, the latest among them.
const SURVEYS: u32 = 3;
const BETWEEN_SURVEYS: Duration = Duration::from_millis(100);

/// A kernel that has run twice.
pub(super) struct Entry {
    pub plan: Weak<Plan>,
    pub launch: usize,
    pub choice: Weak<Choice>,
    /// The sizes of one of its runs.
    pub values: Arc<Values>,
    /// The scalars and offsets of that run.
    pub words: Arc<[u32]>,
    /// A rough cost of one launch.
    cost: u64,
    /// Its runs at the latest survey, and how many of them were new.
    runs: u64,
    recent: u64,
    /// The surveys that found new runs.
    surveys: u32,
}

#[derive(Default)]
pub(super) struct Queue {
    entries: Vec<Entry>,
    started: Option<Instant>,
    surveyed: Option<Instant>,
    pub spent: Duration,
}

impl Entry {
    pub fn new(executable: &Executable, launch: usize, words: Arc<[u32]>) -> Entry {
        let (choice, rule) = (Arc::downgrade(&executable.launches[launch].choice), &executable.launches[launch].rule);
        let cost = rule.work() + 4 * (rule.bytes_read() + rule.bytes_written());
        let (plan, values) = (Arc::downgrade(&executable.plan), executable.values.clone());
        Entry { plan, launch, choice, values, words, cost, runs: 0, recent: 0, surveys: 0 }
    }
}

impl Queue {
    pub fn add(&mut self, entry: Entry, now: Instant) {
        self.started.get_or_insert(now);
        if self.entries.len() == self.entries.capacity() {
            self.entries.retain(|entry| entry.choice.strong_count() > 0);
        }
        self.entries.push(entry);
    }

    pub fn len(&self) -> usize {
        self.entries.iter().filter(|entry| entry.choice.strong_count() > 0).count()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// How long a slice that starts now may go on, if one may start.
    pub fn allowance(&self, now: Instant) -> Option<Duration> {
        let earned = now.duration_since(self.started?).saturating_sub(QUIET_START).mul_f64(SHARE).min(CAP);
        Some(earned.saturating_sub(self.spent).min(LONGEST_SLICE)).filter(|left| *left >= SHORTEST_SLICE)
    }

    /// Notes which kernels have run since the last time, unless that was a moment ago.
    pub fn survey(&mut self, now: Instant) {
        if self.surveyed.is_some_and(|surveyed| now.duration_since(surveyed) < BETWEEN_SURVEYS) {
            return;
        }
        self.surveyed = Some(now);
        self.entries.retain_mut(|entry| {
            let Some(choice) = entry.choice.upgrade() else { return false };
            let runs = choice.runs.load(Relaxed);
            (entry.recent, entry.runs) = (runs - entry.runs, runs);
            entry.surveys += u32::from(entry.recent > 0);
            true
        });
    }

    /// Takes the entry that has cost most of late among those that keep being launched, or with `any`, among all.
    pub fn take(&mut self, any: bool) -> Option<Entry> {
        let is_due = |entry: &Entry| any || (entry.surveys >= SURVEYS && entry.recent > 0);
        let due = self.entries.iter().enumerate().filter(|(_, entry)| is_due(entry));
        let (place, _) = due.max_by_key(|(_, entry)| entry.cost.saturating_mul(entry.recent.max(1)))?;
        Some(self.entries.swap_remove(place))
    }
}
