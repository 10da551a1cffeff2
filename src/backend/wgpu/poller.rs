//! A thread that polls the device, since wgpu calls a callback only while somebody does. A browser needs none.

use std::sync::{Arc, OnceLock, Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::health::Health;
use crate::backend::exit;
use crate::platform::{CAN_BLOCK, Instant};

/// How closely the end of a paced submit is watched.
const INTERVAL: Duration = Duration::from_micros(150);
/// Without a size of its own, a new thread reads one from the environment.
const STACK_BYTES: usize = 1 << 20;

/// When the device finished all the work that it had at some point.
pub(super) type End = Arc<OnceLock<Instant>>;

enum Job {
    Wait(wgpu::SubmissionIndex),
    /// Polls without waiting, which would keep an application from presenting and from destroying anything.
    Watch(Weak<OnceLock<Instant>>),
}

/// The thread starts on first use.
pub(super) struct Poller {
    health: Health,
    thread: OnceLock<Option<(mpsc::Sender<Job>, JoinHandle<()>)>>,
}

impl Poller {
    pub fn new(health: Health) -> Poller {
        Poller { health, thread: OnceLock::new() }
    }

    /// Sees to it that the callbacks of `submission` are called.
    pub fn wait_for(&self, submission: &wgpu::SubmissionIndex) {
        if CAN_BLOCK && !self.give(Job::Wait(submission.clone())) {
            self.health.poll(Some(submission));
        }
    }

    /// Polls until `end` is known or dropped.
    pub fn watch(&self, end: &End) {
        _ = CAN_BLOCK && self.give(Job::Watch(Arc::downgrade(end)));
    }

    fn give(&self, job: Job) -> bool {
        let Some(_exit) = exit::hold_off() else { return false };
        let thread = self.thread.get_or_init(|| {
            exit::watch();
            let ((sender, jobs), health) = (mpsc::channel(), self.health.clone());
            let builder = thread::Builder::new().name("rushlight-poll".into()).stack_size(STACK_BYTES);
            Some((sender, builder.spawn(move || jobs.iter().for_each(|job| serve(&health, job))).ok()?))
        });
        thread.as_ref().is_some_and(|(sender, _)| sender.send(job).is_ok())
    }
}

fn serve(health: &Health, job: Job) {
    let poll = |submission| exit::hold_off().map(|_exit| health.poll(submission));
    match &job {
        Job::Wait(submission) => _ = poll(Some(submission)),
        Job::Watch(end) => {
            while health.check().is_ok() && end.upgrade().is_some_and(|end| end.get().is_none()) {
                thread::sleep(INTERVAL);
                let Some(()) = poll(None) else { return };
            }
        }
    }
}

impl Drop for Poller {
    /// Left alone, the thread could be closing the device while the process unloads the driver.
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.thread.take().flatten() {
            drop(sender);
            if thread.thread().id() != thread::current().id() {
                drop(thread.join());
            }
        }
    }
}
