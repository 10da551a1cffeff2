//! Pinned host memory, through which copies to and from the card run while the host goes on.

use std::collections::VecDeque;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUresult};
use parking_lot::Mutex;

use super::context::{Context, Handle, call, check};
use super::event::Event;
use crate::error::{Error, Result};

/// Uploads go through a ring of chunks, so that the host fills one while the card reads another.
const CHUNK_BYTES: usize = 4 << 20;
const MAX_CHUNKS: usize = 16;
/// Pinning is slow, so this much of the memory of finished downloads is kept.
const MAX_IDLE_BYTES: usize = 128 << 20;

struct Pinned {
    start: Handle<u8>,
    bytes: usize,
    context: Arc<Context>,
}

impl Pinned {
    /// The context must be current.
    fn new(context: &Arc<Context>, bytes: usize) -> Result<Pinned> {
        let mut start = null_mut();
        // SAFETY: the driver writes one address.
        match unsafe { sys::cuMemHostAlloc(&mut start, bytes, 0) } {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::OutOfMemory { requested: bytes as u64, in_use: 0 }),
            result => check(result, "cuMemHostAlloc"),
        }?;
        Ok(Pinned { start: Handle(start.cast()), bytes, context: context.clone() })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: no copy uses the memory once the stream has finished.
        self.context.clean_up(|| unsafe {
            self.context.finish();
            sys::cuMemFreeHost(self.start.0.cast())
        });
    }
}

#[derive(Default)]
pub(super) struct Uploads {
    /// The chunk that is being filled, and how far.
    open: Option<(Pinned, usize)>,
    /// Full chunks, oldest first, each with the end of its last copy.
    full: VecDeque<(Pinned, Event)>,
}

impl Uploads {
    /// Queues a copy of the first of `bytes`, and returns how many. If all chunks are busy, it returns what to wait for.
    /// The context must be current.
    pub fn send(&mut self, context: &Arc<Context>, to: u64, bytes: &[u8]) -> Result<Result<usize, Event>> {
        let count = bytes.len().min(CHUNK_BYTES);
        if let Some((chunk, _)) = self.open.take_if(|(_, used)| *used + count > CHUNK_BYTES) {
            self.full.push_back((chunk, Event::now(context)?));
        }
        let (chunk, used) = match &mut self.open {
            Some(open) => open,
            None => {
                let reused = match self.full.front() {
                    Some((_, end)) if end.has_passed()? => self.full.pop_front(),
                    Some((_, end)) if self.full.len() >= MAX_CHUNKS => return Ok(Err(end.clone())),
                    _ => None,
                };
                let chunk = reused.map_or_else(|| Pinned::new(context, CHUNK_BYTES), |(chunk, _)| Ok(chunk))?;
                self.open.insert((chunk, 0))
            }
        };
        // SAFETY: the chunk has room, no queued copy reads that part of it, and the caller has checked the target.
        unsafe {
            let staged = chunk.start.0.add(*used);
            staged.copy_from_nonoverlapping(bytes.as_ptr(), count);
            call!(cuMemcpyHtoDAsync_v2(to, staged.cast(), count, context.stream()))?;
        }
        *used += count.next_multiple_of(256);
        Ok(Ok(count))
    }
}

/// Idle memory for downloads. Some may still await the copy of a download that was dropped, but the stream puts that
/// before the next one.
#[derive(Default)]
pub(super) struct Downloads(Mutex<Vec<Pinned>>);

/// Memory that returns to the idle list.
struct Lent {
    memory: Option<Pinned>,
    home: Arc<Downloads>,
}

impl Downloads {
    /// Queues copies from `sources`, each an address and a size. Returns their end, and what reads them after it.
    pub fn start(
        self: &Arc<Self>,
        context: &Arc<Context>,
        sources: &[(u64, usize)],
    ) -> Result<(Event, impl Fn() -> Result<Vec<u8>> + Send + use<>)> {
        let _current = context.enter()?;
        let total: usize = sources.iter().map(|source| source.1).sum();
        let capacity = if total > MAX_IDLE_BYTES { total } else { total.next_power_of_two().max(4096) };
        let idle = self.0.lock().extract_if(.., |memory| memory.bytes == capacity).next();
        let memory = idle.map_or_else(|| Pinned::new(context, capacity), Ok)?;
        let mut offset = 0;
        for &(address, bytes) in sources.iter().filter(|source| source.1 > 0) {
            // SAFETY: the memory has room for all sources, which the caller has checked.
            unsafe {
                call!(cuMemcpyDtoHAsync_v2(memory.start.0.add(offset).cast(), address, bytes, context.stream()))
            }?;
            offset += bytes;
        }
        let lent = Lent { memory: Some(memory), home: self.clone() };
        Ok((Event::now(context)?, move || Ok(lent.read(total))))
    }
}

impl Lent {
    fn read(&self, bytes: usize) -> Vec<u8> {
        // SAFETY: copies that have finished filled these bytes.
        let read = |memory: &Pinned| unsafe { std::slice::from_raw_parts(memory.start.0, bytes) }.to_vec();
        self.memory.as_ref().map(read).unwrap_or_default()
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let mut idle = self.home.0.lock();
        let held: usize = idle.iter().map(|memory| memory.bytes).sum();
        idle.extend(self.memory.take_if(|memory| held + memory.bytes <= MAX_IDLE_BYTES));
    }
}
