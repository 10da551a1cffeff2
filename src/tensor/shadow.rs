//! State that a warm-up changes only for itself.
//!
//! A warm-up's first change to something from outside gives it a *shadow*: a copy that only the warm-up's thread sees, and
//! only until the warm-up ends. The real state is never touched, so there is nothing to undo after an error or a panic.

use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::executor::{MadeIn, WarmUp};

/// A `T`, and its shadows.
#[derive(Default)]
pub(crate) struct Shadowed<T> {
    real: T,
    shadows: Vec<(Weak<WarmUp>, T)>,
}

impl<T> Shadowed<T> {
    pub const fn new(real: T) -> Self {
        Shadowed { real, shadows: Vec::new() }
    }

    /// What this thread sees.
    #[inline]
    pub fn get(&self) -> &T {
        if self.shadows.is_empty() {
            return &self.real;
        }
        let own = WarmUp::current().and_then(|warm_up| self.position(&warm_up));
        own.map_or(&self.real, |index| &self.shadows[index].1)
    }

    /// What is seen outside warm-ups.
    pub fn real_mut(&mut self) -> &mut T {
        &mut self.real
    }

    fn position(&self, warm_up: &Arc<WarmUp>) -> Option<usize> {
        self.shadows.iter().position(|(owner, _)| owner.as_ptr() == Arc::as_ptr(warm_up))
    }

    /// Removes the shadows of the warm-ups that have ended.
    fn take_stale(&mut self) -> Vec<(Weak<WarmUp>, T)> {
        self.shadows.extract_if(.., |(owner, _)| owner.strong_count() == 0).collect()
    }
}

impl<T: Clone> Shadowed<T> {
    /// What this thread may change. A warm-up can't reach its shadow when it ends, so the next change drops that.
    pub fn get_mut(&mut self) -> &mut T {
        drop(self.take_stale());
        match WarmUp::current() {
            Some(warm_up) => self.shadow(&warm_up),
            None => &mut self.real,
        }
    }

    fn shadow(&mut self, warm_up: &Arc<WarmUp>) -> &mut T {
        match self.position(warm_up) {
            Some(index) => &mut self.shadows[index].1,
            None => &mut self.shadows.push_mut((Arc::downgrade(warm_up), self.real.clone())).1,
        }
    }
}

/// Locks a `part` of a shared `owner`, for this thread to change. A warm-up that the owner was not `made_in` gets a
/// shadow, and drops that when it ends, since it may hold memory on the device.
#[inline]
pub(crate) fn lock_to_change<O: Send + Sync + 'static, T: Clone + 'static>(
    owner: &Arc<O>,
    part: fn(&O) -> &Mutex<Shadowed<T>>,
    made_in: MadeIn,
) -> MappedMutexGuard<'_, T> {
    let state = part(owner).lock();
    let Some(warm_up) = made_in.other_warm_up() else { return MutexGuard::map(state, Shadowed::real_mut) };
    if state.position(&warm_up).is_none() {
        let owner = Arc::downgrade(owner);
        warm_up.afterwards(move || drop(owner.upgrade().map(|owner| part(&owner).lock().take_stale())));
    }
    MutexGuard::map(state, |state| state.shadow(&warm_up))
}

impl<T: Clone> Clone for Shadowed<T> {
    fn clone(&self) -> Self {
        Shadowed::new(self.get().clone())
    }
}

impl<T: fmt::Debug> fmt::Debug for Shadowed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
