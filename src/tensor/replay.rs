//! Lets a function run a second time without repeating its writes to tensors from outside it.
//!
//! The first run notes each such write. In the second, those tensors go through the same values as they did then, with no
//! work and no change of version, and afterwards they are as they were before it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Storage;
use crate::error::Result;
use crate::graph::Value;
use crate::local::{Edit, List};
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
    writes: Vec<Written>,
}

/// It ticks when a run starts.
static CLOCK: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// Innermost last.
    static RUNS: List<Run> = const { List::new() };
}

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
    RUNS.edit(|runs| runs.push(Run { start: CLOCK.fetch_add(1, Relaxed) + 1, is_second, writes }));
    let mut ended = None;
    let close = OnExit(|| ended = RUNS.edit(Vec::pop));
    let result = body();
    drop(close);
    (result, ended.map_or(Vec::new(), |run| run.writes))
}

/// In a second run, gives a storage from outside the value that this write gave it in the first, and returns true.
pub(super) fn takes_place_of_write(storage: &Arc<Storage>) -> bool {
    RUNS.edit(|runs| {
        let Some(place) = runs.iter().rposition(|run| run.is_second && storage.birth < run.start) else { return false };
        let writes = &mut runs[place].writes;
        if let Some(next) = writes.iter().position(|write| Arc::ptr_eq(&write.storage, storage)) {
            let write = writes.remove(next);
            storage.swap(write.after.clone());
            note(&mut runs[place + 1..], &write);
        }
        true
    })
}

/// Runs `write`, which changes `storage`, and notes it in the first runs that the storage is from outside of.
pub(super) fn noting_write(storage: &Arc<Storage>, write: impl FnOnce() -> Result<()>) -> Result<()> {
    if !RUNS.edit(|runs| runs.last().is_some_and(|run| storage.birth < run.start)) {
        return write();
    }
    let before = storage.value();
    write()?;
    RUNS.edit(|runs| note(runs, &Written { storage: storage.clone(), before, after: storage.value() }));
    Ok(())
}

fn note(runs: &mut [Run], write: &Written) {
    for run in runs.iter_mut().filter(|run| !run.is_second && write.storage.birth < run.start) {
        run.writes.push(write.clone());
    }
}
