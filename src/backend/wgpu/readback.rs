//! Waits for a staging buffer to be mapped, by blocking or through a waker.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker, ready};

use futures_channel::oneshot;

use super::batch::{After, Command};
use super::stream::Stream;
use crate::backend::Download;
use crate::error::Result;

type Mapped = Result<(), wgpu::BufferAsyncError>;

pub(super) struct Readback {
    staging: wgpu::Buffer,
    bytes: usize,
    receiver: oneshot::Receiver<Mapped>,
    received: Option<Result<Mapped, oneshot::Canceled>>,
    /// The submit that fills `staging`, once there is one.
    submission: Arc<OnceLock<wgpu::SubmissionIndex>>,
    is_watched: bool,
    stream: Arc<Stream>,
}

impl Readback {
    /// The read of the first `bytes` of `staging`, and the command that must follow the copies into it.
    pub fn new(staging: wgpu::Buffer, bytes: usize, stream: Arc<Stream>) -> (Readback, Command) {
        let ((mapped, receiver), submission) = (oneshot::channel(), Arc::default());
        let map = After::Map { staging: staging.clone(), mapped, submission: Arc::clone(&submission) };
        let readback = Readback { staging, bytes, receiver, received: None, submission, is_watched: false, stream };
        (readback, Command::After(map))
    }
}

impl Download for Readback {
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
        let view = self.staging.get_mapped_range(..).map_err(|error| health.lose(error))?;
        let bytes = view[..self.bytes].to_vec();
        drop(view);
        let keep = || downloads.keep_download(&self.staging);
        Poll::Ready(health.scoped(keep).map(|()| bytes).map_err(|error| health.lose(error)))
    }
}
