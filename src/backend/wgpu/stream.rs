//! The queue of commands, and who may submit it or wait for it.
//!
//! While a device is paced, only the thread that pumps may submit: a submit from another would come in the middle of a
//! frame, and fail a `Surface::configure` that it meets. Other threads then wait for the pump, and never poll.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex};

use super::batch::{After, Batch};
use super::ending::Sheltered;
use super::health::Health;
use super::ledger::Ledger;
use super::pace::Pace;
use super::poller::Poller;
use super::speed::{Speed, WORTH_TIMING};
use super::staging::Shelf;
use crate::error::Result;
use crate::platform::{CAN_BLOCK, Instant};

const MAX_IN_FLIGHT: usize = 8;
/// The thread that pumps can't wait for itself, so it submits once it has queued this many commands.
const MAX_QUEUED: usize = 1 << 14;

pub(super) struct Stream {
    pub device: wgpu::Device,
    pub queue: Sheltered<wgpu::Queue>,
    pub arena: Sheltered<wgpu::Buffer>,
    pub health: Health,
    pub poller: Poller,
    pub uploads: Shelf,
    pub downloads: Shelf,
    pub speed: Arc<Speed>,
    /// Whether its state has a ledger.
    pub gives_receipts: bool,
    pub state: Sheltered<Mutex<Submissions>>,
    /// Tells that commands have left a paced queue.
    pub progress: Condvar,
    submits: AtomicU64,
}

#[derive(Default)]
pub(super) struct Submissions {
    pub batch: Batch,
    pub in_flight: VecDeque<wgpu::SubmissionIndex>,
    pub pace: Option<Pace>,
    pub ledger: Option<Ledger>,
}

impl Submissions {
    /// Whether this thread must leave submitting and polling to the pump.
    pub fn is_worker(&self) -> bool {
        self.pace.as_ref().is_some_and(|pace| !pace.is_this_thread())
    }
}

impl Stream {
    pub fn new(
        device: wgpu::Device,
        queue: wgpu::Queue,
        arena: wgpu::Buffer,
        health: Health,
        ledger: Option<Ledger>,
    ) -> Stream {
        Stream {
            speed: Arc::new(Speed::new(device.adapter_info().device_type == wgpu::DeviceType::DiscreteGpu)),
            gives_receipts: ledger.is_some(),
            device,
            queue: queue.into(),
            arena: arena.into(),
            poller: Poller::new(health.clone()),
            health,
            uploads: Shelf::default(),
            downloads: Shelf::default(),
            state: Mutex::new(Submissions { ledger, ..Submissions::default() }).into(),
            progress: Condvar::new(),
            submits: AtomicU64::new(0),
        }
    }

    pub fn submits(&self) -> u64 {
        self.submits.load(Relaxed)
    }

    /// Runs `record`, and submits the batch if that has filled it.
    pub fn enqueue<T>(&self, record: impl FnOnce(&mut Batch) -> T) -> Result<T> {
        let mut state = self.state.lock();
        self.health.check()?;
        let result = record(&mut state.batch);
        if state.pace.is_none() && state.batch.is_full(self.speed.allowance()) {
            self.submit_all(&mut state)?;
        }
        Ok(result)
    }

    /// Submits what is queued, unless that is for a pump to do.
    pub fn submit(&self) -> Result<()> {
        let mut state = self.state.lock();
        if state.pace.is_none() { self.submit_all(&mut state) } else { Ok(()) }
    }

    /// Returns when all commands so far have been submitted.
    pub fn flush(&self) -> Result<()> {
        let mut state = self.state.lock();
        let end = state.batch.taken() + state.batch.entries().len() as u64;
        self.progress.wait_while(&mut state, |state| state.is_worker() && state.batch.taken() < end);
        if state.is_worker() { self.health.check() } else { self.submit_all(&mut state) }
    }

    pub fn throttle(&self) {
        let mut state = self.state.lock();
        let is_ahead = |state: &Submissions| state.pace.as_ref().is_some_and(|pace| pace.is_ahead(&state.batch));
        self.progress.wait_while(&mut state, |state| state.is_worker() && is_ahead(state));
        if state.pace.is_some() {
            if !state.is_worker() && state.batch.entries().len() > MAX_QUEUED {
                // A failure is kept in `health`.
                drop(self.submit_all(&mut state));
            }
        } else if let Some(excess @ 1..) = state.in_flight.len().checked_sub(MAX_IN_FLIGHT).filter(|_| CAN_BLOCK) {
            let oldest = state.in_flight.drain(..excess).next_back();
            drop(state);
            self.health.poll(oldest.as_ref());
        }
    }

    /// Waits until the device has let go of the buffers that were dropped, if this thread may.
    pub fn finish(&self) {
        let mut state = self.state.lock();
        if CAN_BLOCK && !state.is_worker() && self.submit_all(&mut state).is_ok() {
            let last = state.in_flight.back().cloned();
            drop(state);
            self.health.poll(last.as_ref());
        }
    }

    pub fn submit_all(&self, state: &mut Submissions) -> Result<()> {
        while let count @ 1.. = state.batch.cut(usize::MAX, self.speed.allowance()) {
            self.submit_first(state, count)?;
        }
        self.health.check()
    }

    /// A submit that fails drops work that tensors count on, so the device is then as good as lost.
    pub fn submit_first(&self, state: &mut Submissions, count: usize) -> Result<()> {
        let submit = || {
            let (queued, start) = (state.batch.work(), Instant::now());
            let (submission, after) =
                state.batch.submit(count, &self.device, &self.queue, &self.arena, state.ledger.as_mut());
            if let work @ WORTH_TIMING.. = queued - state.batch.work() {
                let speed = self.speed.clone();
                self.queue.on_submitted_work_done(move || speed.learn(work, start, Instant::now()));
            }
            after.into_iter().for_each(|after| self.follow_up(after, &submission));
            submission
        };
        let outcome = self.health.check().and_then(|()| self.health.scoped(submit).map_err(|e| self.health.lose(e)));
        self.progress.notify_all();
        state.in_flight.push_back(outcome.inspect_err(|_| state.batch.abandon())?);
        self.submits.fetch_add(1, Relaxed);
        // `throttle` waits only for the newest of those in excess, and a loop that only reads never calls it.
        if state.in_flight.len() > MAX_IN_FLIGHT + 1 {
            state.in_flight.pop_front();
        }
        Ok(())
    }

    fn follow_up(&self, after: After, index: &wgpu::SubmissionIndex) {
        match after {
            After::Shelve(staging) => self.uploads.keep_upload(staging),
            After::Map { staging, mapped, submission } => {
                staging.map_async(wgpu::MapMode::Read, .., move |outcome| drop(mapped.send(outcome)));
                submission.get_or_init(|| index.clone());
            }
        }
    }
}
