//! The autotuner: tries the other candidates of kernels that keep being launched, and puts a faster one in their place.
//!
//! Another thread compiles the candidates. The rest is a state machine that the program's own thread steps for a slice of
//! time when a blocking read has just left the device idle. That thread takes the running job out of the shared state, so
//! no lock is held while it works.

mod contest;
mod entrants;
mod queue;
mod scratch;
#[cfg(test)]
mod tests;
mod trial;
mod verdicts;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use self::contest::{Contest, ContestStatus};
use self::entrants::{Entrants, Outcome, Subject};
use self::queue::{Entry, Queue};
use self::trial::Trials;
use self::verdicts::{Key, Verdict};
pub(super) use self::verdicts::{Standing, Verdicts};
use super::Device;
use super::launch::Instance;
use super::pipelines::{Built, Cores};
use super::plan::Executable;
use super::task::Task;
use crate::error::Result;
use crate::graph::{Formulas, Values};
use crate::kernels::Kernel;
use crate::platform::Instant;
use crate::site::OnExit;

/// A contest keeps so much memory between slices, unless the device has a memory limit.
const KEPT_SCRATCH_BYTES: usize = 32 << 20;

/// What a device's autotuner has done. None of its work shows in [`Stats`](crate::Stats).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TuningStats {
    /// Kernels that wait to be tuned.
    pub pending: u64,
    /// Kernels whose candidates have been compared.
    pub tuned: u64,
    /// Those of them for which a faster candidate was found.
    pub improved: u64,
    /// Kernels that got the verdict of an earlier comparison, by this program or another.
    pub recalled: u64,
    /// Candidates that gave other results than the kernel that they stand for, or didn't compile.
    pub rejected: u64,
    /// Sizes that came after a program's first and kept recurring, and so have been given kernels of their own.
    pub specialized: u64,
    /// Kernels that the driver has compiled for tuning, or for such sizes.
    pub pipelines_compiled: u64,
    /// Batches of commands handed to the driver for tuning.
    pub submits: u64,
    /// The time that tuning has taken from the program's own threads.
    pub time: Duration,
}

#[derive(Default)]
pub(super) struct Tuner {
    trials: Trials,
    state: Mutex<Search>,
    /// Tells that a slice has ended.
    released: Condvar,
}

#[derive(Default)]
struct Search {
    queue: Queue,
    /// Between slices, the job that is under way.
    job: Option<Job>,
    in_slice: bool,
    /// When an untuned kernel was first launched after the last read.
    busy_since: Option<Instant>,
    stats: TuningStats,
}

/// The tuning of one kernel.
struct Job {
    entry: Entry,
    activity: Activity,
}

enum Activity {
    Compiling(Task<Entrants>),
    Contest(Key, Box<Contest>),
}

impl Job {
    fn contest(&mut self) -> Option<&mut Contest> {
        if let Activity::Contest(_, contest) = &mut self.activity { Some(contest) } else { None }
    }
}

impl Tuner {
    pub fn submits(&self) -> u64 {
        self.state.lock().stats.submits
    }

    pub fn count(&self, count: impl FnOnce(&mut TuningStats)) {
        count(&mut self.state.lock().stats);
    }

    /// Counts a run of an executable's untuned kernels, and queues those that have now run twice.
    pub fn count_run(&self, executable: &Executable, words: &[u32]) {
        let (mut state, mut shared_words) = (self.state.lock(), None);
        for &launch in &executable.untuned {
            let choice = &executable.launches[launch].choice;
            if choice.winner.get().is_some() {
                continue;
            }
            state.busy_since.get_or_insert_with(Instant::now);
            if choice.runs.fetch_add(1, Relaxed) == 1 {
                let words = shared_words.get_or_insert_with(|| Arc::<[u32]>::from(words));
                state.queue.add(Entry::new(executable, launch, words.clone()), Instant::now());
            }
        }
    }

    pub fn release_memory(&self) {
        if let Some(contest) = self.state.lock().job.as_mut().and_then(Job::contest) {
            contest.release_memory();
        }
    }
}

impl Device {
    /// Tunes every kernel that has run twice and has no verdict yet, however long that takes. It also waits for the kernels
    /// that are being compiled for recurring sizes.
    ///
    /// A device tunes by itself, a little at a time. This is for a benchmark, or a program that wants its best speed
    /// from the start. Tuning changes no bit of any result.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let a = Tensor::rand([64, 64], &device)?;
    /// for _ in 0..2 {
    ///     a.matmul(&a)?;
    /// }
    /// device.tune()?;
    /// assert_eq!(device.tuning_stats().pending, 0);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn tune(&self) -> Result<()> {
        self.check_can_time()?;
        self.synchronize()?;
        self.finish_specializing();
        let tuner = &self.0.tuner;
        let mut state = tuner.state.lock();
        // The thread that is tuning may be waiting for this one to pump.
        while tuner.released.wait_while_for(&mut state, |state| state.in_slice, Duration::from_millis(10)).timed_out() {
            MutexGuard::unlocked(&mut state, || self.0.backend.flush())?;
        }
        state.in_slice = true;
        drop(state);
        self.run_slice(None);
        Ok(())
    }

    /// What the autotuner has done so far.
    pub fn tuning_stats(&self) -> TuningStats {
        let state = self.0.tuner.state.lock();
        TuningStats { pending: state.queue.len() as u64 + u64::from(state.job.is_some()), ..state.stats }
    }

    /// Tunes for a slice of time, if there is anything to tune and the budget allows it. The slice is half as long as the
    /// program's own call has been, or else one step.
    pub(super) fn tune_a_little(&self) {
        let mut state = self.0.tuner.state.lock();
        let Some(busy_since) = state.busy_since.take() else { return };
        if state.in_slice || (state.queue.is_empty() && state.job.is_none()) || self.is_measured() {
            return;
        }
        // The thread that pumps has frames to draw.
        if self.is_worker().is_some_and(|is_worker| !is_worker || !self.has_timestamps()) {
            return;
        }
        let now = Instant::now();
        let Some(allowance) = state.queue.allowance(now) else { return };
        state.queue.survey(now);
        state.in_slice = true;
        drop(state);
        self.run_slice(Some(allowance.min(now.duration_since(busy_since) / 2)));
    }

    /// Steps jobs for as long as allowed, or until nothing is left. The caller has set `in_slice`.
    fn run_slice(&self, allowance: Option<Duration>) {
        let (tuner, start) = (&self.0.tuner, Instant::now());
        let _release = OnExit(|| {
            let (mut state, time) = (tuner.state.lock(), start.elapsed());
            state.in_slice = false;
            state.stats.time += time;
            state.queue.spent += allowance.map_or(Duration::ZERO, |_| time);
            tuner.released.notify_all();
        });
        let keeps_memory =
            |contest: &Contest| contest.scratch_bytes() <= KEPT_SCRATCH_BYTES && !self.0.pool.has_limit();
        let mut job = tuner.state.lock().job.take();
        let mut longest_step = Duration::ZERO;
        loop {
            let step_start = Instant::now();
            let mut has_stepped = self.step(&mut job, allowance);
            while let Some(contest) = job.as_mut().and_then(Job::contest).filter(|contest| contest.is_waiting()) {
                contest.wait();
                has_stepped = self.step(&mut job, allowance);
            }
            longest_step = longest_step.max(step_start.elapsed());
            let has_time =
                allowance.is_none_or(|allowance| start.elapsed() + longest_step < allowance && !self.is_measured());
            let must_go_on =
                job.as_mut().and_then(Job::contest).is_some_and(|own| own.needs_scratch() && !keeps_memory(own));
            if !has_stepped || !(has_time || must_go_on) {
                break;
            }
        }
        if let Some(contest) = job.as_mut().and_then(Job::contest).filter(|contest| !keeps_memory(contest)) {
            contest.release_memory();
        }
        tuner.state.lock().job = job;
    }

    /// Takes one step, and returns whether there was one to take. Only without an `allowance` does it wait for a compiler.
    fn step(&self, slot: &mut Option<Job>, allowance: Option<Duration>) -> bool {
        let Some(Job { entry, activity }) = slot else {
            let Some(entry) = self.0.tuner.state.lock().queue.take(allowance.is_none()) else { return false };
            *slot = self.start_job(entry);
            return true;
        };
        let winner = match activity {
            Activity::Compiling(task) if allowance.is_some() && !task.is_finished() => return false,
            Activity::Compiling(task) => {
                let Entrants { outcome, pipelines_compiled, rejected } = task.wait().unwrap_or_default();
                self.0.tuner.count(|stats| {
                    stats.pipelines_compiled += pipelines_compiled;
                    stats.rejected += rejected;
                    stats.recalled += u64::from(matches!(outcome, Outcome::Recalled(_)));
                });
                match outcome {
                    Outcome::Ready { key, rule, candidates, buffers } => {
                        let run_time = allowance.unwrap_or(Duration::MAX);
                        let contest = Contest::new(rule, candidates, buffers, entry.words.clone(), run_time);
                        if self.0.pool.make_room(contest.scratch_bytes() as u64) {
                            *activity = Activity::Contest(key, Box::new(contest));
                            return true;
                        }
                        None
                    }
                    Outcome::Recalled(winner) => Some(winner),
                    Outcome::Unfit => None,
                }
            }
            Activity::Contest(key, contest) => {
                let progress = contest.step(self);
                self.0.tuner.count(|stats| stats.rejected += std::mem::take(&mut contest.rejected));
                if let Ok(ContestStatus::Going) = progress {
                    return true;
                }
                self.give_verdict(*key, progress)
            }
        };
        if let Some(choice) = entry.choice.upgrade() {
            winner.iter().for_each(|winner| self.0.planner.pipelines.remember(winner));
            choice.winner.get_or_init(|| winner.unwrap_or_else(|| choice.rule.clone()));
        }
        *slot = None;
        true
    }

    fn start_job(&self, entry: Entry) -> Option<Job> {
        let subject = Subject {
            planner: self.0.planner.clone(),
            plan: entry.plan.upgrade()?,
            launch: entry.launch,
            rule: entry.choice.upgrade()?.rule.at(&entry.values, self.backend())?,
            values: entry.values.clone(),
            limits: self.trusted_limits(),
        };
        Some(Job { entry, activity: Activity::Compiling(Task::start(|| subject.prepare())) })
    }

    /// Notes how a contest has ended, and returns its winner.
    fn give_verdict(&self, key: Key, end: Result<ContestStatus>) -> Option<Arc<Built>> {
        let verdicts = &self.0.planner.verdicts;
        let Ok(ContestStatus::Won(winner)) = end else {
            // Memory may be short only now, and other scalars may make a check tell more, so another run may try again.
            // A lost device is for the program's own next read to report.
            verdicts.remember(key, Verdict { candidate: 0, source: 0 });
            return None;
        };
        verdicts.save(key, Verdict::new(winner.number, winner.instance.kernel()));
        self.0.tuner.count(|stats| {
            stats.tuned += 1;
            stats.improved += u64::from(winner.number > 0);
        });
        Some(winner.instance.built)
    }

    /// Compiles a kernel whose sizes are constants for the tuner, unless its source is in the cache, where it is not put.
    fn build_aside(&self, kernel: Kernel) -> Result<Instance> {
        let (mut built, count) = self.0.planner.pipelines.build(vec![(kernel, Formulas::default())], Cores::One)?;
        self.0.tuner.count(|stats| stats.pipelines_compiled += count);
        Ok(Instance::new(built.remove(0), Values::default(), self.backend()))
    }

    /// Runs `work`, submits it, and counts the submits as the tuner's.
    fn aside<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = self.0.backend.submits();
        let result = work();
        self.0.backend.submit();
        self.0.tuner.state.lock().stats.submits += self.0.backend.submits() - before;
        result
    }
}
