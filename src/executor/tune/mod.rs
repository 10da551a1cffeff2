//! The autotuner: tries the other candidates of kernels that keep being launched, and puts a faster one in their place.
//!
//! It has no thread. It is a state machine that a thread steps for a slice of time when a blocking read has just left the
//! device idle. That thread takes the running contest out of the shared state, so no lock is held while it works.

mod contest;
mod queue;
mod scratch;
#[cfg(test)]
mod tests;
mod trial;
mod verdicts;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use self::contest::{Candidate, Contest, Progress};
use self::queue::{Entry, Queue};
use self::scratch::Operand;
use self::trial::Trials;
pub(super) use self::verdicts::Key;
use self::verdicts::{Verdict, Verdicts};
use super::Device;
use super::plans::{Built, Executable};
use crate::backend::AdapterInfo;
use crate::compiler::{self, Action, Lowered};
use crate::disk::stable_hash;
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Op, Program};
use crate::kernels::{Kernel, probe};
use crate::platform::Instant;
use crate::site::OnExit;

/// A kernel with less work than this costs little more than its launch.
const WORTH_TUNING: u64 = 1 << 20;
const MAX_SCRATCH_BYTES: usize = 2 * probe::MAX_BYTES;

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
    /// Kernels that the driver has compiled for tuning.
    pub pipelines_compiled: u64,
    /// Batches of commands handed to the driver for tuning.
    pub submits: u64,
    /// The time that tuning has taken.
    pub time: Duration,
}

pub(super) struct Tuner {
    enabled: bool,
    verdicts: Verdicts,
    trials: Trials,
    state: Mutex<State>,
    /// Tells that a slice has ended.
    released: Condvar,
}

#[derive(Default)]
struct State {
    queue: Queue,
    /// Between slices, the contest that is under way.
    running: Option<(Entry, Contest)>,
    in_slice: bool,
    stats: TuningStats,
}

impl Tuner {
    pub fn new(enabled: bool, adapter: &AdapterInfo, cache: Option<&Path>) -> Tuner {
        let verdicts = Verdicts::new(adapter, cache.filter(|_| enabled));
        Tuner { enabled, verdicts, trials: Trials::default(), state: Mutex::default(), released: Condvar::new() }
    }

    pub fn submits(&self) -> u64 {
        self.state.lock().stats.submits
    }

    /// Puts the known winners into a new plan, and returns the places and keys of the kernels that have none yet.
    pub fn recall(
        &self,
        actions: &mut [Action<Kernel>],
        lower: impl Fn() -> Lowered,
        specialize: bool,
    ) -> Vec<(usize, Key)> {
        let (mut lowered, mut untuned) = (None, Vec::new());
        for (place, action) in actions.iter_mut().enumerate().filter(|_| self.enabled) {
            let Action::Launch(kernel) = action else { continue };
            if kernel.candidates < 2 || kernel.work < WORTH_TUNING {
                continue;
            }
            let key = self.verdicts.key(kernel);
            let recalled = self.verdicts.get(key).is_some_and(|verdict| {
                let mut winner = || winner(lowered.get_or_insert_with(&lower), place, specialize, kernel, verdict);
                verdict.candidate == 0 || winner().map(|winner| *kernel = winner).is_some()
            });
            if recalled {
                self.state.lock().stats.recalled += 1;
            } else {
                untuned.push((place, key));
            }
        }
        untuned
    }

    /// Counts a run of a plan that has untuned kernels.
    pub fn count_run(&self, executable: &Arc<Executable>, words: &[u32]) {
        if executable.runs.fetch_add(1, Relaxed) == 1 {
            self.state.lock().queue.add(executable, words, Instant::now());
        }
    }
}

/// The candidate that a verdict names, if this kernel has it.
fn winner(lowered: &Lowered, action: usize, specialize: bool, rule: &Kernel, verdict: Verdict) -> Option<Kernel> {
    let numbers = [verdict.candidate].into_iter().chain(1..rule.candidates);
    let mut kernels = numbers.filter_map(|number| lowered.kernel(action, specialize, number));
    kernels.find(|kernel| stable_hash(&[kernel.source.as_bytes()]) == verdict.source)
}

impl Device {
    /// Tunes every kernel that has run twice and has no verdict yet, however long that takes.
    ///
    /// A device tunes by itself, a little at a time. This is for a benchmark, or a program that wants its best speed
    /// from the start. Tuning changes no bit of any result, unless it gives a product to the device's library.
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
        TuningStats { pending: state.queue.len() as u64 + u64::from(state.running.is_some()), ..state.stats }
    }

    /// Tunes for a slice of time, if there is anything to tune and the budget allows it.
    pub(super) fn tune_a_little(&self) {
        let mut state = self.0.tuner.state.lock();
        if state.in_slice || (state.queue.is_empty() && state.running.is_none()) || self.is_measured() {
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
        self.run_slice(Some(allowance));
    }

    /// Steps contests for as long as allowed, or until nothing is left. The caller has set `in_slice`.
    fn run_slice(&self, allowance: Option<Duration>) {
        let (tuner, start) = (&self.0.tuner, Instant::now());
        let _release = OnExit(|| {
            let (mut state, time) = (tuner.state.lock(), start.elapsed());
            state.in_slice = false;
            state.stats.time += time;
            state.queue.spent += allowance.map_or(Duration::ZERO, |_| time);
            tuner.released.notify_all();
        });
        let mut running = tuner.state.lock().running.take();
        let may_go_on = || allowance.is_none_or(|allowance| start.elapsed() < allowance && !self.is_measured());
        while running.as_ref().is_some_and(|(_, contest)| contest.is_waiting()) || may_go_on() {
            if !self.step(&mut running, allowance.is_none()) {
                break;
            }
            running.iter_mut().for_each(|(_, contest)| contest.wait());
        }
        running.iter_mut().for_each(|(_, contest)| contest.rest());
        tuner.state.lock().running = running;
    }

    /// Takes one step, without waiting. Returns whether there was one to take.
    fn step(&self, running: &mut Option<(Entry, Contest)>, any: bool) -> bool {
        let tuner = &self.0.tuner;
        let Some((entry, contest)) = running else {
            let Some(entry) = tuner.state.lock().queue.take(any) else { return false };
            *running = self.contest(&entry).map(|contest| (entry, contest));
            return true;
        };
        let progress = contest.step(self);
        tuner.state.lock().stats.rejected += std::mem::take(&mut contest.rejected);
        match progress {
            Ok(Progress::Going) => return true,
            Ok(Progress::Won(candidate, built)) => {
                tuner.verdicts.save(entry.key, Verdict { candidate, source: stable_hash(&[built.source.as_bytes()]) });
                self.install(entry, built);
                let stats = &mut tuner.state.lock().stats;
                stats.tuned += 1;
                stats.improved += u64::from(candidate > 0);
            }
            // Memory may be short only now, and other scalars may make a check tell more, so another run may try again.
            // A lost device is for the program's own next read to report.
            Ok(Progress::Void) | Err(_) => tuner.verdicts.remember(entry.key, Verdict { candidate: 0, source: 0 }),
        }
        *running = None;
        true
    }

    /// The contest for an entry, unless it needs none or can't have one.
    fn contest(&self, entry: &Entry) -> Option<Contest> {
        let (executable, action) = (entry.executable.upgrade()?, entry.action);
        let (rule, specialize) = (&executable.launch(action)?.rule, executable.specialize);
        let lower = || compiler::lower(&executable.program, &self.trusted_limits());
        if let Some(verdict) = self.0.tuner.verdicts.get(entry.key) {
            let winner = (verdict.candidate > 0).then(|| winner(&lower(), action, specialize, &rule.kernel, verdict));
            if !matches!(winner, Some(None)) {
                self.0.tuner.state.lock().stats.recalled += 1;
                self.install(entry, self.build_aside(winner??).ok()?);
                return None;
            }
        }
        let lowered = lower();
        let operand = |(&buffer, &written)| {
            let value = lowered.first_value(buffer);
            Operand { buffer, dtype: value.dtype, bytes: value.bytes(), written }
        };
        let mut operands: Vec<Operand> = rule.kernel.buffers.iter().zip(&rule.kernel.writable).map(operand).collect();
        let candidate = |number| {
            let kernel = lowered.kernel(action, specialize, number)?;
            Some(Candidate { number, tolerance: kernel.sequence.tolerance, kernel })
        };
        let mut candidates: Vec<Candidate> = (1..rule.kernel.candidates).filter_map(candidate).collect();
        // The library, of which there is one at most, has the most to gain.
        candidates.sort_by_key(|candidate| candidate.kernel.sequence.stages.is_empty());
        operands.extend(candidates.first().into_iter().flat_map(|first| Operand::temporaries(&first.kernel)));
        let bytes: usize = operands.iter().map(|operand| operand.bytes << usize::from(operand.written)).sum();
        let has_integers = operands.iter().any(|operand| operand.dtype == DType::I32);
        // The kernels that fill and compare buffers bind each one whole.
        let is_large = bytes > MAX_SCRATCH_BYTES || rule.kernel.windows.iter().any(|&windows| windows > 1);
        if is_large
            || !self.0.pool.make_room(bytes as u64)
            || (has_integers && !takes_any_integers(&executable.program, &lowered, action))
        {
            return None;
        }
        Some(Contest::new(rule.clone(), candidates, operands, entry.words.clone()))
    }

    fn install(&self, entry: &Entry, winner: Arc<Built>) {
        self.0.plans.remember(&winner);
        if let Some(launch) = entry.executable.upgrade().as_ref().and_then(|plan| plan.launch(entry.action)) {
            launch.tuned.get_or_init(|| winner);
        }
    }

    /// Compiles a kernel for the tuner, unless its source is in the cache, where it is not put.
    fn build_aside(&self, kernel: Kernel) -> Result<Arc<Built>> {
        let (built, is_new) = self.compile_kernel(kernel)?;
        self.0.tuner.state.lock().stats.pipelines_compiled += u64::from(is_new);
        Ok(built)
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

/// Whether made-up integers are safe in a launch. Indices from users are clamped, but sorts and the like trust the
/// positions that other kernels have given them.
fn takes_any_integers(program: &Program, lowered: &Lowered, action: usize) -> bool {
    lowered.covers(action).into_iter().all(|id| match &program.insts[id].op {
        Op::Map(_) | Op::Write | Op::Contract(_) | Op::Resample(_) => true,
        Op::Reduce(reduce) => !reduce.fold.gives_index(),
        _ => false,
    })
}
