//! The wgpu back end.
//!
//! Every wgpu call that can fail runs inside error scopes, since an error outside one panics.

pub(crate) mod adapter;
mod batch;
mod clock;
mod pipeline;
mod readback;
mod staging;

use std::any::Any;
use std::collections::VecDeque;
use std::ops::Range;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use wgpu::BufferUsages as Usages;

use self::batch::{ARENA_BYTES, Batch, Command};
use self::clock::Query;
use self::pipeline::Compiled;
use self::readback::{Readback, Waiter};
use self::staging::Shelf;
use super::{Backend, Clock, Dispatch, Download, Limits, Memory, Module, Pipeline};
use crate::cache::Cache;
use crate::error::{Error, Result};

/// Larger uploads get a staging buffer of their own.
const SMALL_UPLOAD: usize = ARENA_BYTES / 4;
const MAX_IN_FLIGHT: usize = 8;
const MAX_BIND_GROUPS: usize = 8192;

pub(crate) struct Wgpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
    arena: wgpu::Buffer,
    limits: Limits,
    health: Health,
    waiter: Arc<Waiter>,
    uploads: Shelf,
    state: Mutex<State>,
    ids: AtomicU64,
    submits: AtomicU64,
}

struct State {
    batch: Batch,
    /// Keyed by the size of the uniform, and each buffer's id and whether it is written. Pipelines with equal layouts
    /// share them.
    bind_groups: Cache<Box<[u64]>, wgpu::BindGroup>,
    /// The staging buffers of the uploads in the batch.
    uploading: Vec<wgpu::Buffer>,
    in_flight: VecDeque<wgpu::SubmissionIndex>,
    /// The place for the next timestamp.
    next_query: Option<Query>,
}

/// A buffer with an id that is never reused.
struct Tagged {
    id: u64,
    resource: wgpu::Buffer,
}

/// Why the device can no longer be trusted, once it can't.
#[derive(Clone, Default)]
struct Health(Arc<OnceLock<String>>);

impl Health {
    fn check(&self) -> Result<()> {
        self.0.get().map_or(Ok(()), |reason| Err(Error::DeviceLost { reason: reason.clone() }))
    }

    fn lose(&self, reason: impl ToString) -> Error {
        Error::DeviceLost { reason: self.0.get_or_init(|| reason.to_string()).clone() }
    }
}

impl Wgpu {
    /// Takes over a device that nobody else uses.
    fn new(device: wgpu::Device, queue: wgpu::Queue, software: bool, matrix_side: Option<usize>) -> Result<Wgpu> {
        let health = Health::default();
        let (on_error, on_loss) = (health.clone(), health.clone());
        device.on_uncaptured_error(Arc::new(move |error| drop(on_error.lose(error))));
        device.set_device_lost_callback(move |reason, message| drop(on_loss.lose(format!("{reason:?}: {message}"))));

        let granted = device.limits();
        let limits = Limits {
            software,
            bindings: granted.max_storage_buffers_per_shader_stage as usize,
            binding_bytes: granted.max_storage_buffer_binding_size.min(granted.max_buffer_size) / 256 * 256,
            buffer_bytes: granted.max_buffer_size / 256 * 256,
            workgroup_bytes: granted.max_compute_workgroup_storage_size as usize,
            grid_axis: granted.max_compute_workgroups_per_dimension as usize,
            subgroups: device.features().contains(wgpu::Features::SUBGROUP),
            matrix_side,
            pairs: software
                && device.features().contains(wgpu::Features::SHADER_INT64)
                && granted.max_storage_buffer_binding_size <= 1 << 31,
            library: None,
            widest_subgroup: device.adapter_info().subgroup_max_size as usize,
        };
        let usage = Usages::UNIFORM | Usages::COPY_SRC | Usages::COPY_DST;
        let arena = create_buffer(&device, ARENA_BYTES as u64, usage).map_err(backend_error)?;
        let state = State {
            batch: Batch::default(),
            bind_groups: Cache::new(MAX_BIND_GROUPS),
            uploading: Vec::new(),
            in_flight: VecDeque::new(),
            next_query: None,
        };
        Ok(Wgpu {
            waiter: Waiter::new(device.clone(), health.clone()),
            uploads: Shelf::default(),
            device,
            queue,
            arena,
            limits,
            health,
            state: Mutex::new(state),
            ids: AtomicU64::new(0),
            submits: AtomicU64::new(0),
        })
    }

    /// A buffer from `shelf`, or a new one, for a transfer of `bytes`.
    fn staging(&self, shelf: &Shelf, bytes: u64, usage: Usages) -> Result<wgpu::Buffer> {
        let capacity = staging::capacity(bytes);
        shelf.take(capacity).map_or_else(|| self.transient(capacity, usage), Ok).or_else(|_| {
            self.empty_cache();
            self.transient(bytes, usage)
        })
    }

    fn transient(&self, bytes: u64, usage: Usages) -> Result<wgpu::Buffer> {
        create_buffer(&self.device, bytes, usage).map_err(|error| match error {
            wgpu::Error::OutOfMemory { .. } => Error::OutOfMemory { requested: bytes, in_use: 0 },
            other => backend_error(other),
        })
    }

    /// Queues the command that `command` makes from the offset of `staged` in the arena.
    fn record(&self, state: &mut State, staged: &[u8], work: u64, command: impl FnOnce(u32) -> Command) -> Result<()> {
        self.health.check()?;
        if !state.batch.has_room(staged.len()) {
            self.flush(state)?;
        }
        let offset = state.batch.stage(staged);
        state.batch.push(command(offset), work);
        Ok(())
    }

    fn record_dispatch(&self, state: &mut State, dispatch: &Dispatch<'_>) -> Result<()> {
        let compiled: &Compiled = downcast(&**dispatch.pipeline)?;
        let mut key: SmallVec<[u64; 17]> = SmallVec::new();
        key.push(compiled.uniform_bytes.map_or(0, u64::from));
        for (&memory, &writable) in dispatch.buffers.iter().zip(&compiled.writable) {
            key.push(buffer(memory)?.id << 1 | u64::from(writable));
        }
        let group = match state.bind_groups.get(&key[..]) {
            Some(group) => group.clone(),
            None => {
                let buffers = dispatch.buffers.iter().map(|&memory| Ok(&buffer(memory)?.resource));
                let buffers: SmallVec<[_; 8]> = buffers.collect::<Result<_>>()?;
                let bind = || compiled.bind(&self.device, &self.arena, &buffers, &self.limits);
                let group = scoped(&self.device, bind).map_err(backend_error)?;
                state.bind_groups.insert(key[..].into(), group.clone(), 1);
                group
            }
        };
        self.record(state, bytemuck::cast_slice(dispatch.words), dispatch.work, |arguments| Command::Dispatch {
            pipeline: compiled.pipeline.clone(),
            group,
            arguments,
            grid: dispatch.grid,
        })
    }

    /// Runs `record`, and submits the batch if that has filled it.
    fn enqueue<T>(&self, record: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = self.state.lock();
        let result = record(&mut state)?;
        if state.batch.is_full() {
            self.flush(&mut state)?;
        }
        Ok(result)
    }

    /// Starts reading ranges of buffers, after all commands so far.
    fn read_back(&self, mut sources: Vec<(wgpu::Buffer, Range<u64>)>) -> Result<Readback> {
        self.health.check()?;
        let total: u64 = sources.iter().map(|(_, range)| range.end - range.start).sum();
        let staging = self.staging(&self.waiter.downloads, total.max(4), Usages::MAP_READ | Usages::COPY_DST)?;
        // Even an empty download must wait for the work before it, so it takes a word from the arena.
        sources.extend((total == 0).then(|| (self.arena.clone(), 0..4)));

        let mut state = self.state.lock();
        let mut to_offset = 0;
        for (from, range) in sources {
            let bytes = range.end - range.start;
            state
                .batch
                .push(Command::Copy { from, from_offset: range.start, to: staging.clone(), to_offset, bytes }, 0);
            to_offset += bytes;
        }
        let submission = self.flush(&mut state)?;
        drop(state);
        let start = || Readback::start(staging, total as usize, submission, self.waiter.clone());
        scoped(&self.device, start).map_err(|error| self.health.lose(error))
    }

    /// A submit that fails drops work that tensors count on, so the device is then as good as lost.
    fn flush(&self, state: &mut State) -> Result<wgpu::SubmissionIndex> {
        let submit = || {
            let submission = state.batch.submit(&self.device, &self.queue, &self.arena);
            state.uploading.drain(..).for_each(|buffer| self.uploads.keep_upload(buffer));
            submission
        };
        let submission = scoped(&self.device, submit).map_err(|error| self.health.lose(error))?;
        self.submits.fetch_add(1, Relaxed);
        state.in_flight.push_back(submission.clone());
        // `throttle` waits only for the newest of those in excess, and a loop that only reads never calls it.
        if state.in_flight.len() > MAX_IN_FLIGHT + 1 {
            state.in_flight.pop_front();
        }
        Ok(submission)
    }
}

impl Backend for Wgpu {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn allocate(&self, bytes: u64) -> Result<Option<Box<Memory>>> {
        self.health.check()?;
        match create_buffer(&self.device, bytes, Usages::STORAGE | Usages::COPY_SRC | Usages::COPY_DST) {
            Ok(buffer) => Ok(Some(Box::new(Tagged { id: self.ids.fetch_add(1, Relaxed), resource: buffer }))),
            Err(wgpu::Error::OutOfMemory { .. }) => Ok(None),
            Err(error) => Err(backend_error(error)),
        }
    }

    fn free(&self, memory: Vec<Box<Memory>>) {
        let ids: FxHashSet<u64> = memory.iter().filter_map(|memory| Some(buffer(&**memory).ok()?.id)).collect();
        self.state.lock().bind_groups.retain(|key| !key[1..].iter().any(|entry| ids.contains(&(entry >> 1))));
    }

    fn upload(&self, to: &Memory, to_offset: u64, bytes: &[u8]) -> Result<()> {
        let (to, padded) = (buffer(to)?.resource.clone(), bytes.len().next_multiple_of(4) as u64);
        let (from, staged) = if bytes.len() <= SMALL_UPLOAD {
            (self.arena.clone(), bytes)
        } else {
            let staging = self.staging(&self.uploads, padded, Usages::MAP_WRITE | Usages::COPY_SRC)?;
            let mut view = staging.get_mapped_range_mut(..).map_err(backend_error)?;
            view.slice(..bytes.len()).copy_from_slice(bytes);
            drop(view);
            staging.unmap();
            (staging, &[][..])
        };
        // Staging memory is held until its submit has run, so uploads count heavily towards a full batch.
        let staging = (bytes.len() > SMALL_UPLOAD).then(|| from.clone());
        let command = |offset: u32| {
            let from_offset = if staged.is_empty() { 0 } else { offset.into() };
            Command::Copy { from, from_offset, to, to_offset, bytes: padded }
        };
        self.enqueue(|state| self.record(state, staged, 64 * padded, command).map(|()| state.uploading.extend(staging)))
    }

    fn copy(&self, from: &Memory, to: &Memory, bytes: u64) -> Result<()> {
        let (from, to) = (buffer(from)?.resource.clone(), buffer(to)?.resource.clone());
        let command = Command::Copy { from, from_offset: 0, to, to_offset: 0, bytes: bytes.next_multiple_of(4) };
        self.enqueue(|state| self.record(state, &[], bytes, |_| command))
    }

    fn compile(&self, module: &Module<'_>) -> Result<Pipeline> {
        self.health.check()?;
        let compiled = scoped(&self.device, || Compiled::new(&self.device, module)).map_err(backend_error)?;
        Ok(Arc::new(compiled))
    }

    fn launch(&self, dispatch: &Dispatch<'_>) -> Result<()> {
        self.enqueue(|state| self.record_dispatch(state, dispatch))
    }

    fn download(&self, ranges: &[(&Memory, Range<u64>)]) -> Result<Box<dyn Download>> {
        let source = |(memory, range): &(&Memory, Range<u64>)| Ok((buffer(*memory)?.resource.clone(), range.clone()));
        Ok(Box::new(self.read_back(ranges.iter().map(source).collect::<Result<_>>()?)?))
    }

    fn submit(&self) {
        let mut state = self.state.lock();
        if !state.batch.is_empty() {
            // A failure is kept in `health`, for the next download to report.
            let _ = self.flush(&mut state);
        }
    }

    fn throttle(&self) {
        let mut state = self.state.lock();
        let Some(excess @ 1..) = state.in_flight.len().checked_sub(MAX_IN_FLIGHT) else { return };
        let oldest = state.in_flight.drain(..excess).next_back();
        drop(state);
        if let Some(submission) = oldest {
            self.waiter.wait(&submission);
        }
    }

    fn submits(&self) -> u64 {
        self.submits.load(Relaxed)
    }

    fn empty_cache(&self) {
        self.uploads.clear();
        self.waiter.downloads.clear();
    }

    #[cfg(test)]
    fn bind_groups(&self) -> usize {
        self.state.lock().bind_groups.len()
    }

    fn clock(&self) -> Option<&dyn Clock> {
        self.device.features().contains(wgpu::Features::TIMESTAMP_QUERY).then_some(self)
    }
}

fn create_buffer(device: &wgpu::Device, size: u64, usage: Usages) -> Result<wgpu::Buffer, wgpu::Error> {
    let mapped_at_creation = usage.contains(Usages::MAP_WRITE);
    scoped(device, || device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation }))
}

/// Runs `calls` and returns the error that wgpu reports for them, if it does so at once, as native back ends do.
fn scoped<T>(device: &wgpu::Device, calls: impl FnOnce() -> T) -> Result<T, wgpu::Error> {
    use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
    let scopes = [Internal, Validation, OutOfMemory].map(|filter| device.push_error_scope(filter));
    let result = calls();
    let mut first = None;
    for scope in scopes.into_iter().rev() {
        if let Poll::Ready(error) = pin!(scope.pop()).poll(&mut Context::from_waker(Waker::noop())) {
            first = first.or(error);
        }
    }
    first.map_or(Ok(result), Err)
}

fn buffer(memory: &Memory) -> Result<&Tagged> {
    downcast(memory)
}

fn downcast<T: Any>(handle: &(dyn Any + Send + Sync)) -> Result<&T> {
    handle.downcast_ref().ok_or_else(|| backend_error("a handle belongs to another back end"))
}

fn backend_error(error: impl ToString) -> Error {
    Error::Backend { reason: error.to_string() }
}
