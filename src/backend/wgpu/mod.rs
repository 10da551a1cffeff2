//! The wgpu back end.
//!
//! Every wgpu call that can fail runs inside error scopes, since an error outside one panics.

pub(crate) mod adapter;
mod batch;
mod budget;
mod clock;
mod costs;
mod encode;
mod ending;
mod health;
mod kept;
mod ledger;
mod pace;
mod pipeline;
pub(crate) mod platforms;
mod poller;
mod primer;
mod readback;
mod share;
mod speed;
mod staging;
mod stream;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use wgpu::BufferUsages as Usages;

use self::batch::{ARENA_BYTES, After, Batch, BufferOffset, Command};
use self::budget::Budget;
use self::clock::Query;
use self::ending::Sheltered;
use self::health::Health;
use self::kept::KeptPipelines;
use self::ledger::Ledger;
use self::pipeline::Compiled;
use self::primer::Primer;
use self::stream::Stream;
use super::quirks::Quirks;
use super::{Backend, Clock, Dispatch, Download, Limits, Memory, Module, Pacing, Pipeline};
use crate::cache::Cache;
use crate::error::{Error, Result};

/// Larger uploads get a staging buffer of their own.
const SMALL_UPLOAD: usize = ARENA_BYTES / 4;
const MAX_BIND_GROUPS: usize = 8192;
/// An application may draw from a buffer that it is lent.
const TENSOR_USAGE: Usages = Usages::STORAGE.union(Usages::COPY_SRC).union(Usages::COPY_DST).union(Usages::VERTEX);

pub(crate) struct Wgpu {
    kept: Option<Sheltered<KeptPipelines>>,
    primer: Option<Sheltered<Primer>>,
    stream: Arc<Stream>,
    /// Unless the device was adopted without it.
    adapter: Option<wgpu::Adapter>,
    limits: Limits,
    /// Keyed by the size of the uniform, and each buffer's id and whether it is written. Pipelines with equal layouts
    /// share them.
    bind_groups: Mutex<Cache<Box<[u64]>, wgpu::BindGroup>>,
    /// The place for the next timestamp.
    next_query: Sheltered<Mutex<Option<Query>>>,
    /// The buffers that an application has too.
    shared: Mutex<Vec<Weak<Sheltered<wgpu::Buffer>>>>,
    ids: AtomicU64,
}

/// A range of a buffer, with an id that is never reused.
struct Tagged {
    id: u64,
    resource: Arc<Sheltered<wgpu::Buffer>>,
    offset: u64,
    bytes: u64,
}

impl Tagged {
    fn place(&self, offset: u64) -> BufferOffset {
        (wgpu::Buffer::clone(&self.resource), self.offset + offset)
    }
}

/// A dispatch that is ready to be queued.
struct Bound<'a> {
    command: Command,
    kind: u64,
    dispatch: &'a Dispatch<'a>,
}

impl Bound<'_> {
    fn push(self, batch: &mut Batch) {
        batch.push_staged(
            self.command,
            self.kind,
            self.dispatch.work.max(1),
            bytemuck::cast_slice(self.dispatch.words),
        );
    }
}

impl Wgpu {
    fn new(
        device: wgpu::Device,
        queue: wgpu::Queue,
        adapter: Option<wgpu::Adapter>,
        limits: Limits,
        quirks: Quirks,
        cache: Option<&Path>,
    ) -> Result<Wgpu> {
        let health = Health::new(&device);
        let usage = Usages::UNIFORM | Usages::COPY_SRC | Usages::COPY_DST;
        let arena = staging::create_buffer(&device, &health, ARENA_BYTES as u64, usage)?;
        let needs_ledger = quirks.hides_failures && !quirks.runs_nothing;
        let ledger = health.scoped(|| needs_ledger.then(|| Ledger::new(&device, &queue)));
        let ledger = ledger.map_err(|error| health.explain(error))?;
        Ok(Wgpu {
            kept: cache.and_then(|folder| KeptPipelines::open(&device, &health, folder)).map(Sheltered::from),
            primer: quirks.compiles_late.then(|| Primer::new(&device, adapter.as_ref())).flatten().map(Sheltered::from),
            stream: Arc::new(Stream::new(device, queue, arena, health, ledger)),
            adapter,
            limits,
            bind_groups: Mutex::new(Cache::new(MAX_BIND_GROUPS)),
            next_query: Mutex::default().into(),
            shared: Mutex::default(),
            ids: AtomicU64::new(1),
        })
    }

    fn tag(&self, buffer: wgpu::Buffer, offset: u64, bytes: u64) -> Tagged {
        Tagged { id: self.ids.fetch_add(1, Relaxed), resource: Arc::new(buffer.into()), offset, bytes }
    }

    fn bind<'a>(&self, dispatch: &'a Dispatch<'a>) -> Result<Bound<'a>> {
        let (compiled, stream): (&Compiled, _) = (downcast(&**dispatch.pipeline)?, &self.stream);
        let mut key: SmallVec<[u64; 17]> = SmallVec::new();
        key.push(compiled.uniform_bytes.map_or(0, u64::from));
        for (&memory, &writable) in dispatch.buffers.iter().zip(&compiled.writable) {
            key.push(tagged(memory)?.id << 1 | u64::from(writable));
        }
        // Counted down from the top, a size is never taken for an id.
        key.extend(dispatch.sizes.iter().map(|size| !size));
        let known = self.bind_groups.lock().get(&key[..]).cloned();
        let group = match known {
            Some(group) => group,
            None => {
                let buffers: SmallVec<[_; 8]> = dispatch.buffers.iter().copied().map(tagged).collect::<Result<_>>()?;
                let bind = || compiled.bind(&stream.device, &stream.arena, &buffers, dispatch.sizes, &self.limits);
                let group = stream.health.scoped(bind).map_err(|error| stream.health.explain(error))?;
                self.bind_groups.lock().insert(key[..].into(), group.clone(), 1);
                group
            }
        };
        let command = Command::Dispatch { pipeline: compiled.pipeline.clone(), group, grid: dispatch.grid };
        Ok(Bound { command, kind: compiled.id, dispatch })
    }
}

impl Backend for Wgpu {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn health(&self) -> Result<()> {
        self.stream.health.check()
    }

    fn allocate(&self, bytes: u64) -> Result<Option<Box<Memory>>> {
        match self.stream.create(bytes, TENSOR_USAGE) {
            Ok(buffer) => Ok(Some(Box::new(self.tag(buffer, 0, bytes)))),
            Err(Error::OutOfMemory { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn excess(&self, bytes: u64) -> u64 {
        // wgpu takes memory in blocks, and staging buffers and the application need some too.
        let excess = |Budget { allowed, used }| (used + bytes).saturating_sub(allowed / 10 * 9);
        budget::read(&self.stream.device, self.adapter.as_ref()).map_or(0, excess)
    }

    fn free(&self, memory: Vec<Box<Memory>>) {
        let ids: FxHashSet<u64> = memory.iter().filter_map(|memory| Some(tagged(&**memory).ok()?.id)).collect();
        self.bind_groups.lock().retain(|key| !key[1..].iter().any(|entry| ids.contains(&(entry >> 1))));
    }

    fn upload(&self, to: &Memory, offset: u64, bytes: &[u8]) -> Result<()> {
        let (to, padded) = (tagged(to)?.place(offset), bytes.len().next_multiple_of(4) as u64);
        // Staging memory is held until its submit has run, so uploads count heavily towards a full batch.
        let (stream, work) = (&self.stream, 64 * padded);
        if bytes.len() <= SMALL_UPLOAD {
            let command = Command::Copy { from: None, to, bytes: padded };
            return stream.enqueue(|batch| batch.push_staged(command, 0, work, bytes));
        }
        let staging = stream.staging(&stream.uploads, padded, Usages::MAP_WRITE | Usages::COPY_SRC)?;
        let fill = || staging.get_mapped_range_mut(..).map(|mut view| view.slice(..bytes.len()).copy_from_slice(bytes));
        ending::sheltered(fill).map_err(|error| stream.health.explain(error))?;
        stream.health.scoped(|| staging.unmap()).map_err(|error| stream.health.explain(error))?;
        stream.enqueue(|batch| {
            batch.push(Command::Copy { from: Some((staging.clone(), 0)), to, bytes: padded }, work);
            batch.push(Command::After(After::Shelve(staging)), 0);
        })
    }

    fn copy(&self, from: &Memory, to: &Memory, bytes: u64) -> Result<()> {
        let (from, to) = (Some(tagged(from)?.place(0)), tagged(to)?.place(0));
        self.stream.enqueue(|batch| batch.push(Command::Copy { from, to, bytes: bytes.next_multiple_of(4) }, bytes))
    }

    fn compile(&self, module: &Module<'_>) -> Result<Pipeline> {
        let Stream { device, health, .. } = &*self.stream;
        health.check()?;
        let cache = self.kept.as_ref().map(|kept| &kept.cache);
        let compile = || Compiled::new(device, module, cache, self.ids.fetch_add(1, Relaxed));
        Ok(Arc::new(health.scoped(compile).map_err(|error| health.explain(error))?))
    }

    fn prime(&self, module: &Module<'_>) {
        self.primer.iter().for_each(|primer| ending::sheltered(|| primer.prime(module)));
    }

    fn after_compiling(&self) {
        self.primer.iter().for_each(|primer| ending::sheltered(|| primer.close_spare_devices()));
        self.kept.iter().for_each(|kept| ending::sheltered(|| kept.after_compiling()));
    }

    fn launch(&self, dispatch: &Dispatch<'_>) -> Result<()> {
        let bound = self.bind(dispatch)?;
        self.stream.enqueue(|batch| bound.push(batch))
    }

    fn longest_dispatch(&self) -> u64 {
        self.limits.long_work * (self.stream.speed.allowance() / speed::LEAST_WORK)
    }

    fn download(&self, ranges: &[(&Memory, Range<u64>)]) -> Result<Box<dyn Download>> {
        let source = |(memory, range): &(&Memory, Range<u64>)| {
            Ok((tagged(*memory)?.place(range.start), range.end - range.start))
        };
        self.stream.read_back(ranges.iter().map(source).collect::<Result<_>>()?)
    }

    fn submit(&self) {
        // A failure is kept in `health`, for the next call to report.
        drop(self.stream.submit());
    }

    fn flush(&self) -> Result<()> {
        self.stream.flush()
    }

    fn throttle(&self) {
        self.stream.throttle();
    }

    fn submits(&self) -> u64 {
        self.stream.submits()
    }

    fn empty_cache(&self) {
        self.stream.empty_shelves();
    }

    fn reclaim(&self) {
        self.empty_cache();
        self.stream.finish();
    }

    #[cfg(test)]
    fn bind_groups(&self) -> usize {
        self.bind_groups.lock().len()
    }

    fn clock(&self) -> Option<&dyn Clock> {
        self.stream.device.features().contains(wgpu::Features::TIMESTAMP_QUERY).then_some(self)
    }

    fn pacing(&self) -> Option<&dyn Pacing> {
        Some(self)
    }
}

fn tagged(memory: &Memory) -> Result<&Tagged> {
    downcast(memory)
}

fn downcast<T: Any>(handle: &(dyn Any + Send + Sync)) -> Result<&T> {
    handle.downcast_ref().ok_or_else(|| Error::Backend { reason: "a handle belongs to another back end".into() })
}
