//! What a device has done, in figures that don't depend on its speed.

use super::Device;

/// A device's counters. They count work that has been handed to the device, so not what `compile` still holds back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Kernel launches.
    pub dispatches: u64,
    /// Batches of commands handed to the driver.
    pub submits: u64,
    /// Reads that have brought something to the host, or waited for the device.
    pub readbacks: u64,
    /// Bytes that kernels and copies on the device have read, counting each element of an operand once.
    pub bytes_read: u64,
    /// Bytes that kernels and copies on the device have written.
    pub bytes_written: u64,
    /// Kernels that work has waited for the driver to compile. [`TuningStats`](crate::TuningStats) counts the others.
    pub pipelines_compiled: u64,
    /// Plans made for pending work that matched no cached plan.
    pub plans_built: u64,
    /// Buffers given to tensors and intermediate values, whether new or reused.
    pub allocations: u64,
    /// Bytes in the buffers that are in use now.
    pub live_bytes: u64,
    /// The most that `live_bytes` has been since the device was opened, or since [`Device::reset_peak_bytes`].
    pub peak_bytes: u64,
    /// Bytes in idle buffers that are kept for reuse.
    pub cached_bytes: u64,
}

impl Stats {
    /// What has happened since `earlier`. The three figures of memory in use are this snapshot's own.
    #[must_use]
    pub fn since(&self, earlier: &Stats) -> Stats {
        Stats {
            dispatches: self.dispatches.saturating_sub(earlier.dispatches),
            submits: self.submits.saturating_sub(earlier.submits),
            readbacks: self.readbacks.saturating_sub(earlier.readbacks),
            bytes_read: self.bytes_read.saturating_sub(earlier.bytes_read),
            bytes_written: self.bytes_written.saturating_sub(earlier.bytes_written),
            pipelines_compiled: self.pipelines_compiled.saturating_sub(earlier.pipelines_compiled),
            plans_built: self.plans_built.saturating_sub(earlier.plans_built),
            allocations: self.allocations.saturating_sub(earlier.allocations),
            ..*self
        }
    }
}

impl Device {
    /// A snapshot of the counters.
    pub fn stats(&self) -> Stats {
        let usage = self.0.pool.usage();
        let for_tuning = self.0.tuner.submits();
        Stats {
            submits: self.0.backend.submits().saturating_sub(for_tuning),
            allocations: usage.allocations,
            live_bytes: usage.live,
            peak_bytes: usage.peak,
            cached_bytes: usage.idle,
            ..*self.0.counters.lock()
        }
    }

    /// Starts [`Stats::peak_bytes`] again from the bytes that are in use now.
    pub fn reset_peak_bytes(&self) {
        self.0.pool.reset_peak();
    }
}
