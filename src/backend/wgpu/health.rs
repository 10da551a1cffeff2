//! Turns wgpu's errors into ours, without touching the device's own handlers: they may be an application's.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use super::ending::{is_first_use, sheltered};
use crate::error::{Error, Result};

/// A device, and why it can no longer be trusted, once it can't.
#[derive(Clone)]
pub(super) struct Health {
    device: wgpu::Device,
    loss: Arc<OnceLock<String>>,
}

impl Health {
    pub fn new(device: &wgpu::Device) -> Health {
        Health { device: device.clone(), loss: Arc::default() }
    }

    /// Takes over the handlers of a device that nobody else uses.
    pub fn own_handlers(&self) {
        let (on_error, on_loss) = (self.loss.clone(), self.loss.clone());
        self.device.on_uncaptured_error(Arc::new(move |error| drop(on_error.set(error.to_string()))));
        self.device.set_device_lost_callback(move |reason, message| {
            drop(on_loss.set(if message.is_empty() { format!("{reason:?}") } else { message }));
        });
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        self.loss.get().map_or(Ok(()), |reason| Err(Error::DeviceLost { reason: reason.clone() }))
    }

    pub fn lose(&self, reason: impl ToString) -> Error {
        let is_known = self.loss.get().is_some();
        let reason = if is_known || self.answers() { reason.to_string() } else { "it was destroyed or reset".into() };
        Error::DeviceLost { reason: self.loss.get_or_init(|| reason).clone() }
    }

    /// The error for a call that failed. A lost device tells no error scope, and only makes invalid objects.
    pub fn explain(&self, error: impl ToString) -> Error {
        if self.answers() { Error::Backend { reason: error.to_string() } } else { self.lose(error) }
    }

    fn answers(&self) -> bool {
        let usage = wgpu::BufferUsages::MAP_WRITE | wgpu::BufferUsages::COPY_SRC;
        let descriptor = wgpu::BufferDescriptor { label: None, size: 4, usage, mapped_at_creation: true };
        self.scoped(|| self.device.create_buffer(&descriptor).get_mapped_range(..).is_ok()).unwrap_or(true)
    }

    /// Runs `calls` inside error scopes, since an error outside one panics.
    pub fn scoped<T: Send>(&self, calls: impl FnOnce() -> T + Send) -> Result<T, wgpu::Error> {
        if is_first_use() {
            self.answers();
        }
        sheltered(|| {
            use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
            // wgpu panics when a browser reports an internal error.
            let internal = (!cfg!(target_family = "wasm")).then(|| self.device.push_error_scope(Internal));
            let [validation, memory] = [Validation, OutOfMemory].map(|filter| self.device.push_error_scope(filter));
            let result = calls();
            // The innermost scope must close first.
            let errors = [Some(memory), Some(validation), internal].map(|scope| self.outcome(scope?.pop()));
            errors.into_iter().flatten().next().map_or(Ok(result), Err)
        })
    }

    #[cfg(not(target_family = "wasm"))]
    fn outcome(&self, popped: impl Future<Output = Option<wgpu::Error>>) -> Option<wgpu::Error> {
        pollster::block_on(popped)
    }

    /// A browser answers later, when work that tensors count on has been dropped.
    #[cfg(target_family = "wasm")]
    fn outcome(&self, popped: impl Future<Output = Option<wgpu::Error>> + 'static) -> Option<wgpu::Error> {
        let loss = self.loss.clone();
        wasm_bindgen_futures::spawn_local(async move {
            if let Some(error) = popped.await {
                drop(loss.set(error.to_string()));
            }
        });
        None
    }

    /// Lets wgpu call the callbacks of finished work, after waiting for `submission` if there is one.
    pub fn poll(&self, submission: Option<&wgpu::SubmissionIndex>) {
        // With a timeout, wgpu 30 panics if the time runs out just before another thread finds the queue empty.
        let wait = |submission| wgpu::PollType::Wait { submission_index: Some(submission), timeout: None };
        loop {
            let how = submission.cloned().map_or(wgpu::PollType::Poll, wait);
            // It also panics when the driver reports a lost device.
            match sheltered(|| catch_unwind(AssertUnwindSafe(|| self.device.poll(how)))) {
                Ok(Ok(_)) => return,
                Ok(Err(wgpu::PollError::Timeout)) if self.check().is_ok() => {}
                Ok(Err(error)) => return drop(self.lose(error)),
                Err(_) => return drop(self.lose("the driver failed while it was waited for")),
            }
        }
    }
}
