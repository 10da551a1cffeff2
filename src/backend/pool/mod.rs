//! Reuses whole device buffers by size class, and counts the bytes in use.
//!
//! The oldest idle buffer of a class goes out first, whatever the order in which they came back. So a step that
//! starts with the same buffers idle gives them the same roles, and what a back end has cached for them serves again.

mod rehearsal;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use super::{Backend, Limits, Memory};
use crate::error::{Error, Result, ensure};

/// Idle buffers may hold this much, or twice the most that tensors have held if that is more.
const IDLE_ALLOWANCE: u64 = 64 << 20;
/// NaN in each floating-point dtype, and far from zero in the others.
const POISON: [u8; 2] = [0xc1, 0x7f];

pub(crate) struct Pool {
    backend: Arc<dyn Backend>,
    limits: Limits,
    poisons: bool,
    state: Mutex<Inventory>,
}

#[derive(Default)]
struct Inventory {
    idle: FxHashMap<u64, Class>,
    usage: Usage,
    /// Like `usage.peak`, but never reset.
    highest: u64,
    /// How many buffers have been handed out, which dates each of them and each class.
    clock: u64,
    /// The most that live and idle buffers may hold together, and the bytes of the allocations that are under way.
    limit: Option<u64>,
    promised: u64,
}

#[derive(Default)]
struct Class {
    /// By their serial numbers.
    buffers: BTreeMap<u64, Box<Memory>>,
    used: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub allocations: u64,
    pub live: u64,
    pub peak: u64,
    pub idle: u64,
}

/// Device memory that returns to its pool when dropped, unless it is pinned. A pool's own is a multiple of 256 bytes.
pub(crate) struct Buffer {
    memory: Box<Memory>,
    serial: u64,
    capacity: u64,
    /// Whether an application has it too.
    pinned: AtomicBool,
    pool: Arc<Pool>,
}

impl Buffer {
    pub fn memory(&self) -> &Memory {
        &*self.memory
    }

    pub fn pin(&self) {
        self.pinned.store(true, Relaxed);
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let memory = std::mem::replace(&mut self.memory, Box::new(()));
        let mut state = self.pool.state.lock();
        state.usage.live -= self.capacity;
        if *self.pinned.get_mut() {
            drop(state);
            return self.pool.backend.free(vec![memory]);
        }
        state.shelve(self.capacity, self.serial, memory);
    }
}

impl Pool {
    pub fn new(backend: Arc<dyn Backend>, poisons: bool) -> Arc<Pool> {
        Arc::new(Pool { limits: backend.limits(), backend, poisons, state: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>, bytes: u64) -> Result<Buffer> {
        let capacity = self.capacity(bytes)?;
        let mut state = self.state.lock();
        if !state.allows(capacity) {
            return Err(Error::OutOfMemory { requested: capacity, in_use: state.usage.live });
        }
        let (serial, memory) = self.obtain(&mut state, capacity)?;
        state.usage.allocations += 1;
        state.usage.live += capacity;
        state.usage.peak = state.usage.peak.max(state.usage.live);
        state.highest = state.highest.max(state.usage.live);
        drop(state);
        let buffer = Buffer { memory, serial, capacity, pinned: false.into(), pool: self.clone() };
        if self.poisons {
            self.poison(&buffer)?;
        }
        Ok(buffer)
    }

    fn capacity(&self, bytes: u64) -> Result<u64> {
        let limit = self.limits.buffer_bytes;
        ensure!(
            bytes <= limit,
            "a value of {bytes} bytes must be stored, and this device's buffers hold at most {limit}"
        );
        Ok(size_class(bytes).min(self.limits.room_for(bytes)))
    }

    /// An idle buffer or a new one, with its serial number.
    fn obtain(&self, state: &mut MutexGuard<'_, Inventory>, capacity: u64) -> Result<(u64, Box<Memory>)> {
        state.clock += 1;
        if let Some(reused) = state.reuse(capacity) {
            return Ok(reused);
        }
        let serial = state.clock;
        state.promised += capacity;
        let memory = MutexGuard::unlocked(state, || self.allocate(capacity));
        state.promised -= capacity;
        Ok((serial, memory?))
    }

    fn poison(&self, buffer: &Buffer) -> Result<()> {
        let piece = POISON.repeat(buffer.capacity.min(1 << 20) as usize / POISON.len());
        (0..buffer.capacity).step_by(piece.len()).try_for_each(|offset| {
            self.backend.upload(buffer.memory(), offset, &piece[..piece.len().min((buffer.capacity - offset) as usize)])
        })
    }

    /// An application's memory, which counts for nothing here.
    pub fn foreign(self: &Arc<Self>, memory: Box<Memory>) -> Buffer {
        Buffer { memory, serial: 0, capacity: 0, pinned: true.into(), pool: self.clone() }
    }

    pub fn set_limit(&self, limit: Option<u64>) {
        self.state.lock().limit = limit;
        self.make_room(0);
    }

    pub fn has_limit(&self) -> bool {
        self.state.lock().limit.is_some()
    }

    /// Whether the limit leaves room for `bytes` more, once idle buffers have made way.
    pub fn make_room(&self, bytes: u64) -> bool {
        let state = self.state.lock();
        let (fits, taken) = (state.allows(bytes), state.usage.live + state.promised + bytes);
        let keep = state.limit.map_or(u64::MAX, |limit| limit.saturating_sub(taken));
        drop(state);
        self.trim(keep);
        fits
    }

    /// Tells in a back end's out-of-memory error, for staging memory, what only the pool knows.
    pub fn explain(&self, error: Error) -> Error {
        match error {
            Error::OutOfMemory { requested, .. } => Error::OutOfMemory { requested, in_use: self.usage().live },
            other => other,
        }
    }

    pub fn usage(&self) -> Usage {
        self.state.lock().usage
    }

    pub fn reset_peak(&self) {
        let usage = &mut self.state.lock().usage;
        usage.peak = usage.live;
    }

    /// Frees idle buffers, those of the sizes asked for longest ago first, until they hold at most `bytes`.
    pub fn trim(&self, bytes: u64) {
        let mut freed = Vec::new();
        let mut state = self.state.lock();
        while state.usage.idle > bytes {
            let oldest = state.idle.iter().min_by_key(|(_, class)| class.used).map(|(&capacity, _)| capacity);
            let Some((capacity, class)) = oldest.and_then(|capacity| state.idle.remove_entry(&capacity)) else { break };
            state.usage.idle -= capacity * class.buffers.len() as u64;
            freed.extend(class.buffers.into_values());
        }
        drop(state);
        if !freed.is_empty() {
            self.backend.free(freed);
        }
    }

    fn allocate(&self, capacity: u64) -> Result<Box<Memory>> {
        let allowance = IDLE_ALLOWANCE.max(2 * self.state.lock().highest);
        self.make_room(0);
        // Some systems page when video memory is full, so no failure would ever tell that idle buffers are in the way.
        if let idle @ 1.. = self.usage().idle
            && let excess @ 1.. = self.backend.excess(capacity)
        {
            self.trim(idle.saturating_sub(excess));
            self.backend.reclaim();
        }
        for keep in [allowance, 0] {
            self.trim(keep);
            if keep == 0 {
                self.backend.reclaim();
            }
            if let Some(memory) = self.backend.allocate(capacity)? {
                return Ok(memory);
            }
        }
        Err(Error::OutOfMemory { requested: capacity, in_use: self.usage().live })
    }
}

impl Inventory {
    fn allows(&self, bytes: u64) -> bool {
        self.limit.is_none_or(|limit| self.usage.live + self.promised + bytes <= limit)
    }

    fn shelve(&mut self, capacity: u64, serial: u64, memory: Box<Memory>) {
        self.usage.idle += capacity;
        self.idle.entry(capacity).or_default().buffers.insert(serial, memory);
    }

    fn reuse(&mut self, capacity: u64) -> Option<(u64, Box<Memory>)> {
        let class = self.idle.entry(capacity).or_default();
        class.used = self.clock;
        let memory = class.buffers.pop_first()?;
        self.usage.idle -= capacity;
        Some(memory)
    }
}

/// Rounds up by at most an eighth, so that similar sizes share buffers.
fn size_class(bytes: u64) -> u64 {
    let step = (bytes.next_power_of_two() / 16).max(256);
    bytes.max(1).next_multiple_of(step)
}
