//! Tunes one kernel, a step at a time. A step compiles one candidate, or starts one piece of work on the device, or
//! takes in its result. It never waits, unless the device has no clock of its own.
//!
//! Each candidate must first give the results of the rule's kernel. It then meets the fastest so far in rounds.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::scratch::{Operand, Scratch};
use crate::backend::{Download, Moment};
use crate::error::Result;
use crate::executor::Device;
use crate::executor::plans::Built;
use crate::kernels::Kernel;
use crate::kernels::probe::Tally;

/// A candidate wins a round if it takes at most this share of the champion's time.
const CLEAR_GAIN: f64 = 0.95;
/// It takes over after so many wins, and is out after so many other rounds.
const WINS: usize = 6;
const LOSSES: usize = 2;
/// A round for which the device's clock gave no time is run again, so many times in all.
const UNTIMED_ROUNDS: usize = 4;
/// A short kernel is repeated within a round, until it takes about this long.
const ROUND: Duration = Duration::from_millis(1);
const MAX_REPEATS: usize = 64;
/// A check counts only if one in so many of the words that the kernel wrote would have shown a mistake.
const TELLING: u64 = 16;

pub(super) struct Candidate {
    /// Its number among the kernel's candidates.
    pub number: usize,
    pub kernel: Kernel,
    /// How far its results may be from the rule's. Zero for our own kernels, so that tuning changes no bit.
    pub tolerance: f32,
}

pub(super) struct Contest {
    rule: Arc<Built>,
    operands: Vec<Operand>,
    words: Arc<[u32]>,
    untried: Vec<Candidate>,
    champion: (usize, Arc<Built>),
    challenger: Option<Challenger>,
    /// Unknown until a first round has shown how long the kernel takes.
    repeats: Option<usize>,
    untimed_rounds: usize,
    awaited: Option<Awaited>,
    scratch: Option<Scratch>,
    pub rejected: u64,
}

struct Challenger {
    number: usize,
    built: Arc<Built>,
    tolerance: f32,
    checked: bool,
    wins: usize,
    losses: usize,
}

enum Awaited {
    Counts(Box<dyn Download>),
    /// The marks of the champion and of the challenger, or with `swapped`, the other way round.
    Times {
        times: Box<dyn Download<Moment>>,
        swapped: bool,
    },
}

pub(super) enum Progress {
    /// There is more to do. [`Contest::wait`] blocks until the next step can get on.
    Going,
    /// The fastest candidate, and its number.
    Won(usize, Arc<Built>),
    /// The kernel makes nothing of the made-up data by which a candidate could be checked, or the clock doesn't work.
    Void,
}

impl Contest {
    pub fn new(rule: Arc<Built>, mut candidates: Vec<Candidate>, operands: Vec<Operand>, words: Arc<[u32]>) -> Contest {
        candidates.reverse();
        Contest {
            champion: (0, rule.clone()),
            rule,
            operands,
            words,
            untried: candidates,
            challenger: None,
            repeats: None,
            untimed_rounds: 0,
            awaited: None,
            scratch: None,
            rejected: 0,
        }
    }

    /// Whether the device is doing something for it.
    pub fn is_waiting(&self) -> bool {
        self.awaited.is_some()
    }

    pub fn wait(&mut self) {
        match &mut self.awaited {
            Some(Awaited::Counts(counts)) => counts.wait(),
            Some(Awaited::Times { times, .. }) => times.wait(),
            None => {}
        }
    }

    /// Gives its memory back until the next step.
    pub fn rest(&mut self) {
        self.scratch = None;
    }

    pub fn step(&mut self, device: &Device) -> Result<Progress> {
        let context = &mut Context::from_waker(Waker::noop());
        match &mut self.awaited {
            Some(Awaited::Counts(counts)) => {
                if let Poll::Ready(bytes) = counts.poll(context) {
                    self.awaited = None;
                    return Ok(self.judge_results(&bytemuck::pod_collect_to_vec(&bytes?)));
                }
            }
            Some(Awaited::Times { times, swapped }) => {
                // Reading timestamps takes a second submit.
                if let Poll::Ready(marks) = device.aside(|| times.poll(context)) {
                    let (marks, first) = (marks?, 2 * usize::from(*swapped));
                    self.awaited = None;
                    match [first, 2 - first].map(|start| marks[start].until(marks[start + 1])) {
                        [Some(champion), Some(challenger)] => self.judge_times([champion, challenger]),
                        _ if self.untimed_rounds == UNTIMED_ROUNDS => return Ok(Progress::Void),
                        _ => self.untimed_rounds += 1,
                    }
                }
            }
            None if self.challenger.is_some() => self.awaited = device.aside(|| self.start(device))?,
            None => {
                let Some(Candidate { number, kernel, tolerance }) = self.untried.pop() else {
                    return Ok(Progress::Won(self.champion.0, self.champion.1.clone()));
                };
                let enter = |built| Challenger { number, built, tolerance, checked: false, wins: 0, losses: 0 };
                self.challenger = device.build_aside(kernel).ok().map(enter);
                self.rejected += u64::from(self.challenger.is_none());
            }
        }
        Ok(Progress::Going)
    }

    /// Starts the challenger's check, or its next round.
    fn start(&mut self, device: &Device) -> Result<Option<Awaited>> {
        let Some(challenger) = &self.challenger else { return Ok(None) };
        let scratch = match &mut self.scratch {
            Some(scratch) => scratch,
            none => none.insert(Scratch::new(device, &self.operands)?),
        };
        if !challenger.checked {
            let counts = scratch.compare(device, [&self.rule, &challenger.built], &self.words, challenger.tolerance)?;
            return Ok(Some(Awaited::Counts(counts)));
        }
        // Whoever runs second finds the caches warm, so they take turns. Fresh data keeps work in place from drifting
        // towards infinities or subnormal numbers.
        let swapped = (challenger.wins + challenger.losses) % 2 == 1;
        let mut order = [&self.champion.1, &challenger.built];
        order.rotate_left(usize::from(swapped));
        scratch.fill(device, true)?;
        let mut marks = Vec::new();
        for (side, built) in order.into_iter().enumerate() {
            marks.extend(scratch.time(device, built, side, &self.words, self.repeats.unwrap_or(1))?);
        }
        Ok(Some(Awaited::Times { times: device.read_marks(&marks)?, swapped }))
    }

    fn judge_results(&mut self, counts: &[u32]) -> Progress {
        let (first, second) = counts.split_at(counts.len() / 2);
        let tallies = [first, second].map(Tally::of);
        if tallies.iter().any(|tally| tally.wrong > 0) {
            self.challenger = None;
            self.rejected += 1;
        } else if !tallies.iter().any(|tally| tally.telling > 0 && tally.telling * TELLING >= tally.written) {
            return Progress::Void;
        } else if let Some(challenger) = &mut self.challenger {
            challenger.checked = true;
        }
        Progress::Going
    }

    fn judge_times(&mut self, [champion, time]: [Duration; 2]) {
        let Some(challenger) = &mut self.challenger else { return };
        let needed = (ROUND.div_duration_f64(champion) as usize).clamp(1, MAX_REPEATS);
        if self.repeats.is_none() && *self.repeats.insert(needed) > 1 {
            return;
        }
        if time < champion.mul_f64(CLEAR_GAIN) {
            challenger.wins += 1;
        } else {
            challenger.losses += 1;
        }
        if challenger.wins == WINS {
            self.champion = (challenger.number, challenger.built.clone());
        }
        self.challenger.take_if(|challenger| challenger.wins == WINS || challenger.losses == LOSSES);
    }
}
