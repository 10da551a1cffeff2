//! Learns how fast the device works, and from that how much one submit may hold.
//!
//! A submit costs the host far more than a dispatch, but one that runs for about two seconds meets the driver's
//! watchdog. The end of a submit is seen only when somebody polls, so the speed that is learnt errs on the slow side.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::platform::Instant;

/// How long a submit should run. Kernels do their work at very different rates, hence the wide margin.
const SUBMIT_SECONDS: f64 = 0.05;
/// The work that a submit may always hold: a fraction of a second on a phone.
pub(super) const LEAST_WORK: u64 = 1 << 32;
/// Milliseconds on the fastest GPU, and still under a second there in its slowest kernels.
const MOST_WORK: u64 = 1 << 38;
/// A discrete GPU's allowance, until it has been measured.
const FIRST_DISCRETE_WORK: u64 = 1 << 35;
/// A lighter submit tells more about the cost of submitting than about the device.
pub(super) const WORTH_TIMING: u64 = LEAST_WORK / 4;
/// About how much of the device's past work counts.
const MEMORY_SECONDS: f64 = 2.0;
/// Ends that are this close were seen by one poll.
const ONE_POLL_SECONDS: f64 = 1e-3;

pub(super) struct Speed {
    allowance: AtomicU64,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    work: f64,
    seconds: f64,
    last_end: Option<Instant>,
}

impl Speed {
    pub fn new(is_discrete: bool) -> Speed {
        let first = if is_discrete { FIRST_DISCRETE_WORK } else { LEAST_WORK };
        Speed { allowance: first.into(), record: Mutex::default() }
    }

    /// The work that one submit may hold.
    pub fn allowance(&self) -> u64 {
        self.allowance.load(Relaxed)
    }

    /// Takes in that a submit of `work` was made at `start`, and was seen to have finished at `end`.
    pub fn learn(&self, work: u64, start: Instant, end: Instant) {
        let mut record = self.record.lock();
        // Until the submit before it ended, it only waited.
        let start = record.last_end.replace(end).map_or(start, |before| before.max(start));
        let seconds = end.saturating_duration_since(start).as_secs_f64();
        // When one poll finds several submits finished, the first gets the time of all. They must fade together.
        if seconds > ONE_POLL_SECONDS && record.seconds > MEMORY_SECONDS {
            record.work *= MEMORY_SECONDS / record.seconds;
            record.seconds = MEMORY_SECONDS;
        }
        record.work += work as f64;
        record.seconds += seconds;
        let fitting = (SUBMIT_SECONDS * record.work / record.seconds) as u64;
        self.allowance.store(fitting.clamp(LEAST_WORK, MOST_WORK), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Feeds `speed` steps of 100 submits on a device that does `rate` work a second. All of a step's submits are made at
    /// its start, and the host polls after each `per_poll` of them. Returns how long a full submit then takes.
    fn submit_seconds(speed: &Speed, now: &mut Instant, rate: f64, per_poll: u32) -> f64 {
        for _ in 0..5 {
            let (start, work) = (*now, speed.allowance());
            for _ in 0..100 / per_poll {
                *now += Duration::from_secs_f64(work as f64 / rate) * per_poll;
                (0..per_poll).for_each(|_| speed.learn(work, start, *now));
            }
            // The device is idle between steps.
            *now += Duration::from_secs(3);
        }
        speed.allowance() as f64 / rate
    }

    #[test]
    fn submits_follow_the_devices_speed_up_and_down_however_seldom_it_is_polled() {
        for per_poll in [1, 10, 100] {
            let (speed, mut now) = (Speed::new(false), Instant::now());
            for rate in [2e11, 4e12, 1e11] {
                let seconds = submit_seconds(&speed, &mut now, rate, per_poll);
                assert!((seconds / SUBMIT_SECONDS - 1.0).abs() < 0.1, "{seconds} s at {rate}, polled each {per_poll}");
            }
            submit_seconds(&speed, &mut now, 1e9, per_poll);
            assert_eq!(speed.allowance(), LEAST_WORK);
        }
    }

    #[test]
    fn a_device_that_takes_no_time_still_has_a_limit() {
        let (speed, now) = (Speed::new(true), Instant::now());
        speed.learn(LEAST_WORK, now, now);
        assert_eq!(speed.allowance(), MOST_WORK);
    }
}
