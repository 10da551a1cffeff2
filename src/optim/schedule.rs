//! Learning-rate schedules.

use std::f64::consts::PI;
use std::fmt;
use std::sync::Arc;

use super::Optimizer;
use super::groups::check_range;
use crate::error::{Result, ensure, invalid};
use crate::io::State;
use crate::tensor::{Shadowed, op};

/// How a learning rate changes with the number of steps. A [`Scheduler`] applies it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Schedule {
    decay: Decay,
    warmup: u64,
    plateau: Option<Plateau>,
}

#[derive(Clone, Debug)]
enum Decay {
    None,
    Step { every: u64, gamma: f64 },
    Cosine { steps: u64, min_lr: f64 },
    Function(Factor),
}

#[derive(Clone)]
struct Factor(Arc<dyn Fn(u64) -> f64 + Send + Sync>);

impl fmt::Debug for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

#[derive(Clone, Copy, Debug)]
struct Plateau {
    factor: f64,
    patience: u64,
    best: f64,
    /// The reports since the best, or since the last cut.
    waited: u64,
    /// The product of the cuts so far.
    scale: f64,
}

/// A metric must fall by this share of the best to count as better.
const THRESHOLD: f64 = 1e-4;

impl Schedule {
    /// The rate stays as it is.
    pub fn constant() -> Schedule {
        Schedule::of(Decay::None)
    }

    /// The rate is multiplied by `gamma` after each `step_size` steps: PyTorch's `StepLR`.
    #[doc(alias("StepLR", "ExponentialLR"))]
    pub fn step(step_size: u64, gamma: f64) -> Schedule {
        Schedule::of(Decay::Step { every: step_size, gamma })
    }

    /// The rate falls along half a cosine to `min_lr` in `steps` steps, and stays there: PyTorch's `CosineAnnealingLR`.
    #[doc(alias = "CosineAnnealingLR")]
    pub fn cosine(steps: u64, min_lr: f64) -> Schedule {
        Schedule::of(Decay::Cosine { steps, min_lr })
    }

    /// The rate is the first one times what `factor` gives for the steps so far: PyTorch's `LambdaLR`.
    #[doc(alias = "LambdaLR")]
    pub fn from_fn(factor: impl Fn(u64) -> f64 + Send + Sync + 'static) -> Schedule {
        Schedule::of(Decay::Function(Factor(Arc::new(factor))))
    }

    /// Puts `steps` steps first, in which the rate rises in a line from `1 / steps` of its value to all of it.
    pub fn warmup(self, steps: u64) -> Schedule {
        Schedule { warmup: steps, ..self }
    }

    /// Multiplies the rate by `factor` whenever more than `patience` [reports](Scheduler::report) in a row have not
    /// lowered the best by a ten-thousandth: PyTorch's `ReduceLROnPlateau`.
    #[doc(alias = "ReduceLROnPlateau")]
    pub fn reduce_on_plateau(self, factor: f64, patience: u64) -> Schedule {
        Schedule { plateau: Some(Plateau { factor, patience, best: f64::INFINITY, waited: 0, scale: 1.0 }), ..self }
    }

    fn of(decay: Decay) -> Schedule {
        Schedule { decay, warmup: 0, plateau: None }
    }

    fn check(&self) -> Result<()> {
        if let Decay::Step { every: steps, gamma: value } | Decay::Cosine { steps, min_lr: value } = self.decay {
            ensure!(steps > 0 && value >= 0.0, "{:?} needs at least one step, and no negative number", self.decay);
        }
        self.plateau.map_or(Ok(()), |plateau| check_range("a plateau's factor", plateau.factor, 0.0..1.0))
    }

    /// The rate after `steps` steps, for an optimizer that started with `base_lr`.
    fn lr(&self, base_lr: f64, steps: u64) -> f64 {
        let scale = self.plateau.map_or(1.0, |plateau| plateau.scale);
        let Some(since) = steps.checked_sub(self.warmup) else {
            return scale * base_lr * (steps + 1) as f64 / self.warmup as f64;
        };
        let lr = match self.decay {
            Decay::None => base_lr,
            Decay::Step { every, gamma } => base_lr * gamma.powf((since / every) as f64),
            Decay::Cosine { steps, min_lr } => {
                min_lr + (base_lr - min_lr) * 0.5 * (1.0 + (PI * since.min(steps) as f64 / steps as f64).cos())
            }
            Decay::Function(Factor(ref factor)) => base_lr * factor(since),
        };
        scale * lr
    }
}

impl Plateau {
    fn report(&mut self, metric: f64) {
        let margin = if self.best.is_finite() { THRESHOLD * self.best.abs() } else { 0.0 };
        if metric < self.best - margin {
            (self.best, self.waited) = (metric, 0);
        } else if self.waited < self.patience {
            self.waited += 1;
        } else {
            (self.scale, self.waited) = (self.scale * self.factor, 0);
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
    schedule: Shadowed<Schedule>,
    base_lrs: Vec<f64>,
    steps: Shadowed<u64>,
}

impl Scheduler {
    /// Takes the optimizer's rates as the base, and sets those of the first step.
    #[track_caller]
    pub fn new(schedule: Schedule, optimizer: &mut (impl Optimizer + ?Sized)) -> Result<Scheduler> {
        op("Scheduler", || {
            schedule.check()?;
            let scheduler = Scheduler {
                schedule: Shadowed::new(schedule),
                base_lrs: optimizer.groups().iter().map(|group| group.lr()).collect(),
                steps: Shadowed::new(0),
            };
            scheduler.apply(optimizer);
            Ok(scheduler)
        })
    }

    /// Sets the rates of the next step. Call it after the optimizer's own `step`.
    pub fn step(&mut self, optimizer: &mut (impl Optimizer + ?Sized)) {
        *self.steps.get_mut() = self.steps().saturating_add(1);
        self.apply(optimizer);
    }

    /// Gives a schedule that [reduces on a plateau](Schedule::reduce_on_plateau) a metric of which less is better, such
    /// as a validation loss or minus an accuracy, and sets the rates. It is not a step.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let model = Linear::new(2, 2, &Device::new()?)?;
    /// let mut optimizer = Sgd::new(model.parameters(), 1.0)?;
    /// let mut scheduler = Scheduler::new(Schedule::constant().reduce_on_plateau(0.5, 1), &mut optimizer)?;
    /// for loss in [3.0, 2.0, 2.5, 2.1] {
    ///     scheduler.report(loss, &mut optimizer)?;
    /// }
    /// assert_eq!(optimizer.lr(), 0.5);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn report(&mut self, metric: f64, optimizer: &mut (impl Optimizer + ?Sized)) -> Result<()> {
        op("Scheduler::report", || {
            let unused = || invalid!("this schedule has no use for a metric: give it reduce_on_plateau");
            self.schedule.get_mut().plateau.as_mut().ok_or_else(unused)?.report(metric);
            self.apply(optimizer);
            Ok(())
        })
    }

    /// How many times `step` has been called.
    pub fn steps(&self) -> u64 {
        *self.steps.get()
    }

    pub(crate) fn visit_state(&mut self, state: &mut State<'_>) -> Result<()> {
        for (group, base_lr) in self.base_lrs.iter_mut().enumerate() {
            state.value(format_args!("base_lrs.{group}"), base_lr)?;
        }
        if let Some(plateau) = &mut self.schedule.get_mut().plateau {
            state.value("plateau.best", &mut plateau.best)?;
            state.value("plateau.waited", &mut plateau.waited)?;
            state.value("plateau.scale", &mut plateau.scale)?;
        }
        state.value("steps", self.steps.get_mut())
    }

    fn apply(&self, optimizer: &mut (impl Optimizer + ?Sized)) {
        for (group, &base_lr) in optimizer.groups_mut().iter_mut().zip(&self.base_lrs) {
            group.set_lr(self.schedule.get().lr(base_lr, self.steps()));
        }
    }
}
