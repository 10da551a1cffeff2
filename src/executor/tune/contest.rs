//! Tunes one kernel, a step at a time. A step runs one candidate once, or takes in what came of that, so none takes much
//! longer than the kernel does in the program. It never waits, unless the device has no clock of its own.
//!
//! Each candidate must first give the results of the rule's kernel, on two sets of data. It then meets the fastest so far
//! in rounds.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::scratch::{Scratch, ScratchBuffer};
use crate::backend::{Download, Moment};
use crate::error::Result;
use crate::executor::Device;
use crate::executor::launch::Instance;
use crate::kernels::probe::{Spread, Tally};

/// A candidate wins a round if it takes at most this share of the champion's time.
const CLEAR_GAIN: f64 = 0.95;
/// It takes over after so many wins, and is out after so many other rounds.
const WINS: usize = 6;
const LOSSES: usize = 2;
/// A round for which the device's clock gave no time is run again, so many times in all.
const UNTIMED_ROUNDS: usize = 4;
/// A short kernel is repeated within a step, until it takes about this long.
const LONGEST_RUN: Duration = Duration::from_millis(1);
const MAX_REPEATS: usize = 64;
/// A check counts only if one in so many of the words that the kernel wrote would have shown a mistake.
const TELLING: u64 = 16;

#[derive(Clone)]
pub(super) struct Candidate {
    /// Its number among the kernel's candidates.
    pub number: usize,
    pub instance: Instance,
}

pub(super) struct Contest {
    rule: Instance,
    buffers: Vec<ScratchBuffer>,
    words: Arc<[u32]>,
    /// The next is the last.
    untried: Vec<Candidate>,
    champion: Candidate,
    challenger: Option<Challenger>,
    /// How long a timed run should take, and how often the kernel fits in that, once a first run has shown it.
    run_time: Duration,
    repeats: Option<usize>,
    untimed_rounds: usize,
    awaited: Option<Expected>,
    scratch: Option<Scratch>,
    pub rejected: u64,
}

struct Challenger {
    candidate: Candidate,
    /// The sets of data on which it has given the rule's results, and whether one of them could have shown a mistake.
    checks: usize,
    is_told: bool,
    /// Whether the scratch memory holds the rule's results for the next check.
    has_reference: bool,
    /// The times of the champion and of the challenger, in the round that is under way.
    times: [Option<Duration>; 2],
    wins: usize,
    losses: usize,
}

enum Expected {
    /// The end of the rule's run.
    Reference(Box<dyn Download>),
    Counts(Box<dyn Download>),
    Time {
        marks: Box<dyn Download<Moment>>,
        side: usize,
    },
}

pub(super) enum ContestStatus {
    /// There is more to do. [`Contest::wait`] blocks until the next step can get on.
    Going,
    Won(Candidate),
    /// The kernel makes nothing of the made-up data by which a candidate could be checked, or the clock doesn't work.
    Void,
}

impl Contest {
    /// A short kernel is repeated for at most `run_time`.
    pub fn new(
        rule: Instance,
        mut candidates: Vec<Candidate>,
        buffers: Vec<ScratchBuffer>,
        words: Arc<[u32]>,
        run_time: Duration,
    ) -> Contest {
        candidates.reverse();
        Contest {
            champion: Candidate { number: 0, instance: rule.clone() },
            rule,
            buffers,
            words,
            untried: candidates,
            challenger: None,
            run_time: run_time.min(LONGEST_RUN),
            repeats: None,
            untimed_rounds: 0,
            awaited: None,
            scratch: None,
            rejected: 0,
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        Scratch::bytes(&self.buffers)
    }

    /// Whether the device is doing something for it.
    pub fn is_waiting(&self) -> bool {
        self.awaited.is_some()
    }

    /// Whether its next step needs what the last one left in its memory.
    pub fn needs_scratch(&self) -> bool {
        self.challenger.as_ref().is_some_and(|challenger| challenger.has_reference)
    }

    pub fn wait(&mut self) {
        match &mut self.awaited {
            Some(Expected::Reference(download) | Expected::Counts(download)) => download.wait(),
            Some(Expected::Time { marks, .. }) => marks.wait(),
            None => {}
        }
    }

    /// Gives its memory back until the next step.
    pub fn release_memory(&mut self) {
        self.scratch = None;
        self.challenger.iter_mut().for_each(|challenger| challenger.has_reference = false);
    }

    pub fn step(&mut self, device: &Device) -> Result<ContestStatus> {
        let context = &mut Context::from_waker(Waker::noop());
        match &mut self.awaited {
            Some(Expected::Reference(end)) => {
                if let Poll::Ready(outcome) = end.poll(context) {
                    self.awaited = None;
                    outcome?;
                }
            }
            Some(Expected::Counts(counts)) => {
                if let Poll::Ready(bytes) = counts.poll(context) {
                    self.awaited = None;
                    return Ok(self.judge_results(Tally::of(&bytemuck::pod_collect_to_vec(&bytes?))));
                }
            }
            Some(Expected::Time { marks, side }) => {
                // Reading timestamps takes a second submit.
                if let Poll::Ready(marks) = device.aside(|| marks.poll(context)) {
                    let (marks, side) = (marks?, *side);
                    self.awaited = None;
                    match marks[0].until(marks[1]) {
                        Some(time) => self.judge_time(side, time),
                        None if self.untimed_rounds == UNTIMED_ROUNDS => return Ok(ContestStatus::Void),
                        None => self.untimed_rounds += 1,
                    }
                }
            }
            None if self.challenger.is_some() => self.awaited = device.aside(|| self.start(device))?,
            None => {
                let Some(candidate) = self.untried.pop() else { return Ok(ContestStatus::Won(self.champion.clone())) };
                let (is_told, has_reference, times) = (false, false, [None; 2]);
                self.challenger =
                    Some(Challenger { candidate, checks: 0, is_told, has_reference, times, wins: 0, losses: 0 });
            }
        }
        Ok(ContestStatus::Going)
    }

    /// Starts one run, for the challenger's check or for a round.
    fn start(&mut self, device: &Device) -> Result<Option<Expected>> {
        let Some(challenger) = &mut self.challenger else { return Ok(None) };
        let scratch = match &mut self.scratch {
            Some(scratch) => scratch,
            none => none.insert(Scratch::new(device, &self.buffers)?),
        };
        let instance = &challenger.candidate.instance;
        if challenger.checks < 2 {
            let spread = if challenger.checks == 1 { Spread::Gentle } else { Spread::NearOne };
            let side = usize::from(challenger.has_reference);
            scratch.fill(device, side, spread)?;
            scratch.run([&self.rule, instance][side], side, &self.words)?;
            challenger.has_reference = side == 0;
            return Ok(Some(match side {
                0 => Expected::Reference(device.backend().download(&[])?),
                _ => Expected::Counts(scratch.compare(device, spread, 0.0)?),
            }));
        }
        // Whoever runs second may find the device warmer, so they take turns. Fresh data keeps work in place from drifting
        // towards infinities or subnormal numbers.
        let first = (challenger.wins + challenger.losses) % 2;
        let side = if challenger.times[first].is_none() { first } else { 1 - first };
        scratch.fill(device, side, Spread::Gentle)?;
        let runner = [&self.champion.instance, instance][side];
        let marks = scratch.time(device, runner, side, &self.words, self.repeats.unwrap_or(1))?;
        Ok(Some(Expected::Time { marks: device.read_marks(&marks)?, side }))
    }

    fn judge_results(&mut self, tally: Tally) -> ContestStatus {
        let Some(challenger) = &mut self.challenger else { return ContestStatus::Going };
        challenger.checks += 1;
        challenger.is_told |= tally.telling > 0 && tally.telling * TELLING >= tally.written;
        if tally.wrong > 0 {
            self.challenger = None;
            self.rejected += 1;
        } else if challenger.checks == 2 && !challenger.is_told {
            return ContestStatus::Void;
        }
        ContestStatus::Going
    }

    fn judge_time(&mut self, side: usize, time: Duration) {
        let Some(challenger) = &mut self.challenger else { return };
        let needed = (self.run_time.div_duration_f64(time) as usize).clamp(1, MAX_REPEATS);
        if self.repeats.is_none() && *self.repeats.insert(needed) > 1 {
            return;
        }
        challenger.times[side] = Some(time);
        let [Some(champion), Some(own)] = challenger.times else { return };
        challenger.times = [None; 2];
        if own < champion.mul_f64(CLEAR_GAIN) {
            challenger.wins += 1;
        } else {
            challenger.losses += 1;
        }
        if challenger.wins == WINS {
            self.champion = challenger.candidate.clone();
        }
        self.challenger.take_if(|challenger| challenger.wins == WINS || challenger.losses == LOSSES);
    }
}
