//! Counts checks, which run on all cores.

use std::fmt::Display;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rushlight::Result;

#[derive(Default)]
pub struct Tally {
    passed: AtomicUsize,
    failed: AtomicUsize,
}

impl Tally {
    pub fn record(&self, what: impl Display, outcome: Result<()>) {
        match outcome {
            Ok(()) => self.passed.fetch_add(1, Relaxed),
            Err(error) => {
                println!("FAILED {what}: {error}");
                self.failed.fetch_add(1, Relaxed)
            }
        };
    }

    pub fn print(&self) -> ExitCode {
        let (passed, failed) = (self.passed.load(Relaxed), self.failed.load(Relaxed));
        println!("{passed} passed, {failed} failed");
        if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

/// Runs `worker` on a thread for each core. All take their jobs from the one list.
pub fn share_out<Job: Sync>(
    jobs: &[Job],
    worker: impl Fn(&mut dyn Iterator<Item = &Job>) -> Result<()> + Sync,
) -> Result<()> {
    let (jobs, cores) = (Mutex::new(jobs.iter()), std::thread::available_parallelism().map_or(1, usize::from));
    std::thread::scope(|scope| {
        let work = || worker(&mut std::iter::from_fn(|| jobs.lock().unwrap().next()));
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}
