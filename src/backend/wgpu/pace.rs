//! Submits the queue a budget of the device's time at a time.

use std::collections::VecDeque;
use std::thread::{self, ThreadId};
use std::time::Duration;

use super::Wgpu;
use super::batch::{Batch, Entry};
use super::costs::{Costs, Load};
use super::poller::End;
use super::speed::Speed;
use super::stream::{Stream, Submissions};
use crate::backend::Pacing;
use crate::error::Result;
use crate::platform::Instant;

/// A worker waits while more than so many budgets, or commands, are queued.
const BUDGETS_AHEAD: f64 = 2.0;
const COMMANDS_AHEAD: usize = 1024;
/// What a pump submits and what is still running from earlier ones may take this many budgets together.
const BUDGETS_IN_FLIGHT: f64 = 1.5;
/// A kernel whose time is not known yet counts as at least this share of a budget.
const NEW_SHARE: f64 = 1.0 / 8.0;

pub(super) struct Pace {
    /// The one that pumped last.
    thread: ThreadId,
    /// The last pump's, in seconds.
    budget: f64,
    costs: Costs,
    flights: VecDeque<Flight>,
}

/// A submit whose time has not been taken in.
struct Flight {
    tasks: Vec<Load>,
    estimate: f64,
    submitted: Instant,
    /// The ends of the work before it, which may be the application's, and of its own.
    ends: [End; 2],
}

fn task(entry: &Entry) -> Option<Load> {
    (entry.work > 0).then_some(Load { kind: entry.kind, work: entry.work })
}

impl Pace {
    pub fn is_this_thread(&self) -> bool {
        self.thread == thread::current().id()
    }

    pub fn is_ahead(&self, batch: &Batch) -> bool {
        batch.entries().len() > COMMANDS_AHEAD || self.backlog(batch) > BUDGETS_AHEAD * self.budget
    }

    fn backlog(&self, batch: &Batch) -> f64 {
        batch.entries().iter().filter_map(task).map(|task| self.costs.seconds(task)).sum()
    }

    fn land(&mut self) {
        while let Some(flight) = self.flights.pop_front_if(|flight| flight.ends[1].get().is_some()) {
            if let [Some(before), Some(after)] = flight.ends.each_ref().map(|end| end.get()) {
                let time = after.saturating_duration_since(flight.submitted.max(*before));
                self.costs.learn(&flight.tasks, time.as_secs_f64());
            }
        }
    }

    fn charge(&self, task: Load) -> f64 {
        self.costs.seconds(task).max(if self.costs.is_new(task) { NEW_SHARE * self.budget } else { 0.0 })
    }

    /// How many commands the next submit takes. With `must`, that is at least one that has work, whatever it costs.
    fn choose(&self, batch: &Batch, speed: &Speed, allowance: f64, must: bool) -> usize {
        let (mut spent, mut tasks, mut is_alone) = (0.0, 0, false);
        let fits = |entry: &&Entry| {
            task(entry).is_none_or(|task| {
                is_alone |= self.costs.is_new(task);
                (spent, tasks) = (spent + self.charge(task), tasks + 1);
                if tasks == 1 { must || spent <= allowance } else { !is_alone && spent <= allowance }
            })
        };
        let count = batch.cut(batch.entries().iter().take_while(fits).count(), speed.allowance());
        if must { count } else { batch.untied(count).unwrap_or(0) }
    }
}

impl Stream {
    fn note_end(&self, end: &End) {
        let end = end.clone();
        self.queue.on_submitted_work_done(move || _ = end.set(Instant::now()));
    }

    /// Submits for as long as the budget lasts, and returns the estimate for what it has submitted.
    fn submit_budget(&self, state: &mut Submissions) -> Result<f64> {
        let Some(pace) = &state.pace else { return Ok(0.0) };
        let running: f64 = pace.flights.iter().map(|flight| flight.estimate).sum();
        let (allowance, mut spent) = (pace.budget.min(BUDGETS_IN_FLIGHT * pace.budget - running), 0.0);
        while let Some(pace) = &state.pace
            && let count @ 1.. = pace.choose(&state.batch, &self.speed, allowance - spent, pace.flights.is_empty())
        {
            let tasks: Vec<Load> = state.batch.entries().iter().take(count).filter_map(task).collect();
            let estimate = tasks.iter().map(|&task| pace.charge(task)).sum();
            let ends = [End::default(), End::default()];
            self.note_end(&ends[0]);
            self.poller.watch(&ends[1]);
            let submitted = Instant::now();
            self.submit_first(state, count)?;
            self.note_end(&ends[1]);
            let flight = Flight { tasks, estimate, submitted, ends };
            state.pace.as_mut().into_iter().zip([flight]).for_each(|(pace, flight)| pace.flights.push_back(flight));
            spent += estimate;
        }
        Ok(spent)
    }
}

impl Pacing for Wgpu {
    fn start(&self) -> bool {
        let (thread, costs) = (thread::current().id(), Costs::new(self.limits.software));
        let mut state = self.stream.state.lock();
        let is_first = state.pace.is_none();
        state.pace.get_or_insert(Pace { thread, budget: 2e-3, costs, flights: VecDeque::new() });
        is_first
    }

    fn stop(&self) {
        let stream = &self.stream;
        let mut state = stream.state.lock();
        state.pace = None;
        // A failure is kept in `health`.
        drop(stream.submit_all(&mut state));
        stream.progress.notify_all();
        // Reads that were left to the pump still need somebody to poll.
        let last = state.in_flight.back().cloned();
        drop(state);
        last.into_iter().for_each(|last| stream.poller.wait_for(&last));
    }

    fn pump(&self, budget: Duration) -> Result<Duration> {
        let stream = &self.stream;
        stream.health.poll(None);
        let mut state = stream.state.lock();
        if let Some(pace) = &mut state.pace {
            (pace.thread, pace.budget) = (thread::current().id(), budget.as_secs_f64());
            pace.land();
        }
        stream.progress.notify_all();
        stream.health.check().inspect_err(|_| state.batch.abandon())?;
        if budget.is_zero() { Ok(Duration::ZERO) } else { stream.submit_budget(&mut state).map(duration) }
    }

    fn backlog(&self) -> Duration {
        let state = self.stream.state.lock();
        duration(state.pace.as_ref().map_or(0.0, |pace| pace.backlog(&state.batch)))
    }

    fn is_worker(&self) -> Option<bool> {
        let state = self.stream.state.lock();
        state.pace.is_some().then(|| state.is_worker())
    }
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}
