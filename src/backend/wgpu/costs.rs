//! Learns how long each kernel takes, from the times of whole submits. That needs no timestamps.

use rustc_hash::FxHashMap;

/// A kernel's first runs are each timed alone. The very first may include the driver's own preparations.
const LONE_RUNS: u8 = 2;
/// The share of a submit's error that is corrected. Too low an estimate costs a frame, so estimates rise faster.
const RISE: f64 = 0.6;
const FALL: f64 = 0.2;
const MAX_KNOWN: usize = 8192;

/// A pipeline, and an amount of work for it.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub kind: u64,
    pub work: u64,
}

impl Load {
    fn class(self) -> (u64, u32) {
        (self.kind, self.work.max(1).ilog2())
    }
}

pub(super) struct Costs {
    /// Seconds for a unit of work, and the lone runs so far.
    known: FxHashMap<(u64, u32), (f64, u8)>,
    guess: f64,
}

impl Costs {
    pub fn new(software: bool) -> Costs {
        Costs { known: FxHashMap::default(), guess: if software { 5e-10 } else { 1e-11 } }
    }

    pub fn seconds(&self, task: Load) -> f64 {
        task.work as f64 * self.known.get(&task.class()).map_or(self.guess, |known| known.0)
    }

    pub fn is_new(&self, task: Load) -> bool {
        self.known.get(&task.class()).is_none_or(|known| known.1 < LONE_RUNS)
    }

    /// Takes in that `tasks` took `seconds` together. Each gets a share of the error in proportion to its estimate.
    pub fn learn(&mut self, tasks: &[Load], seconds: f64) {
        if let &[task] = tasks
            && self.is_new(task)
        {
            if self.known.len() >= MAX_KNOWN {
                self.known.clear();
            }
            let (rate, runs) = self.known.entry(task.class()).or_insert((f64::INFINITY, 0));
            (*rate, *runs) = (rate.min(seconds.max(1e-6) / task.work as f64), *runs + 1);
            return;
        }
        let mut shares: FxHashMap<_, f64> = FxHashMap::default();
        tasks.iter().for_each(|&task| *shares.entry(task.class()).or_default() += self.seconds(task));
        let (total, squares) = shares.values().fold((0.0, 0.0), |sums, share| (sums.0 + share, sums.1 + share * share));
        let error = (seconds - total) * if seconds > total { RISE } else { FALL };
        for (class, share) in shares {
            let factor = (1.0 + error * share / squares).clamp(0.5, 2.0);
            self.known.entry(class).and_modify(|known| known.0 *= factor);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Costs, Load};

    #[test]
    fn estimates_follow_the_times_of_mixed_submits() {
        let tasks: Vec<Load> = (1..=5).map(|kind| Load { kind, work: 1000 }).collect();
        let time = |tasks: &[Load]| tasks.iter().map(|task| 1e-4 * task.kind.pow(2) as f64).sum::<f64>();
        let mut costs = Costs::new(false);
        for overhead in [1.0, 3e-4] {
            assert!(tasks.iter().all(|&task| costs.is_new(task)));
            tasks.iter().for_each(|&task| costs.learn(&[task], time(&[task]) + overhead));
        }
        let stream: Vec<Load> = tasks.iter().copied().cycle().take(1500).collect();
        stream.chunks(3).for_each(|submit| costs.learn(submit, time(submit)));
        for submit in stream[..15].chunks(3) {
            let estimate: f64 = submit.iter().map(|&task| costs.seconds(task)).sum();
            assert!((estimate / time(submit) - 1.0).abs() < 0.1, "{estimate} for {}", time(submit));
        }
    }
}
