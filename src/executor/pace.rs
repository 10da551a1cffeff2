//! Sharing a GPU with an application that draws frames.

use std::time::Duration;

use super::{Device, pending};
use crate::backend::Pacing;
use crate::error::{Result, ensure, invalid};
use crate::site::in_op;

/// Keeps a device in paced mode until it is dropped. See [`Device::pace`].
#[derive(Debug)]
#[must_use = "the device is paced only until this is dropped"]
pub struct Pacer {
    device: Device,
}

impl Device {
    /// Runs this thread's pending work and submits it, without waiting for it.
    ///
    /// Whatever an application submits afterwards on the same queue runs after that work. On a [paced](Device::pace)
    /// device, the thread that pumps submits all that is queued, and any other waits until the pump has.
    pub fn flush(&self) -> Result<()> {
        pending::flush();
        self.0.backend.flush()
    }

    /// Starts paced mode, in which work is only queued, and [`Pacer::pump`] submits it a little at a time.
    ///
    /// Other threads then never submit. They block in an op when they are about two budgets ahead, and in a read until
    /// the pump has got to it. The thread that pumped last (at first, this one) never waits for the pump: a blocking
    /// read there submits all that is queued. Dropping the pacer does so too, and lets every thread go on.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # use std::time::Duration;
    /// # let device = Device::new()?;
    /// let pacer = device.pace()?;
    /// let x = Tensor::ones([64, 64], &device)?;
    /// let worker = std::thread::spawn(move || x.matmul(&x)?.mean(..)?.item::<f32>());
    /// while !worker.is_finished() {
    ///     pacer.pump(Duration::from_millis(4))?; // once a frame
    /// }
    /// assert_eq!(worker.join().unwrap()?, 64.0);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn pace(&self) -> Result<Pacer> {
        in_op("pace", std::panic::Location::caller(), || {
            let pacing = self.pacing()?;
            // A trial waits for the device, which would hold up a frame.
            self.finish_trials()?;
            ensure!(pacing.start(), "the device is paced already: drop its Pacer first");
            Ok(Pacer { device: self.clone() })
        })
    }

    fn pacing(&self) -> Result<&dyn Pacing> {
        self.0.backend.pacing().ok_or_else(|| invalid!("only a wgpu device can be paced, and this is {}", self.info()))
    }

    /// If the device is paced, whether this thread is another than the one that pumps.
    pub(super) fn is_worker(&self) -> Option<bool> {
        self.0.backend.pacing()?.is_worker()
    }
}

impl Pacer {
    /// Submits about `budget` of the device's time, without waiting for it, and returns its estimate of that time.
    ///
    /// It cuts the queue between any two dispatches. It submits less while earlier work is still running, and one
    /// dispatch if that alone is longer than the budget. A budget of zero pauses the work. Times are learnt as kernels
    /// run, so the first few steps take more frames than later ones.
    pub fn pump(&self, budget: Duration) -> Result<Duration> {
        self.device.pacing()?.pump(budget)
    }

    /// About how long the work that is queued will take. A program with one thread queues more when this is short.
    pub fn backlog(&self) -> Duration {
        self.device.pacing().map_or(Duration::ZERO, Pacing::backlog)
    }
}

impl Drop for Pacer {
    fn drop(&mut self) {
        self.device.pacing().into_iter().for_each(Pacing::stop);
    }
}
