//! Learning-rate schedules.

use std::f64::consts::PI;

use super::Optimizer;
use crate::error::{Result, ensure};
use crate::io::State;
use crate::tensor::op;

/// How a learning rate changes with the number of steps. A [`Scheduler`] applies it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Schedule {
    decay: Decay,
    warmup: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Decay {
    None,
    Step { every: u64, gamma: f64 },
    Cosine { steps: u64, min_lr: f64 },
}

impl Schedule {
    /// The rate stays as it is.
    pub fn constant() -> Schedule {
        Schedule { decay: Decay::None, warmup: 0 }
    }

    /// The rate is multiplied by `gamma` after each `step_size` steps: PyTorch's `StepLR`.
    pub fn step(step_size: u64, gamma: f64) -> Schedule {
        Schedule { decay: Decay::Step { every: step_size, gamma }, warmup: 0 }
    }

    /// The rate falls along half a cosine to `min_lr` in `steps` steps, and stays there: PyTorch's `CosineAnnealingLR`.
    pub fn cosine(steps: u64, min_lr: f64) -> Schedule {
        Schedule { decay: Decay::Cosine { steps, min_lr }, warmup: 0 }
    }

    /// Puts `steps` steps first, in which the rate rises in a line from `1 / steps` of its value to all of it.
    pub fn warmup(self, steps: u64) -> Schedule {
        Schedule { warmup: steps, ..self }
    }

    /// The rate after `steps` steps, for an optimizer that started with `base_lr`.
    pub fn lr(&self, base_lr: f64, steps: u64) -> f64 {
        let Some(since) = steps.checked_sub(self.warmup) else {
            return base_lr * (steps + 1) as f64 / self.warmup as f64;
        };
        match self.decay {
            Decay::None => base_lr,
            Decay::Step { every, gamma } => base_lr * gamma.powf((since / every.max(1)) as f64),
            Decay::Cosine { steps, min_lr } => {
                min_lr + (base_lr - min_lr) * 0.5 * (1.0 + (PI * since.min(steps) as f64 / steps.max(1) as f64).cos())
            }
        }
    }
}

/// Sets an optimizer's learning rates by a [`Schedule`]. Each group keeps its own base rate.
///
/// ```
/// # use rushlight::prelude::*;
/// # let model = Linear::new(2, 2, &Device::new()?)?;
/// let mut optimizer = Sgd::new(model.parameters(), 1.0)?;
/// let mut scheduler = Scheduler::new(Schedule::cosine(1000, 0.0).warmup(4), &mut optimizer)?;
/// assert_eq!(optimizer.lr(), 0.25);
/// optimizer.step()?;
/// scheduler.step(&mut optimizer);
/// assert_eq!(optimizer.lr(), 0.5);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Scheduler {
    schedule: Schedule,
    base_lrs: Vec<f64>,
    steps: u64,
}

impl Scheduler {
    /// Takes the optimizer's rates as the base, and sets those of the first step.
    #[track_caller]
    pub fn new(schedule: Schedule, optimizer: &mut (impl Optimizer + ?Sized)) -> Result<Scheduler> {
        op("Scheduler", || {
            if let Decay::Step { every: steps, gamma: value } | Decay::Cosine { steps, min_lr: value } = schedule.decay
            {
                ensure!(
                    steps > 0 && value >= 0.0,
                    "{:?} needs at least one step, and no negative number",
                    schedule.decay
                );
            }
            let scheduler =
                Scheduler { schedule, base_lrs: optimizer.groups().iter().map(|group| group.lr()).collect(), steps: 0 };
            scheduler.apply(optimizer);
            Ok(scheduler)
        })
    }

    /// Sets the rates of the next step. Call it after the optimizer's own `step`.
    pub fn step(&mut self, optimizer: &mut (impl Optimizer + ?Sized)) {
        self.steps = self.steps.saturating_add(1);
        self.apply(optimizer);
    }

    /// How many times `step` has been called.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    pub(crate) fn visit_state(&mut self, state: &mut State<'_>) -> Result<()> {
        for (group, base_lr) in self.base_lrs.iter_mut().enumerate() {
            state.value(format_args!("base_lrs.{group}"), base_lr)?;
        }
        state.value("steps", &mut self.steps)
    }

    fn apply(&self, optimizer: &mut (impl Optimizer + ?Sized)) {
        for (group, &base_lr) in optimizer.groups_mut().iter_mut().zip(&self.base_lrs) {
            group.set_lr(self.schedule.lr(base_lr, self.steps));
        }
    }
}
