//! Handles are numbers in a table, and are never used again. So a wrong or stale one is an error, and not a crash.

use std::any::Any;
use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::boundary::call;
use crate::status::{Failure, Result, RlStatus};

/// An opaque type of the header.
pub(crate) trait Handle {
    type Object: Clone + Send + 'static;
    const KIND: &str;
}

struct Table {
    objects: BTreeMap<usize, Box<dyn Any + Send>>,
    made: usize,
}

static TABLE: Mutex<Table> = Mutex::new(Table { objects: BTreeMap::new(), made: 0 });

pub(crate) fn insert<H: Handle>(object: H::Object) -> *mut H {
    let mut table = TABLE.lock();
    table.made += 1;
    let number = table.made;
    table.objects.insert(number, Box::new(object));
    std::ptr::without_provenance_mut(number)
}

pub(crate) fn get<H: Handle>(handle: *const H) -> Result<H::Object> {
    let problem = match TABLE.lock().objects.get(&handle.addr()).map(|object| object.downcast_ref::<H::Object>()) {
        Some(Some(object)) => return Ok(object.clone()),
        Some(None) => "is a handle of another type",
        None if handle.is_null() => "is null",
        None => "has been freed, or never was a handle",
    };
    Err(Failure::invalid(format!("the {} {problem}", H::KIND)))
}

pub(crate) fn free<H: Handle>(function: &str, handle: *mut H) -> RlStatus {
    call(function, || {
        // This outlives the lock, so the object is dropped without it.
        let _object = (!handle.is_null()).then(|| get(handle)).transpose()?;
        TABLE.lock().objects.remove(&handle.addr());
        Ok(())
    })
}

/// How many handles have been made and not freed.
#[unsafe(no_mangle)]
pub extern "C" fn rl_handle_count() -> usize {
    TABLE.lock().objects.len()
}
