//! Times work on a device: by its own clock if it has one, and otherwise by the host's, around waits.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::{Device, pending};
use crate::backend::{Dispatch, Download, Mark, Moment};
use crate::error::{Error, Result, ensure};
use crate::modes;
use crate::platform::{CAN_BLOCK, Instant, check_can_block};
use crate::site::OnExit;

/// Whether this thread is inside [`Device::time`], which submits its work when it ends.
pub(super) fn is_timing() -> bool {
    modes::get(|modes| modes.timed)
}

/// Times that the host has taken itself.
struct Known(Vec<Moment>);

impl Download<Moment> for Known {
    fn wait(&mut self) {}

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<Result<Vec<Moment>>> {
        Poll::Ready(Ok(std::mem::take(&mut self.0)))
    }
}

/// Blocks until a download has arrived.
pub(super) fn wait_for<T>(mut download: Box<dyn Download<T>>) -> Result<Vec<T>> {
    check_can_block()?;
    loop {
        download.wait();
        if let Poll::Ready(outcome) = download.poll(&mut Context::from_waker(Waker::noop())) {
            return outcome;
        }
    }
}

fn span(moments: &[Moment]) -> Result<Duration> {
    let missing = || Error::Backend { reason: "the work has run, but the device's clock gave no time for it".into() };
    moments[0].until(moments[1]).ok_or_else(missing)
}

impl Device {
    /// Whether [`time`](Device::time) reads the device's own clock. If not, it measures wall time between two waits,
    /// which includes the host's work.
    pub fn has_timestamps(&self) -> bool {
        self.0.backend.clock().is_some()
    }

    /// Runs `body`, waits for its work, and returns its result with the time that the device took.
    ///
    /// The time runs from the end of all earlier work to the end of the closure's, so it includes any time in which the
    /// device waited for the host or served another thread. Run the closure once beforehand, to compile its kernels.
    /// Return its results from it: work on a tensor that nothing holds is never done. It is an error if the device
    /// fails to write a timestamp.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let a = Tensor::rand([256, 256], &device)?;
    /// a.matmul(&a)?;
    /// let (product, time) = device.time(|| a.matmul(&a))?;
    /// println!("{:.1} GFLOP/s", 2e-9 * 256f64.powi(3) / time.as_secs_f64());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn time<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
        check_can_block()?;
        self.finish_specializing();
        let _measuring = self.measuring();
        let (result, marks) = self.between_marks(body)?;
        let times = wait_for(self.read_marks(&marks)?)?;
        self.synchronize()?;
        Ok((result, span(&times)?))
    }

    /// The async twin of [`Device::time`]. The closure runs at the call. A device without timestamps blocks there too.
    pub fn time_async<T, F: FnOnce() -> Result<T>>(
        &self,
        body: F,
    ) -> impl Future<Output = Result<(T, Duration)>> + use<T, F> {
        let started = self
            .between_marks(body)
            .and_then(|(result, marks)| Ok((result, self.read_marks(&marks)?, self.read_faults())));
        async {
            let (result, mut times, faults) = started?;
            let times = std::future::poll_fn(|context| times.poll(context)).await?;
            faults.bytes().await?;
            Ok((result, span(&times)?))
        }
    }

    fn between_marks<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<(T, [Mark; 2])> {
        self.check_can_time()?;
        let _measuring = self.measuring();
        pending::flush();
        let _outer = modes::set(|modes| &mut modes.timed, true);
        let start = self.mark()?;
        let result = body()?;
        pending::flush();
        Ok((result, [start, self.mark()?]))
    }

    /// Without a clock, timing takes waits that return at once when the device is done.
    pub(super) fn check_can_time(&self) -> Result<()> {
        ensure!(
            self.has_timestamps() || (CAN_BLOCK && self.is_worker() != Some(true)),
            "a browser or a paced worker can time work only with timestamps, and this device has none"
        );
        Ok(())
    }

    /// Counts a measurement as running until the guard is dropped, so that nothing else is started on the device.
    pub(super) fn measuring(&self) -> impl Drop {
        self.0.measurements.fetch_add(1, Relaxed);
        OnExit(|| _ = self.0.measurements.fetch_sub(1, Relaxed))
    }

    pub(super) fn is_measured(&self) -> bool {
        self.0.measurements.load(Relaxed) > 0
    }

    /// The moment at which the device has finished all commands so far. Without a clock it waits for that moment.
    pub(super) fn mark(&self) -> Result<Mark> {
        match self.0.backend.clock() {
            Some(clock) => clock.mark(),
            None => wait_for(self.0.backend.download(&[])?).map(|_| Arc::new(Instant::now()) as Mark),
        }
    }

    pub(super) fn launch_between_marks(&self, dispatches: &[Dispatch<'_>]) -> Result<[Mark; 2]> {
        if let Some(clock) = self.0.backend.clock() {
            return clock.launch_between_marks(dispatches);
        }
        let start = self.mark()?;
        dispatches.iter().try_for_each(|dispatch| self.0.backend.launch(dispatch))?;
        Ok([start, self.mark()?])
    }

    /// Starts reading when each of `marks` was passed.
    pub(super) fn read_marks(&self, marks: &[Mark]) -> Result<Box<dyn Download<Moment>>> {
        if let Some(clock) = self.0.backend.clock() {
            return clock.read(marks);
        }
        let moments: Vec<Instant> = marks.iter().filter_map(|mark| mark.downcast_ref().copied()).collect();
        Ok(Box::new(Known(moments.iter().map(|moment| Moment(Some(moment.duration_since(moments[0])))).collect())))
    }
}
