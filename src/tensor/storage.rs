//! A storage: a version counter and the current value. This is the only state that a write changes.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::dtype::DType;
use crate::error::Result;
use crate::executor::Device;
use crate::graph::Value;
use crate::site::{Name, Site};

pub(crate) struct Storage {
    device: Device,
    dtype: DType,
    len: usize,
    /// Its path in a model, for errors.
    name: OnceLock<Name>,
    state: Mutex<State>,
}

struct State {
    value: Value,
    version: u64,
    next_write: Option<Arc<OnceLock<Site>>>,
}

/// A version of a storage, which learns the site of the write that ends it.
#[derive(Clone)]
pub(crate) struct Watch {
    pub version: u64,
    pub next_write: Arc<OnceLock<Site>>,
}

impl Storage {
    pub fn new(device: &Device, value: Value) -> Arc<Storage> {
        let (dtype, len) = (value.dtype(), value.len());
        let state = Mutex::new(State { value, version: 0, next_write: None });
        Arc::new(Storage { device: device.clone(), dtype, len, name: OnceLock::new(), state })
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
        self.state.lock().value.clone()
    }

    pub fn version(&self) -> u64 {
        self.state.lock().version
    }

    pub fn name(&self) -> Option<String> {
        self.name.get()?.get()
    }

    pub fn offer_name(&self, path: &str) {
        self.name.get_or_init(Name::default).offer(path);
    }

    pub fn watch(&self) -> Watch {
        let mut state = self.state.lock();
        Watch { version: state.version, next_write: state.next_write.get_or_insert_default().clone() }
    }

    /// Replaces the value by what `update` makes of it, as one write by the running op.
    pub fn write(&self, update: impl FnOnce(&Value) -> Result<Value>) -> Result<()> {
        let mut state = self.state.lock();
        state.value = update(&state.value)?;
        state.version += 1;
        if let Some(next_write) = state.next_write.take() {
            next_write.get_or_init(Site::current);
        }
        Ok(())
    }
}
