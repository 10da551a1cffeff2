//! Thread-local state that has no destructor.
//!
//! A program's own thread-locals may use tensors as they are dropped, in any order with ours. One of ours that had been
//! destroyed would abort the process then. Ours are empty between scopes, so they leave nothing to free.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::thread::LocalKey;

/// A value that owns nothing while no scope has set it.
pub(crate) struct Local<T>(ManuallyDrop<RefCell<T>>);

impl<T> Local<T> {
    pub const fn new(value: T) -> Self {
        Local(ManuallyDrop::new(RefCell::new(value)))
    }
}

/// A list that gives its memory back whenever it is empty.
pub(crate) struct List<T>(Local<Vec<T>>);

impl<T> List<T> {
    pub const fn new() -> Self {
        List(Local::new(Vec::new()))
    }
}

pub(crate) trait Edit<T> {
    /// Runs `body` on this thread's value. It must not come back to the same thread-local.
    fn edit<R>(&'static self, body: impl FnOnce(&mut T) -> R) -> R;
}

impl<T> Edit<T> for LocalKey<Local<T>> {
    #[inline]
    fn edit<R>(&'static self, body: impl FnOnce(&mut T) -> R) -> R {
        self.with(|local| body(&mut local.0.borrow_mut()))
    }
}

impl<T> Edit<Vec<T>> for LocalKey<List<T>> {
    #[inline]
    fn edit<R>(&'static self, body: impl FnOnce(&mut Vec<T>) -> R) -> R {
        self.with(|list| {
            let mut items = list.0.0.borrow_mut();
            let result = body(&mut items);
            if items.is_empty() && items.capacity() > 0 {
                *items = Vec::new();
            }
            result
        })
    }
}
