//! Makes buffers, and keeps those for staging for reuse, since making one costs more than a small transfer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use wgpu::BufferUsages as Usages;

use super::ending::Sheltered;
use super::health::Health;
use super::stream::Stream;
use crate::error::{Error, Result};

/// Larger transfers get a buffer of their exact size, which is not kept.
const LARGEST: u64 = 16 << 20;
/// What each of a device's two shelves holds at most.
const BUFFERS: usize = 8;
const BYTES: u64 = 2 * LARGEST;

/// Idle buffers for one direction, oldest first.
#[derive(Default)]
pub(super) struct Shelf(Mutex<Vec<Idle>>);

struct Idle {
    buffer: Sheltered<wgpu::Buffer>,
    /// For an upload's buffer, whether it is mapped again.
    mapped: Option<Arc<AtomicBool>>,
}

pub(super) fn create_buffer(device: &wgpu::Device, health: &Health, size: u64, usage: Usages) -> Result<wgpu::Buffer> {
    health.check()?;
    let mapped_at_creation = usage.contains(Usages::MAP_WRITE);
    let create = || device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation });
    health.scoped(create).map_err(|error| match error {
        wgpu::Error::OutOfMemory { .. } => Error::OutOfMemory { requested: size, in_use: 0 },
        other => health.explain(other),
    })
}

impl Stream {
    pub fn create(&self, bytes: u64, usage: Usages) -> Result<wgpu::Buffer> {
        create_buffer(&self.device, &self.health, bytes, usage)
    }

    /// A buffer from `shelf`, or a new one, for a transfer of `bytes`.
    pub fn staging(&self, shelf: &Shelf, bytes: u64, usage: Usages) -> Result<wgpu::Buffer> {
        let capacity = if bytes <= LARGEST { bytes.max(256).next_power_of_two() } else { bytes };
        shelf.take(capacity).map_or_else(|| self.create(capacity, usage), Ok).or_else(|_| {
            self.empty_shelves();
            self.finish();
            self.create(bytes, usage)
        })
    }

    pub fn empty_shelves(&self) {
        self.uploads.clear();
        self.downloads.clear();
    }
}

impl Shelf {
    fn take(&self, capacity: u64) -> Option<wgpu::Buffer> {
        let mut idle = self.0.lock();
        let is_ready = |idle: &Idle| idle.mapped.as_ref().is_none_or(|mapped| mapped.load(Ordering::Acquire));
        let place = idle.iter().position(|idle| idle.buffer.size() == capacity && is_ready(idle))?;
        Some(idle.remove(place).buffer.clone())
    }

    /// Takes back a buffer that has been read.
    pub fn keep_download(&self, buffer: &wgpu::Buffer) {
        if buffer.size() <= LARGEST {
            buffer.unmap();
            self.keep(Idle { buffer: buffer.clone().into(), mapped: None });
        }
    }

    /// Takes back a buffer whose copy has been submitted. It is ready once the device has finished with it.
    pub fn keep_upload(&self, buffer: wgpu::Buffer) {
        if buffer.size() <= LARGEST {
            let mapped = Arc::new(AtomicBool::new(false));
            let flag = mapped.clone();
            buffer.map_async(wgpu::MapMode::Write, .., move |outcome| flag.store(outcome.is_ok(), Ordering::Release));
            self.keep(Idle { buffer: buffer.into(), mapped: Some(mapped) });
        }
    }

    fn clear(&self) {
        let idle = std::mem::take(&mut *self.0.lock());
        drop(idle);
    }

    fn keep(&self, new: Idle) {
        let mut idle = self.0.lock();
        idle.push(new);
        while idle.len() > BUFFERS || idle.iter().map(|idle| idle.buffer.size()).sum::<u64>() > BYTES {
            idle.remove(0);
        }
    }
}
