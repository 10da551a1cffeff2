//! Remembers a thread's pending writes to a model's state, to undo those that turn out not to fit in memory.
//!
//! The old value of each stays alive until its plan is sure of its buffers. Only that plan may then overwrite it, so a
//! healthy step still works in place.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::{Device, is_warming_up, warm};
use crate::error::Error;
use crate::graph::{Capture, Value, WeakValue};
use crate::local::{Edit, List};

/// What a write has changed the value of.
pub(crate) trait Holder: Send + Sync {
    /// Takes `old` back if it still holds `new`, and tells whether it did.
    fn put_back(&self, new: &Value, old: &Value) -> bool;
}

/// Shared by writes that are undone together. The journal holds it for as long as they still may be.
#[derive(Default)]
pub(crate) struct WriteSet {
    is_undone: AtomicBool,
}

impl WriteSet {
    pub fn is_undone(&self) -> bool {
        self.is_undone.load(Relaxed)
    }
}

struct Entry {
    device: usize,
    holder: Weak<dyn Holder>,
    old: Value,
    new: WeakValue,
    set: Option<Arc<WriteSet>>,
}

thread_local! {
    /// Oldest first.
    static JOURNAL: List<Entry> = const { List::new() };
}

impl Device {
    /// Notes that `holder` has gone from `old` to `new`.
    pub(crate) fn journal(&self, holder: Weak<dyn Holder>, old: &Value, new: &Value, set: Option<&Arc<WriteSet>>) {
        // A lone write of a value that is there can't fail, and its old value need not take up memory any longer.
        let is_safe = set.is_none() && matches!(new.outcome(), Some(Ok(_)));
        if !is_safe && !is_warming_up() {
            let entry =
                Entry { device: self.identity(), holder, old: old.clone(), new: new.downgrade(), set: set.cloned() };
            JOURNAL.edit(|entries| entries.push(entry));
            // So that the journal is looked at even if `new` has failed already.
            self.enlist(new);
        }
    }

    /// Captures the pending values among `roots`, as if the journal held nothing.
    pub(super) fn gather(&self, capture: &mut Capture, roots: &[WeakValue]) {
        let displaced = warm::displaced_values();
        JOURNAL.edit(|entries| {
            let waived = entries.iter().map(|entry| &entry.old).chain(&displaced).chain(&displaced);
            capture.gather(roots.iter().filter_map(WeakValue::upgrade), waived);
        });
    }

    pub(super) fn has_journal(&self) -> bool {
        JOURNAL.edit(|entries| !entries.is_empty())
    }

    /// Undoes each write whose value has failed, and the others of its set.
    pub(super) fn undo_failed_writes(&self) {
        while let Some((entries, error)) = self.take_failed_writes() {
            self.undo_all(&entries, &error);
            match &entries[0].set {
                Some(set) => {
                    set.is_undone.store(true, Relaxed);
                    self.pass_on(&error);
                }
                None => self.report(error),
            }
        }
    }

    /// Undoes the writes of a set that `error` has cut short.
    pub(crate) fn abort(&self, set: &Arc<WriteSet>, error: &Error) {
        set.is_undone.store(true, Relaxed);
        self.undo_all(&JOURNAL.edit(|entries| take_set(entries, set)), error);
    }

    fn undo_all(&self, entries: &[Entry], error: &Error) {
        // The last write to a holder goes first, so that it ends with the value from before all of them.
        for entry in entries.iter().rev() {
            if let Some(new) = entry.new.upgrade() {
                self.undo(entry, &new, error);
            }
        }
    }

    /// The oldest write that has failed, with its set.
    fn take_failed_writes(&self) -> Option<(Vec<Entry>, Error)> {
        let take = |entries: &mut Vec<Entry>| {
            let failure = |entry: &Entry| entry.new.upgrade()?.outcome()?.err();
            let mut own = entries.iter().enumerate().filter(|(_, entry)| entry.device == self.identity());
            let (place, error) = own.find_map(|(place, entry)| Some((place, failure(entry)?)))?;
            let Some(set) = entries[place].set.clone() else { return Some((vec![entries.remove(place)], error)) };
            Some((take_set(entries, &set), error))
        };
        JOURNAL.edit(take)
    }

    fn undo(&self, entry: &Entry, new: &Value, error: &Error) {
        // What was computed from a write that is undone must fail too, a later step's writes above all.
        let lock = self.0.graph.lock();
        let recipe = new.abandon(error);
        drop((lock, recipe));
        if entry.holder.upgrade().is_some_and(|holder| holder.put_back(new, &entry.old)) {
            return;
        }
        // A later write has followed it, which goes back further if it is undone in turn.
        let follows = |later: &&mut Entry| later.old.is(new) && Weak::ptr_eq(&later.holder, &entry.holder);
        JOURNAL.edit(|entries| entries.iter_mut().filter(follows).for_each(|later| later.old = entry.old.clone()));
    }

    /// Lets go of the old values, once this thread's pending work has run.
    pub(super) fn close_journal(&self) {
        JOURNAL.edit(|entries| entries.retain(|entry| entry.device != self.identity()));
    }
}

fn take_set(entries: &mut Vec<Entry>, set: &Arc<WriteSet>) -> Vec<Entry> {
    entries.extract_if(.., |entry| entry.set.as_ref().is_some_and(|own| Arc::ptr_eq(own, set))).collect()
}
