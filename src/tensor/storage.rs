//! A storage: a version counter and the current value. This is the only state that a write changes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::{Shadowed, lock_to_change, replay};
use crate::dtype::DType;
use crate::error::{Result, invalid};
use crate::executor::{Device, Holder, MadeIn};
use crate::graph::Value;
use crate::site::{Name, Site};

pub(crate) struct Storage {
    device: Device,
    dtype: DType,
    len: usize,
    /// Its path in a model, for errors.
    name: OnceLock<Name>,
    made_in: MadeIn,
    /// When it was made, by the clock of `replay`.
    pub(super) birth: u64,
    /// Whether it is a model's parameter or buffer, which a fault must leave as it was.
    is_state: AtomicBool,
    contents: Mutex<Shadowed<Contents>>,
}

struct Contents {
    value: Value,
    version: u64,
    next_write: Option<Arc<OnceLock<Site>>>,
    /// Whether this is a shadow that still holds the real storage's value.
    borrows_value: bool,
}

impl Clone for Contents {
    /// A shadow. What watches the real storage must not hear of its writes.
    fn clone(&self) -> Contents {
        Contents { value: self.value.clone(), version: self.version, next_write: None, borrows_value: true }
    }
}

/// A version of a storage, which learns the site of the write that ends it.
#[derive(Clone)]
pub(crate) struct Watch {
    pub version: u64,
    pub next_write: Arc<OnceLock<Site>>,
}

impl Storage {
    pub fn new(device: &Device, value: Value) -> Arc<Storage> {
        Storage::holding(device, device.away_from_home(value))
    }

    /// If the value has a home, no other storage may hold it.
    pub fn holding(device: &Device, value: Value) -> Arc<Storage> {
        let (dtype, len) = (value.dtype(), value.len());
        let contents =
            Mutex::new(Shadowed::new(Contents { value, version: 0, next_write: None, borrows_value: false }));
        let (device, made_in) = (device.clone(), MadeIn::now());
        let (name, birth, is_state) = (OnceLock::new(), replay::now(), AtomicBool::new(false));
        Arc::new(Storage { device, dtype, len, name, made_in, birth, is_state, contents })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn value(&self) -> Value {
        self.contents.lock().get().value.clone()
    }

    pub fn version(&self) -> u64 {
        self.contents.lock().get().version
    }

    pub fn name(&self) -> Option<String> {
        self.name.get()?.get()
    }

    pub fn offer_name(&self, path: &str) {
        self.name.get_or_init(Name::default).offer(path);
    }

    pub fn mark_as_state(&self) {
        self.is_state.store(true, Relaxed);
    }

    pub fn is_state(&self) -> bool {
        self.is_state.load(Relaxed)
    }

    pub fn watch(self: &Arc<Self>) -> Watch {
        let mut contents = self.lock_to_change();
        Watch { version: contents.version, next_write: contents.next_write.get_or_insert_default().clone() }
    }

    pub fn made_in(&self) -> MadeIn {
        self.made_in
    }

    fn lock_to_change(self: &Arc<Self>) -> MappedMutexGuard<'_, Contents> {
        lock_to_change(self, |storage| &storage.contents, self.made_in)
    }

    /// Replaces the value by what `update` makes of it, as one write by the running op.
    pub fn write(self: &Arc<Self>, update: impl FnOnce(&Value) -> Result<Value>) -> Result<()> {
        let mut contents = self.lock_to_change();
        let new = update(&contents.value)?;
        if contents.borrows_value && !new.is(&contents.value) {
            contents.borrows_value = false;
            self.made_in.other_warm_up().inspect(|warm_up| warm_up.displace(&contents.value));
        }
        contents.value = new;
        contents.count_write();
        Ok(())
    }

    /// Replaces the value without counting a write, and returns the old one.
    pub(super) fn swap(self: &Arc<Self>, value: Value) -> Value {
        std::mem::replace(&mut self.lock_to_change().value, value)
    }

    /// Its value, in the buffer in which it stays from now on.
    pub fn pin(&self) -> Result<Value> {
        let mut contents = self.computed();
        if contents.value.home().is_none() {
            contents.value = self.device.give_home(&contents.value)?;
        }
        Ok(contents.value.clone())
    }

    /// Counts a write that an application has made to its buffer.
    pub fn mark_changed(&self) -> Result<()> {
        self.made_in.check_may("mark a tensor from outside as changed")?;
        let mut contents = self.computed();
        let home = contents.value.home().ok_or_else(|| invalid!("its buffer is not shared: wrap one, or lend it"))?;
        contents.value = self.device.renew(&contents.value, home);
        contents.count_write();
        Ok(())
    }

    /// Its real contents, with a value that has been run. The lock is not held meanwhile.
    fn computed(&self) -> MappedMutexGuard<'_, Contents> {
        let mut contents = self.contents.lock();
        while contents.real_mut().value.outcome().is_none() {
            let value = contents.real_mut().value.clone();
            // A failure stays in the value.
            MutexGuard::unlocked(&mut contents, || drop(self.device.force(&value)));
        }
        MutexGuard::map(contents, Shadowed::real_mut)
    }
}

impl Holder for Storage {
    fn put_back(&self, new: &Value, old: &Value) -> bool {
        let mut contents = MutexGuard::map(self.contents.lock(), Shadowed::real_mut);
        let holds_new = contents.value.is(new);
        if holds_new {
            contents.value = old.clone();
        }
        holds_new
    }
}

impl Contents {
    fn count_write(&mut self) {
        self.version += 1;
        if let Some(next_write) = self.next_write.take() {
            next_write.get_or_init(Site::current);
        }
    }
}
