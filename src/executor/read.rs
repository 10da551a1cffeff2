//! Reads values back, together with the findings of the checks that are still open.

use std::ops::Range;
use std::panic::Location;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use rustc_hash::FxHashSet;

use super::device::Shared;
use super::{Device, Readback, is_warming_up, pending, submit, warm};
use crate::backend::{Buffer, Download, Memory};
use crate::error::Result;
use crate::graph::{Check, CheckSet, Value};
use crate::platform::check_can_block;
use crate::site::in_op;

/// Which faults a read fails for, besides those that its data depends on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reports {
    /// Any that its thread has yet to hear of.
    AllFaults,
    /// No other, as a save needs.
    OwnFaults,
    /// No other, and its error reaches no caller, as when a tensor is printed. So no fault counts as reported.
    Nothing,
}

/// A read that has been started. It sees the value as it was then.
pub(crate) struct Reading {
    transfer: Result<Transfer>,
    /// The checks that the data depends on.
    needed: Vec<Arc<Check>>,
    /// Those that its thread had yet to hear the outcome of.
    unheard: Vec<Arc<Check>>,
    reports: Reports,
    device: Weak<Shared>,
}

/// A download of data and findings.
pub(super) struct Transfer {
    download: Box<dyn Download>,
    /// That of the findings, if the data may leave no room for them in one buffer.
    before: Option<Box<Transfer>>,
    /// Each with the bytes that its finding takes at the end of the download.
    checks: Vec<(Arc<Check>, usize)>,
    wanted: Range<usize>,
}

impl Reading {
    /// Blocks until awaiting it won't have to wait. The device is then idle, which is the autotuner's chance.
    pub fn wait(&mut self) -> Result<()> {
        let Ok(transfer) = &mut self.transfer else { return Ok(()) };
        check_can_block()?;
        transfer.download.wait();
        if let Some(shared) = self.device.upgrade() {
            Device(shared).tune_a_little();
        }
        Ok(())
    }

    pub async fn bytes(mut self) -> Result<Vec<u8>> {
        let bytes = std::future::poll_fn(|context| self.poll(context)).await;
        self.hand_over(bytes)
    }

    pub(super) fn look(&mut self) {
        if let Ok(transfer) = &mut self.transfer {
            transfer.download.look();
        }
    }

    /// It fails only for what the data depends on.
    pub(super) fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Vec<u8>>> {
        let transfer = self.transfer.as_mut().map_err(|error| error.clone())?;
        let bytes = ready!(transfer.poll(context))?;
        self.needed.iter().try_for_each(|check| check.finding().map(drop))?;
        Poll::Ready(Ok(bytes))
    }

    /// What the caller is given for the read's own `outcome`. Only now does a fault count as reported.
    pub(super) fn hand_over<T>(self, outcome: Result<T>) -> Result<T> {
        let mut first = None;
        for check in self.unheard.iter().filter(|check| !check.is_reported()) {
            let Err(error) = check.finding() else { continue };
            let is_own = outcome.as_ref().is_err_and(|own| check.failed_with(own));
            if self.reports == Reports::AllFaults || (self.reports == Reports::OwnFaults && is_own) {
                check.mark_reported();
                first.get_or_insert(error);
            }
        }
        first.map_or(outcome, Err)
    }
}

impl Transfer {
    /// Settles the checks, and gives the data.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Vec<u8>>> {
        if let Some(before) = &mut self.before {
            ready!(before.poll(context))?;
            self.before = None;
        }
        let mut bytes = ready!(self.download.poll(context))?;
        for (check, len) in self.checks.iter().rev() {
            let finding = bytes.drain(bytes.len() - len..);
            check.settle(finding.as_slice().chunks_exact(4).position(|word| word != [0; 4]));
        }
        bytes.truncate(self.wanted.end);
        bytes.drain(..self.wanted.start);
        Poll::Ready(Ok(bytes))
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
        in_op("synchronize_async", Location::caller(), || Readback::new(Ok(self.read_faults()), |_| Ok(())))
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

    /// Starts a read of no data, which ends after all work so far.
    pub(super) fn read_faults(&self) -> Reading {
        self.read(&[], Reports::AllFaults)
    }

    /// Starts reading ranges of the elements of several values, one after another. Each but the first must start on a
    /// word, and is padded to one before the next.
    pub(crate) fn read(&self, data: &[(&Value, Range<usize>)], reports: Reports) -> Reading {
        submit::before_read(self);
        pending::flush();
        let mut known = FxHashSet::default();
        let needed = data.iter().flat_map(|(value, _)| value.checks().iter());
        let needed: Vec<_> = needed.filter(|check| known.insert(Arc::as_ptr(check))).cloned().collect();
        let buffer = |(value, elements): &(&Value, Range<usize>)| {
            let size = value.dtype().size();
            Ok((self.force(value)?, elements.start * size..elements.end * size))
        };
        let buffers: Result<Vec<_>> = data.iter().map(buffer).collect();
        let unheard = self.unheard_checks();
        let mut checks = needed.clone();
        if reports == Reports::AllFaults {
            checks.extend(unheard.iter().filter(|check| !known.contains(&Arc::as_ptr(check))).cloned());
        }
        let transfer = buffers.and_then(|buffers| self.download(&buffers, checks));
        Reading { transfer, needed, unheard, reports, device: Arc::downgrade(&self.0) }
    }

    /// Runs this thread's pending work, and waits for the findings of `checks`. It reports none of them.
    pub(crate) fn await_findings(&self, checks: &CheckSet) -> Result<()> {
        pending::flush();
        let is_open = |check: &&Arc<Check>| matches!(check.finding(), Ok(Some(finding)) if !finding.has_failed());
        let open: Vec<_> = checks.iter().filter(is_open).cloned().collect();
        if !open.is_empty() {
            check_can_block()?;
            let mut transfer = self.download(&[], open)?;
            transfer.download.wait();
            pollster::block_on(std::future::poll_fn(|context| transfer.poll(context)))?;
        }
        Ok(())
    }

    /// Computes a value, even if it is another thread's pending work, and nothing that it doesn't need.
    pub(crate) fn force(&self, value: &Value) -> Result<Arc<Buffer>> {
        if value.outcome().is_none() {
            pending::flush();
            warm::for_real(|| self.run(&[value.downgrade()], false));
        }
        value.buffer()
    }

    pub(super) fn download(&self, data: &[(Arc<Buffer>, Range<usize>)], checks: Vec<Arc<Check>>) -> Result<Transfer> {
        let is_large = data.iter().any(|(_, bytes)| bytes.len() as u64 > self.0.limits.buffer_bytes / 2);
        if is_large && !checks.is_empty() {
            let before = Some(Box::new(self.download(&[], checks)?));
            return Ok(Transfer { before, ..self.download(data, Vec::new())? });
        }
        // The findings are held until their copies are queued, so that no plan takes their buffers over.
        let (mut open, mut findings) = (Vec::new(), Vec::new());
        for check in checks {
            if self.0.limits.runs_nothing && check.finding().is_ok() {
                // No kernel has written its finding.
                check.settle(None);
            } else if let Ok(Some(finding)) = check.finding() {
                open.push((check, 4 * finding.len()));
                findings.push((self.force(&finding)?, finding));
            }
        }
        let mut ranges = Vec::with_capacity(findings.len() + 1);
        let mut wanted = data.first().map_or(0, |(_, bytes)| bytes.start % 4)..0;
        for (buffer, bytes) in data.iter().filter(|(_, bytes)| !bytes.is_empty()) {
            let start = bytes.start / 4 * 4;
            ranges.push((buffer.memory(), start as u64..bytes.end.next_multiple_of(4) as u64));
            wanted.end = wanted.end.next_multiple_of(4) + bytes.end - start;
        }
        wanted.start = wanted.start.min(wanted.end);
        ranges.extend(findings.iter().map(|(buffer, finding)| (buffer.memory(), 0..4 * finding.len() as u64)));
        let download = self.0.backend.download(&ranges).map_err(|error| self.0.pool.explain(error))?;
        self.0.counters.lock().readbacks += 1;
        Ok(Transfer { download, before: None, checks: open, wanted })
    }
}
