//! Keeps staging buffers for reuse, since making one costs more than a small transfer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

/// Larger transfers get a buffer of their exact size, which is not kept.
const LARGEST: u64 = 16 << 20;
/// What each of a device's two shelves holds at most.
const BUFFERS: usize = 8;
const BYTES: u64 = 2 * LARGEST;

/// Idle buffers for one direction, oldest first.
#[derive(Default)]
pub(super) struct Shelf(Mutex<Vec<Idle>>);

struct Idle {
    buffer: wgpu::Buffer,
    /// For an upload's buffer, whether it is mapped again.
    mapped: Option<Arc<AtomicBool>>,
}

/// The size of the buffer for a transfer of `bytes`.
pub(super) fn capacity(bytes: u64) -> u64 {
    if bytes <= LARGEST { bytes.max(256).next_power_of_two() } else { bytes }
}

impl Shelf {
    pub fn take(&self, capacity: u64) -> Option<wgpu::Buffer> {
        let mut idle = self.0.lock();
        let is_ready = |idle: &Idle| idle.mapped.as_ref().is_none_or(|mapped| mapped.load(Ordering::Acquire));
        let place = idle.iter().position(|idle| idle.buffer.size() == capacity && is_ready(idle))?;
        Some(idle.remove(place).buffer)
    }

    /// Takes back a buffer that has been read.
    pub fn keep_download(&self, buffer: &wgpu::Buffer) {
        if buffer.size() <= LARGEST {
            buffer.unmap();
            self.keep(Idle { buffer: buffer.clone(), mapped: None });
        }
    }

    /// Takes back a buffer whose copy has been submitted. It is ready once the device has finished with it.
    pub fn keep_upload(&self, buffer: wgpu::Buffer) {
        if buffer.size() <= LARGEST {
            let mapped = Arc::new(AtomicBool::new(false));
            let flag = mapped.clone();
            buffer.map_async(wgpu::MapMode::Write, .., move |outcome| flag.store(outcome.is_ok(), Ordering::Release));
            self.keep(Idle { buffer, mapped: Some(mapped) });
        }
    }

    pub fn clear(&self) {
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
