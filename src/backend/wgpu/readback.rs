//! Waits for a staging buffer to be mapped, by blocking or through a waker.

use std::pin::Pin;
use std::sync::{Arc, OnceLock, mpsc};
use std::task::{Context, Poll, Waker, ready};

use futures_channel::oneshot;

use super::staging::Shelf;
use super::{Health, scoped};
use crate::backend::Download;
use crate::error::Result;

/// Waits for submissions. wgpu calls a mapping's callback only while somebody polls the device.
pub(super) struct Waiter {
    device: wgpu::Device,
    health: Health,
    /// Where a read leaves its staging buffer.
    pub downloads: Shelf,
    /// Feeds the thread that polls on behalf of futures. It starts on first use and ends with the device.
    background: OnceLock<Option<mpsc::Sender<wgpu::SubmissionIndex>>>,
}

impl Waiter {
    pub fn new(device: wgpu::Device, health: Health) -> Arc<Waiter> {
        Arc::new(Waiter { device, health, downloads: Shelf::default(), background: OnceLock::new() })
    }

    pub fn wait(&self, submission: &wgpu::SubmissionIndex) {
        // With a timeout, wgpu 30 panics if the time runs out just before another thread finds the queue empty.
        let wait = || wgpu::PollType::Wait { submission_index: Some(submission.clone()), timeout: None };
        while self.health.check().is_ok() {
            match self.device.poll(wait()) {
                Ok(_) => return,
                Err(wgpu::PollError::Timeout) => {}
                Err(error) => drop(self.health.lose(error)),
            }
        }
    }

    fn wait_in_background(&self, submission: wgpu::SubmissionIndex) {
        let sender = self.background.get_or_init(|| {
            let (sender, submissions) = mpsc::channel();
            let waiter = Waiter::new(self.device.clone(), self.health.clone());
            let serve = move || submissions.iter().for_each(|submission| waiter.wait(&submission));
            std::thread::Builder::new().name("rushlight-poll".into()).spawn(serve).ok().map(|_| sender)
        });
        if sender.as_ref().is_none_or(|sender| sender.send(submission.clone()).is_err()) {
            self.wait(&submission);
        }
    }
}

pub(super) struct Readback {
    staging: wgpu::Buffer,
    bytes: usize,
    mapped: oneshot::Receiver<Result<(), wgpu::BufferAsyncError>>,
    /// The submit that fills `staging`, until somebody waits for it.
    submission: Option<wgpu::SubmissionIndex>,
    waiter: Arc<Waiter>,
}

impl Readback {
    pub fn start(staging: wgpu::Buffer, bytes: usize, submission: wgpu::SubmissionIndex, waiter: Arc<Waiter>) -> Self {
        let (sender, mapped) = oneshot::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |outcome| drop(sender.send(outcome)));
        Readback { staging, bytes, mapped, submission: Some(submission), waiter }
    }
}

impl Download for Readback {
    fn wait(&mut self) {
        if let Some(submission) = self.submission.take() {
            self.waiter.wait(&submission);
        }
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Vec<u8>>> {
        let health = &self.waiter.health;
        health.check()?;
        let outcome = Pin::new(&mut self.mapped).poll(context);
        // A caller that can't be woken is only looking, and later submits will poll the device for it.
        if outcome.is_pending()
            && !context.waker().will_wake(Waker::noop())
            && let Some(submission) = self.submission.take()
        {
            self.waiter.wait_in_background(submission);
        }
        ready!(outcome).map_err(|error| health.lose(error))?.map_err(|error| health.lose(error))?;
        let view = self.staging.get_mapped_range(..).map_err(|error| health.lose(error))?;
        let bytes = view[..self.bytes].to_vec();
        drop(view);
        let keep = || self.waiter.downloads.keep_download(&self.staging);
        Poll::Ready(scoped(&self.waiter.device, keep).map(|()| bytes).map_err(|error| health.lose(error)))
    }
}
