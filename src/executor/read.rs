//! Reads values back, and reports with them the faults that couldn't be known at the call.
//!
//! A fault is reported once by the next read of the thread that caused it, and for ever by reads of what depends on it.

use std::ops::Range;
use std::panic::Location;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::thread::{self, ThreadId};

use rustc_hash::FxHashSet;

use super::device::Shared;
use super::{Device, Readback, is_warming_up, pending, submit, warm};
use crate::backend::{Buffer, Download, Memory};
use crate::error::{Error, Result};
use crate::graph::{Check, Value};
use crate::platform::check_can_block;
use crate::site::in_op;

/// With this many checks open, they are read in the background, so that a loop that never reads doesn't pile them up.
const SURVEY_AT: usize = 32;

#[derive(Default)]
pub(super) struct Faults {
    /// Checks that the thread that made them has not heard of.
    checks: Vec<(ThreadId, Arc<Check>)>,
    /// The first error in running each thread's work, until that thread hears of it.
    errors: Vec<(ThreadId, Error)>,
    survey: Option<Reading>,
}

/// A read that has been started. It sees the value as it was then.
pub(crate) struct Reading {
    download: Box<dyn Download>,
    /// The read of the verdicts, if the data may leave no room for them in one buffer.
    before: Option<Box<Reading>>,
    /// Each with the bytes that its verdict takes at the end of the download.
    checks: Vec<(Arc<Check>, usize)>,
    wanted: Range<usize>,
    device: Weak<Shared>,
}

impl Reading {
    /// Blocks until awaiting it won't have to wait. The device is then idle, which is the autotuner's chance.
    pub fn wait(&mut self) -> Result<()> {
        check_can_block()?;
        self.download.wait();
        if let Some(shared) = self.device.upgrade() {
            Device(shared).tune_a_little();
        }
        Ok(())
    }

    pub async fn bytes(mut self) -> Result<Vec<u8>> {
        std::future::poll_fn(|context| self.poll(context)).await
    }

    pub(super) fn look(&mut self) {
        self.download.look();
    }

    pub(super) fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Vec<u8>>> {
        if let Some(before) = &mut self.before {
            ready!(before.poll(context))?;
            self.before = None;
        }
        self.download.poll(context).map(|bytes| {
            let mut bytes = bytes?;
            for (check, len) in self.checks.iter().rev() {
                let verdict = bytes.drain(bytes.len() - len..);
                check.settle(verdict.as_slice().chunks_exact(4).position(|word| word != [0; 4]));
            }
            self.checks.iter().try_for_each(|(check, _)| check.verdict().map(drop))?;
            bytes.truncate(self.wanted.end);
            bytes.drain(..self.wanted.start);
            Ok(bytes)
        })
    }
}

impl Device {
    /// Runs this thread's pending work, and waits until the device has finished all that it was given. Like a read, it
    /// reports an index that was out of range or memory that ran out.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        in_op("synchronize", Location::caller(), || self.synchronize_async().wait())
    }

    /// The async twin of [`Device::synchronize`]. It covers the work before the call, whenever it is awaited.
    #[track_caller]
    pub fn synchronize_async(&self) -> Readback<()> {
        in_op("synchronize_async", Location::caller(), || Readback::new(self.read(None), |_| Ok(())))
    }

    /// Computes a value, and submits the command that `transfer` queues for its memory.
    pub(crate) fn transfer_from(&self, value: &Value, transfer: impl FnOnce(&Memory) -> Result<()>) -> Result<()> {
        pending::flush();
        if !is_warming_up() {
            transfer(self.force(value)?.memory())?;
            self.0.backend.submit();
        }
        Ok(())
    }

    /// Starts reading a range of a value's elements, or nothing.
    pub(crate) fn read(&self, data: Option<(&Value, Range<usize>)>) -> Result<Reading> {
        self.read_all(data.as_slice())
    }

    /// Starts reading ranges of several values, one after another. Each but the first must start on a word, and is
    /// padded to one before the next.
    pub(crate) fn read_all(&self, data: &[(&Value, Range<usize>)]) -> Result<Reading> {
        submit::before_read(self);
        pending::flush();
        let mut checks = self.faults_of_this_thread()?;
        let (mut known, mut buffers): (FxHashSet<_>, _) = (checks.iter().map(Arc::as_ptr).collect(), Vec::new());
        for (value, elements) in data {
            checks.extend(value.guards().checks().filter(|guard| known.insert(Arc::as_ptr(guard))).cloned());
            let size = value.dtype().size();
            buffers.push((self.force(value)?, elements.start * size..elements.end * size));
        }
        self.download(&buffers, checks)
    }

    /// Makes the next read of this thread settle `check`.
    pub(crate) fn watch(&self, check: Arc<Check>) {
        if !is_warming_up() {
            self.0.faults.lock().checks.push((thread::current().id(), check));
        }
    }

    /// Makes the next read of this thread return `error`.
    pub(super) fn report(&self, error: Error) {
        let (mut faults, me) = (self.0.faults.lock(), thread::current().id());
        if faults.errors.iter().all(|(thread, _)| *thread != me) {
            faults.errors.push((me, error));
        }
    }

    /// Settles open checks without waiting: it collects one background read, or starts the next.
    pub(super) fn survey_checks(&self) {
        let mut faults = self.0.faults.lock();
        if faults.checks.len() < SURVEY_AT {
            return;
        }
        if let Some(survey) = &mut faults.survey {
            if survey.poll(&mut Context::from_waker(Waker::noop())).is_pending() {
                return;
            }
            faults.survey = None;
        }
        // Of those that have failed, each thread need only hear of its first.
        let mut told = Vec::new();
        faults.checks.retain(|(thread, check)| match check.verdict() {
            Ok(verdict) => verdict.is_some_and(|verdict| !matches!(verdict.outcome(), Some(Err(_)))),
            Err(_) if told.contains(thread) => false,
            Err(_) => {
                told.push(*thread);
                true
            }
        });
        let computed = |check: &Arc<Check>| matches!(check.verdict(), Ok(Some(verdict)) if verdict.outcome().is_some());
        let open: Vec<_> = faults.checks.iter().map(|(_, check)| check.clone()).filter(computed).collect();
        drop(faults);
        if open.len() >= SURVEY_AT / 2 {
            let survey = self.download(&[], open).ok();
            self.0.faults.lock().survey = survey;
        }
    }

    fn faults_of_this_thread(&self) -> Result<Vec<Arc<Check>>> {
        let (mut faults, me) = (self.0.faults.lock(), thread::current().id());
        if let Some((_, error)) = faults.errors.extract_if(.., |(thread, _)| *thread == me).next() {
            return Err(error);
        }
        Ok(faults.checks.extract_if(.., |(thread, _)| *thread == me).map(|(_, check)| check).collect())
    }

    /// Computes a value, even if it is another thread's pending work, and nothing that it doesn't need.
    pub(crate) fn force(&self, value: &Value) -> Result<Arc<Buffer>> {
        if value.outcome().is_none() {
            pending::flush();
            warm::for_real(|| self.run(&[value.downgrade()], false));
        }
        value.buffer()
    }

    fn download(&self, data: &[(Arc<Buffer>, Range<usize>)], candidates: Vec<Arc<Check>>) -> Result<Reading> {
        let is_large = data.iter().any(|(_, bytes)| bytes.len() as u64 > self.0.limits.buffer_bytes / 2);
        if is_large && !candidates.is_empty() {
            let before = Some(Box::new(self.download(&[], candidates)?));
            return Ok(Reading { before, ..self.download(data, Vec::new())? });
        }
        // The verdicts are held until their copies are queued, so that no plan takes their buffers over.
        let (mut checks, mut verdicts) = (Vec::new(), Vec::new());
        for check in candidates {
            if let Some(verdict) = check.verdict()? {
                checks.push((check, 4 * verdict.len()));
                verdicts.push((self.force(&verdict)?, verdict));
            }
        }
        let mut ranges = Vec::with_capacity(verdicts.len() + 1);
        let mut wanted = data.first().map_or(0, |(_, bytes)| bytes.start % 4)..0;
        for (buffer, bytes) in data.iter().filter(|(_, bytes)| !bytes.is_empty()) {
            let start = bytes.start / 4 * 4;
            ranges.push((buffer.memory(), start as u64..bytes.end.next_multiple_of(4) as u64));
            wanted.end = wanted.end.next_multiple_of(4) + bytes.end - start;
        }
        wanted.start = wanted.start.min(wanted.end);
        ranges.extend(verdicts.iter().map(|(buffer, verdict)| (buffer.memory(), 0..4 * verdict.len() as u64)));
        let download = self.0.backend.download(&ranges).map_err(|error| self.0.pool.explain(error))?;
        self.0.counters.lock().readbacks += 1;
        Ok(Reading { download, before: None, checks, wanted, device: Arc::downgrade(&self.0) })
    }
}
