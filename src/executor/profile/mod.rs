//! The profiler: which kernels a closure launched, how long each took, and which lines of the program they came from.
//!
//! While the closure runs, launches are only put between marks and noted. All the rest is worked out afterwards.

mod gather;
mod listing;
mod log;
mod table;
mod trace;

use std::sync::Arc;
use std::time::Duration;

pub(super) use self::log::{Run, Span};
use super::time::wait_for;
use super::{Device, pending};
use crate::backend::{AdapterInfo, Download, Mark, Moment};
use crate::error::Result;
use crate::platform::check_can_block;
use crate::site::Origin;

type Times = Box<dyn Download<Moment>>;

/// What a device did for a closure. See [`Device::profile`].
///
/// `Display` gives a table of the kernels, each with its first few source lines. `{:#}` gives all of the lines.
#[derive(Clone, Debug)]
pub struct Profile {
    adapter: AdapterInfo,
    timestamps: bool,
    kernels: Vec<KernelProfile>,
    calls: Vec<Timing>,
    plans: Vec<String>,
}

/// The calls of one kernel that had the same shapes and came from the same lines.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelProfile {
    /// What sort of kernel it is, such as `elementwise`. A copy between buffers is called `copy`.
    pub name: String,
    /// The shapes that it works on, for people to read.
    pub shapes: String,
    /// The device's time in all of its calls, but for those that are `untimed`.
    pub time: Duration,
    /// How often it ran.
    pub calls: u64,
    /// Those of its calls for which the device failed to write a timestamp.
    pub untimed: u64,
    /// The workgroups of one call. A copy and a call of the device's library have none.
    pub workgroups: u64,
    /// The bytes that all of its calls read, counted as in [`Stats`](crate::Stats).
    pub bytes_read: u64,
    /// The bytes that all of its calls wrote.
    pub bytes_written: u64,
    /// The ops whose work is fused into it, in program order.
    pub origins: Vec<Origin>,
    source: Option<Arc<str>>,
}

/// One timed call of a kernel, by its place in the table.
#[derive(Clone, Debug)]
struct Timing {
    kernel: usize,
    start: Duration,
    time: Duration,
}

impl KernelProfile {
    /// Its source. A copy has none.
    pub fn wgsl(&self) -> Option<&str> {
        self.source.as_deref()
    }
}

impl Profile {
    /// The kernels, the one that took longest first. The table and the plans number them in this order, from 0.
    pub fn kernels(&self) -> &[KernelProfile] {
        &self.kernels
    }

    /// The time of all kernels together.
    pub fn time(&self) -> Duration {
        self.kernels.iter().map(|kernel| kernel.time).sum()
    }

    /// A listing of each plan that ran, in the order of their first runs: its allocations, launches and frees.
    ///
    /// A `compile` has one plan, and so has each eager op. The text is for people, and its form may change.
    pub fn plans(&self) -> &[String] {
        &self.plans
    }
}

impl Device {
    /// Runs `body`, waits for its work, and returns its result with a profile of the kernels that this thread launched
    /// on this device.
    ///
    /// The work is planned and fused as it would be otherwise. Each kernel is timed by itself: by timestamps if the
    /// device [has them](Device::has_timestamps), and otherwise between two waits, which hold up other threads too.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let x = Tensor::rand([64, 64], &device)?;
    /// let (y, profile) = device.profile(|| compile(|| x.matmul(&x)?.relu()))?;
    /// println!("{profile}");
    /// let ops: Vec<&str> = profile.kernels()[0].origins.iter().map(|origin| origin.site.op()).collect();
    /// assert_eq!(ops, ["matmul", "relu"]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn profile<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<(T, Profile)> {
        check_can_block()?;
        self.finish_specializing();
        let _measuring = self.measuring();
        let (result, runs, times) = self.logged(body)?;
        let times = wait_for(times)?;
        self.synchronize()?;
        Ok((result, gather::profile(self, &runs, &times)))
    }

    /// The async twin of [`Device::profile`]. The closure runs at the call. A device without timestamps blocks there too.
    pub fn profile_async<T, F: FnOnce() -> Result<T>>(
        &self,
        body: F,
    ) -> impl Future<Output = Result<(T, Profile)>> + use<T, F> {
        let (started, device) = (self.logged(body).map(|logged| (logged, self.read_faults())), self.clone());
        async move {
            let ((result, runs, mut times), faults) = started?;
            let times = std::future::poll_fn(|context| times.poll(context)).await?;
            faults.bytes().await?;
            Ok((result, gather::profile(&device, &runs, &times)))
        }
    }

    /// Runs `body`, and starts reading the times at which each of its spans began and ended.
    fn logged<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<(T, Vec<Run>, Times)> {
        self.check_can_time()?;
        let _measuring = self.measuring();
        pending::flush();
        let (result, runs) = log::keep(self, || body().inspect(|_| pending::flush()));
        let marks: Vec<Mark> = runs.iter().flat_map(|run| &run.spans).flat_map(|span| span.marks.clone()).collect();
        Ok((result?, runs, self.read_marks(&marks)?))
    }
}
