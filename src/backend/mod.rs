//! What the runtime needs from a device: memory, copies, and compiling and launching WGSL.
//!
//! A back end runs its commands in the order in which they were given, so memory can be reused as soon as its last
//! command has been recorded.

#[cfg(feature = "cuda")]
mod cuda;
pub(crate) mod exit;
mod limits;
mod open;
mod pool;
mod product;
mod quirks;
pub(crate) mod wgpu;

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

pub use self::wgpu::platforms::Platform;
pub(crate) use limits::{DTypes, Limits, MatrixUnits};
pub(crate) use open::{Api, Opened, open};
pub(crate) use pool::{Buffer, Pool};
pub(crate) use product::{Library, Matrices, Product};

use crate::error::Result;

/// A back end's own handle to device memory.
pub(crate) type Memory = dyn Any + Send + Sync;
/// A back end's own handle to a compiled kernel.
pub(crate) type Pipeline = Arc<dyn Any + Send + Sync>;
/// A back end's own handle to a place among its commands, at which the device reads its clock.
pub(crate) type Mark = Arc<dyn Any + Send + Sync>;

/// Which adapter to open, and how.
#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    /// An application's device, in place of any choice of adapter.
    pub adopted: Option<wgpu::adapter::Adopted>,
    /// The back end, if one has been chosen.
    pub api: Option<Api>,
    /// A place in the back end's list of adapters.
    pub index: Option<usize>,
    /// A part of the adapter's name, in any case.
    pub name: Option<String>,
    /// Which of the equally good adapters to take, counted round and round, if no index is given.
    pub turn: usize,
    pub default_limits: bool,
    /// What the adapter should pose as.
    pub platform: Option<Platform>,
    /// A lower limit for a binding, so that small tensors are bound in windows.
    #[cfg(test)]
    pub binding_bytes: Option<u64>,
    /// Changes what the compiler is told of the device.
    #[cfg(test)]
    pub adjust: Option<fn(Limits) -> Limits>,
    /// The folder for what is kept between runs, if there is one. It need not exist, or be writable.
    pub cache: Option<PathBuf>,
    /// Whether the operands of `f32` products may be rounded to TF32.
    #[cfg(feature = "cuda")]
    pub tf32: bool,
    /// Whether products always go to the library or never do, if that is not left to the rule.
    #[cfg(feature = "cuda")]
    pub library: Option<bool>,
}

/// A compute shader with the entry point `main`. Binding 0 is a uniform of `words` words; buffers follow from 1.
pub(crate) struct Module<'a> {
    pub name: &'a str,
    pub source: &'a str,
    pub writable: &'a [bool],
    /// How many bindings each buffer takes, one after another. A buffer that is not listed takes one.
    pub windows: &'a [usize],
    pub words: usize,
    pub trust: Trust,
}

impl Module<'_> {
    /// For each binding after the uniform, whether it is written.
    pub fn bindings(&self) -> impl Iterator<Item = bool> {
        let windows = self.windows.iter().copied().chain(std::iter::repeat(1));
        self.writable.iter().zip(windows).flat_map(|(&writes, windows)| std::iter::repeat_n(writes, windows))
    }
}

/// Which of WGSL's safety checks a kernel can do without.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Trust {
    /// A user's kernel, which keeps them all.
    Foreign,
    /// Its loops end, it divides by no zero, and it writes workgroup memory before it reads it.
    #[default]
    Ours,
    /// It also stays within its buffers and arrays, whatever they hold.
    InBounds,
}

/// One dispatch.
#[derive(Clone, Copy)]
pub(crate) struct Dispatch<'a> {
    pub pipeline: &'a Pipeline,
    pub buffers: &'a [&'a Memory],
    /// How many bytes of each buffer the kernel sees. A buffer that is not listed is seen whole.
    pub sizes: &'a [u64],
    pub words: &'a [u32],
    pub grid: [u32; 3],
    /// A rough count of the operations that it does, by which submits are kept short.
    pub work: u64,
}

/// Commands are queued. One that fails after its call has returned makes every later download fail.
pub(crate) trait Backend: Any + Send + Sync {
    fn limits(&self) -> Limits;
    /// Fails once the device is known to be lost.
    fn health(&self) -> Result<()>;
    /// Uninitialised memory, or `None` if there is no room.
    fn allocate(&self, bytes: u64) -> Result<Option<Box<Memory>>>;
    /// By how much `bytes` more would pass the system's budget for video memory. Zero if it tells of none.
    fn excess(&self, _bytes: u64) -> u64 {
        0
    }
    fn free(&self, memory: Vec<Box<Memory>>);
    /// Writes `bytes` from `offset` on, which is a multiple of 4.
    fn upload(&self, to: &Memory, offset: u64, bytes: &[u8]) -> Result<()>;
    fn copy(&self, from: &Memory, to: &Memory, bytes: u64) -> Result<()>;
    fn compile(&self, module: &Module<'_>) -> Result<Pipeline>;
    /// Does now what the driver would otherwise leave until a module's first dispatch. That takes a little longer in all.
    fn prime(&self, _: &Module<'_>) {}
    /// Tells that no more is compiled for now, which is the time to save what is kept between runs.
    fn after_compiling(&self) {}
    /// The routine of [`Limits::library`] for a product. See [`Product`] for how it is launched.
    fn library_product(&self, _: &Product) -> Option<Pipeline> {
        None
    }
    fn launch(&self, dispatch: &Dispatch<'_>) -> Result<()>;
    /// The most work that one dispatch should have for now. It is at least [`Limits::long_work`].
    fn longest_dispatch(&self) -> u64 {
        self.limits().long_work
    }
    /// These two surround the commands of one plan, which may well come again with other buffers and words.
    fn begin_plan(&self) {}
    fn end_plan(&self) {}
    /// Starts reading byte ranges, whose ends are multiples of 4, after all commands so far.
    fn download(&self, ranges: &[(&Memory, Range<u64>)]) -> Result<Box<dyn Download>>;
    /// Hands the queued commands to the device, unless it is paced.
    fn submit(&self);
    /// Returns when they have been handed over, paced or not.
    fn flush(&self) -> Result<()> {
        self.submit();
        self.health()
    }
    /// Waits while the host is too far ahead of the device. Call it with no lock held.
    fn throttle(&self);
    fn submits(&self) -> u64;
    /// Frees what it keeps for reuse besides the pool's buffers.
    fn empty_cache(&self) {}
    /// Does that, and waits until the driver has all the memory that was freed.
    fn reclaim(&self) {
        self.empty_cache();
    }
    /// How many bind groups it keeps.
    #[cfg(test)]
    fn bind_groups(&self) -> usize {
        0
    }
    /// The device's own clock. Without one, the executor times waits on the host.
    fn clock(&self) -> Option<&dyn Clock> {
        None
    }
    fn pacing(&self) -> Option<&dyn Pacing> {
        None
    }
}

/// Holds commands back, and submits them a budget of time at a time.
pub(crate) trait Pacing {
    /// Returns false if it had started already.
    fn start(&self) -> bool;
    fn stop(&self);
    /// Returns about how long what it has submitted will take.
    fn pump(&self, budget: Duration) -> Result<Duration>;
    fn backlog(&self) -> Duration;
    /// While it is started, whether this thread is another than the one that pumps.
    fn is_worker(&self) -> Option<bool>;
}

/// Timestamps or events, which time commands without a wait between them.
pub(crate) trait Clock {
    /// Queues a reading of the clock, which is taken when all commands so far have finished.
    fn mark(&self) -> Result<Mark>;
    /// Queues dispatches between two marks, with nothing else among them.
    fn launch_between_marks(&self, dispatches: &[Dispatch<'_>]) -> Result<[Mark; 2]>;
    /// Starts reading when each of `marks` was passed.
    fn read(&self, marks: &[Mark]) -> Result<Box<dyn Download<Moment>>>;
}

/// How long after the earliest of some marks one of them was passed, unless the device failed to note it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment(pub Option<Duration>);

impl Moment {
    /// `None` if either is missing, or if the clock ran backwards.
    pub fn until(self, end: Moment) -> Option<Duration> {
        end.0?.checked_sub(self.0?)
    }
}

/// What is on its way to the host. Bytes are those of the ranges that were asked for, one after another.
pub(crate) trait Download<T = u8>: Send {
    /// Blocks until `poll` can get further. For bytes, it is then ready.
    fn wait(&mut self);
    /// Asks the driver, without waiting, so that a `poll` that can't be woken learns of it.
    fn look(&mut self) {}
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Vec<T>>>;
}

/// An adapter that a [`Device`](crate::Device) can be opened on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AdapterInfo {
    /// The product's name.
    pub name: String,
    /// What sort of processor it is.
    pub kind: AdapterKind,
    /// The graphics API through which it is reached, such as `vulkan` or `metal`.
    pub backend: String,
    /// The driver's name and version, where it tells them.
    pub driver: String,
}

/// The sorts of adapter, from the most preferred to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AdapterKind {
    /// A GPU with its own memory.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A virtual GPU, or one that doesn't say.
    Other,
    /// A driver that runs kernels on the CPU.
    Software,
}

impl fmt::Display for AdapterInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            AdapterKind::Discrete => "discrete GPU",
            AdapterKind::Integrated => "integrated GPU",
            AdapterKind::Other => "GPU",
            AdapterKind::Software => "software",
        };
        write!(f, "{} [{kind}, {}", self.name, self.backend)?;
        if !self.driver.is_empty() {
            write!(f, ", {}", self.driver)?;
        }
        f.write_str("]")
    }
}
