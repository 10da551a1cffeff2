//! Copies bytes to a staging buffer, and waits for that to be mapped, by blocking or through a waker.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker, ready};

use futures_channel::oneshot;

use super::SMALL_UPLOAD;
use super::batch::{After, BufferOffset, Command};
use super::ending::{Sheltered, sheltered};
use super::ledger::{Expected, Proven};
use super::stream::Stream;
use crate::backend::Download;
use crate::error::Result;

type Mapped = Result<(), wgpu::BufferAsyncError>;

pub(super) struct ReadBuffer {
    staging: Sheltered<wgpu::Buffer>,
    bytes: usize,
    receiver: oneshot::Receiver<Mapped>,
    received: Option<Result<Mapped, oneshot::Canceled>>,
    /// The submit that fills `staging`, once there is one.
    submission: Arc<OnceLock<wgpu::SubmissionIndex>>,
    is_watched: bool,
    stream: Arc<Stream>,
}

impl Stream {
    /// Starts reading so many bytes from each place, after all commands so far.
    pub fn read_back(self: &Arc<Self>, mut sources: Vec<(BufferOffset, u64)>) -> Result<Box<dyn Download>> {
        let total = sources.iter().map(|(_, bytes)| bytes).sum::<u64>();
        // Even an empty download must wait for the work before it, so it takes a word from the arena.
        sources.extend((total == 0).then(|| ((self.arena.clone(), 0), 4)));
        let (data, map) = ReadBuffer::new(self, total)?;
        let receipt = self.gives_receipts.then(|| ReadBuffer::new(self, 4)).transpose()?;
        let receipt = self.enqueue(|batch| {
            let mut offset = 0;
            for (from, bytes) in sources {
                // A small copy goes with the work before it, whatever a budget says.
                let work = if bytes > SMALL_UPLOAD as u64 { bytes } else { 0 };
                batch.push(Command::Copy { from: Some(from), to: (data.staging.clone(), offset), bytes }, work);
                offset += bytes;
            }
            batch.push(map, 0);
            receipt.map(|(receipt, map)| {
                let expected = Expected::default();
                batch.push(Command::Receipt { to: (receipt.staging.clone(), 0), expected: expected.clone() }, 0);
                batch.push(map, 0);
                (receipt, expected)
            })
        })?;
        self.submit()?;
        Ok(match receipt {
            Some(_) => Box::new(Proven { data, receipt, health: self.health.clone() }),
            None => Box::new(data),
        })
    }
}

impl ReadBuffer {
    /// The read of a staging buffer for `bytes`, and the command that must follow the copies into it.
    fn new(stream: &Arc<Stream>, bytes: u64) -> Result<(ReadBuffer, Command)> {
        let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
        let staging = stream.staging(&stream.downloads, bytes.max(4), usage)?;
        let ((mapped, receiver), submission) = (oneshot::channel(), Arc::default());
        let map = After::Map { staging: staging.clone(), mapped, submission: Arc::clone(&submission) };
        let (staging, bytes, stream) = (staging.into(), bytes as usize, stream.clone());
        let readback = ReadBuffer { staging, bytes, receiver, received: None, submission, is_watched: false, stream };
        Ok((readback, Command::After(map)))
    }
}

impl Download for ReadBuffer {
    fn wait(&mut self) {
        if self.stream.state.lock().is_worker() {
            self.received.get_or_insert_with(|| pollster::block_on(&mut self.receiver));
        } else if self.submission.get().is_some() || self.stream.flush().is_ok() {
            self.stream.health.poll(self.submission.get());
        }
    }

    fn look(&mut self) {
        if self.stream.state.lock().pace.is_none() {
            self.stream.health.poll(None);
        }
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Vec<u8>>> {
        let Stream { health, downloads, poller, state, .. } = &*self.stream;
        health.check()?;
        let outcome = self.received.take().map_or_else(|| Pin::new(&mut self.receiver).poll(context), Poll::Ready);
        // A caller that can't be woken is only looking, and later submits will poll the device for it. So will a pump.
        if outcome.is_pending() && !self.is_watched && !context.waker().will_wake(Waker::noop()) {
            self.is_watched = true;
            let is_paced = state.lock().pace.is_some();
            self.submission.get().filter(|_| !is_paced).into_iter().for_each(|submit| poller.wait_for(submit));
        }
        ready!(outcome).map_err(|error| health.lose(error))?.map_err(|error| health.lose(error))?;
        let copy = || self.staging.get_mapped_range(..).map(|view| view[..self.bytes].to_vec());
        let bytes = sheltered(copy).map_err(|error| health.lose(error))?;
        let keep = || downloads.keep_download(&self.staging);
        Poll::Ready(health.scoped(keep).map(|()| bytes).map_err(|error| health.lose(error)))
    }
}
