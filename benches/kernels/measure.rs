//! Times the entries of a contest in turns, so that a change in the machine's load falls on all of them.
#![allow(dead_code, reason = "each benchmark that includes this file uses a part of it")]

use std::rc::Rc;
use std::time::Duration;

use rushlight::prelude::*;
use rushlight::{Variant, with_variants};

const ROUNDS: u32 = 7;

/// What a job must do at the least, whichever way it is done.
#[derive(Clone, Copy)]
pub enum Amount {
    Flops(usize),
    Bytes(usize),
}

impl Amount {
    /// In `unit`s.
    pub fn rate(self, seconds: f64) -> f64 {
        let (Amount::Flops(amount) | Amount::Bytes(amount)) = self;
        1e-9 * amount as f64 / seconds
    }

    pub fn unit(self) -> &'static str {
        if let Amount::Flops(_) = self { "GFLOP/s" } else { "GB/s" }
    }
}

/// It returns its results, so that none of the work can be dropped.
type Work = Rc<dyn Fn() -> Result<Vec<Tensor>>>;

/// Several ways to do one job. The first is the baseline.
pub struct Contest {
    shapes: String,
    amount: Amount,
    entries: Vec<(String, Work)>,
}

impl Contest {
    /// `work` compiled under each of `variants`, and as the library chooses.
    pub fn of_variants(
        shapes: String,
        amount: Amount,
        variants: Vec<Variant>,
        work: impl Fn() -> Result<Vec<Tensor>> + 'static,
    ) -> Result<Contest> {
        let work = Rc::new(work);
        let forced = variants.into_iter().map(|variant| (variant.to_string(), vec![variant]));
        let entry = |(label, forced): (String, Vec<Variant>)| {
            let work = work.clone();
            (label, Rc::new(move || with_variants(&forced, || compile(&*work))) as Work)
        };
        Ok(Contest { shapes, amount, entries: forced.chain([("chosen".into(), vec![])]).map(entry).collect() })
    }

    /// Adds a way that is not a variant.
    pub fn with(mut self, label: String, work: impl Fn() -> Result<Vec<Tensor>> + 'static) -> Contest {
        self.entries.push((label, Rc::new(move || compile(&work))));
        self
    }

    /// `work` one op at a time, and compiled.
    pub fn of_modes(
        shapes: String,
        amount: Amount,
        work: impl Fn() -> Result<Vec<Tensor>> + 'static,
    ) -> Result<Contest> {
        let unfused: Work = Rc::new(work);
        let entries =
            vec![("unfused".into(), unfused.clone()), ("fused".into(), Rc::new(move || compile(&*unfused)) as Work)];
        Ok(Contest { shapes, amount, entries })
    }
}

pub struct Outcome {
    pub name: &'static str,
    pub shapes: String,
    pub amount: Amount,
    /// Each entry's median, in seconds.
    pub entries: Vec<(String, f64)>,
}

impl Outcome {
    pub fn best_rate(&self) -> f64 {
        self.entries.iter().map(|(_, seconds)| self.amount.rate(*seconds)).fold(0.0, f64::max)
    }
}

/// Gives each entry about `budget` of the device's time, after one run that compiles its kernels.
pub fn run(name: &'static str, contest: Contest, device: &Device, budget: Duration) -> Result<Outcome> {
    let time = |work: &Work, repeats: u32| {
        let (_, time) = device.time(|| (0..repeats).try_fold(Vec::new(), |_, _| work()))?;
        Ok::<_, Error>((time / repeats).max(Duration::from_nanos(1)))
    };
    let mut samples = Vec::new();
    for (_, work) in &contest.entries {
        work()?;
        samples.push(vec![time(work, 1)?]);
    }
    for round in 1..ROUNDS {
        for ((_, work), times) in
            contest.entries.iter().zip(&mut samples).filter(|(_, times)| times[0] * round < budget)
        {
            let repeats = (budget / ROUNDS).div_duration_f64(times[0]).clamp(1.0, 200.0);
            times.push(time(work, repeats as u32)?);
        }
    }
    let median = |((label, _), mut times): ((String, Work), Vec<Duration>)| {
        times.sort();
        (label, times[(times.len() - 1) / 2].as_secs_f64())
    };
    let entries = contest.entries.into_iter().zip(samples).map(median).collect();
    Ok(Outcome { name, shapes: contest.shapes, amount: contest.amount, entries })
}
