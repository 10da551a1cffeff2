//! Lets a function run a second time without repeating its writes to tensors from outside it.
//!
//! The first run notes each such write. In the second, those tensors go through the same values as they did then, with no
//! work and no change of version, and afterwards they are as they were before it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Storage;
use crate::error::Result;
use crate::graph::Value;
use crate::modes::{self, Scope, ScopeKind};
use crate::site::OnExit;

/// One write of a first run.
#[derive(Clone)]
pub(crate) struct Written {
    storage: Arc<Storage>,
    before: Value,
    after: Value,
}

struct Run {
    /// Storages that were born before this are from outside.
    start: u64,
    is_second: bool,
    /// Those that a first run has made, or a second has yet to make.
    writes: Mutex<Vec<Written>>,
    outer: Option<Arc<Run>>,
}

impl Scope for Run {
    const KIND: ScopeKind = ScopeKind::WriteLog;
}

/// It ticks when a run starts.
static CLOCK: AtomicU64 = AtomicU64::new(0);

pub(super) fn now() -> u64 {
    CLOCK.load(Relaxed)
}

/// Runs `body`, and returns its writes to tensors from outside too.
pub(crate) fn record_writes<T>(body: impl FnOnce() -> T) -> (T, Vec<Written>) {
    run(false, Vec::new(), body)
}

/// Runs `body` with the `writes` of its first run in place of its own.
pub(crate) fn replay_writes<T>(writes: Vec<Written>, body: impl FnOnce() -> T) -> T {
    let rewind = |write: &Written| (write.storage.clone(), write.storage.swap(write.before.clone()));
    let mut displaced: Vec<_> = writes.iter().rev().map(rewind).collect();
    let _restore = OnExit(|| displaced.drain(..).rev().for_each(|(storage, value)| drop(storage.swap(value))));
    run(true, writes, body).0
}

fn run<T>(is_second: bool, writes: Vec<Written>, body: impl FnOnce() -> T) -> (T, Vec<Written>) {
    let start = CLOCK.fetch_add(1, Relaxed) + 1;
    let run = Arc::new(Run { start, is_second, writes: Mutex::new(writes), outer: modes::innermost() });
    let result = modes::within(&run, body);
    (result, std::mem::take(&mut run.writes.lock()))
}

/// The runs that this thread is in and that `storage` is from outside of, innermost first.
fn runs_after(storage: &Storage) -> impl Iterator<Item = Arc<Run>> {
    std::iter::successors(modes::innermost::<Run>(), |run| run.outer.clone()).filter(|run| storage.birth < run.start)
}

/// In a second run, gives a storage from outside the value that this write gave it in the first, and returns true.
pub(super) fn takes_place_of_write(storage: &Arc<Storage>) -> bool {
    let Some(second) = runs_after(storage).find(|run| run.is_second) else { return false };
    let mut writes = second.writes.lock();
    if let Some(next) = writes.iter().position(|write| Arc::ptr_eq(&write.storage, storage)) {
        let write = writes.remove(next);
        storage.swap(write.after.clone());
        note(&write);
    }
    true
}

/// Runs `write`, which changes `storage`, and notes it in the first runs that the storage is from outside of.
pub(super) fn noting_write(storage: &Arc<Storage>, write: impl FnOnce() -> Result<()>) -> Result<()> {
    if runs_after(storage).next().is_none() {
        return write();
    }
    let before = storage.value();
    write()?;
    note(&Written { storage: storage.clone(), before, after: storage.value() });
    Ok(())
}

/// Notes a write in the first runs, up to the second run that stands in for it.
fn note(write: &Written) {
    for run in runs_after(&write.storage).take_while(|run| !run.is_second) {
        run.writes.lock().push(write.clone());
    }
}
