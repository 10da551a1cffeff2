//! Stochastic gradient descent.

use super::groups::{Groups, check_range, zero_state};
use super::{Optimizer, ParamGroup, groups_in};
use crate::error::{Result, ensure};
use crate::tensor::{Tensor, op};

/// Gradient descent, optionally with momentum.
#[derive(Debug)]
pub struct Sgd {
    settings: SgdBuilder,
    state: Groups<Option<Momentum>>,
}

#[derive(Debug)]
struct Momentum {
    velocity: Tensor,
    started: bool,
}

/// See [`Sgd::builder`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct SgdBuilder {
    momentum: f64,
    dampening: f64,
    weight_decay: f64,
    nesterov: bool,
}

impl Sgd {
    /// Plain gradient descent.
    #[track_caller]
    pub fn new(parameters: impl IntoIterator<Item = Tensor>, lr: f64) -> Result<Sgd> {
        Sgd::builder().build(parameters, lr)
    }

    /// Starts an optimizer with other settings.
    pub fn builder() -> SgdBuilder {
        SgdBuilder::default()
    }
}

impl SgdBuilder {
    /// The share of the last update that is kept.
    pub fn momentum(self, momentum: f64) -> Self {
        SgdBuilder { momentum, ..self }
    }

    /// The share of the gradient that is kept out of the momentum.
    pub fn dampening(self, dampening: f64) -> Self {
        SgdBuilder { dampening, ..self }
    }

    /// The strength of an L2 penalty.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        SgdBuilder { weight_decay, ..self }
    }

    /// Uses Nesterov's momentum.
    pub fn nesterov(self, nesterov: bool) -> Self {
        SgdBuilder { nesterov, ..self }
    }

    /// Makes the optimizer.
    #[track_caller]
    pub fn build(self, parameters: impl IntoIterator<Item = Tensor>, lr: f64) -> Result<Sgd> {
        self.build_groups([ParamGroup::new(parameters, lr)])
    }

    /// Makes the optimizer over several groups.
    #[track_caller]
    pub fn build_groups(self, groups: impl IntoIterator<Item = ParamGroup>) -> Result<Sgd> {
        op("Sgd", || {
            check_range("momentum", self.momentum, 0.0..f64::INFINITY)?;
            ensure!(
                !self.nesterov || (self.momentum > 0.0 && self.dampening == 0.0),
                "nesterov needs momentum and no dampening"
            );
            let state =
                Groups::new(groups.into_iter().collect(), self.weight_decay, |parameter| self.start(parameter))?;
            Ok(Sgd { settings: self, state })
        })
    }

    fn start(&self, parameter: &Tensor) -> Result<Option<Momentum>> {
        (self.momentum != 0.0).then(|| Ok(Momentum { velocity: zero_state(parameter)?, started: false })).transpose()
    }
}

impl Optimizer for Sgd {
    fn step(&mut self) -> Result<()> {
        let settings = self.settings;
        op("Sgd::step", || {
            self.state.step(
                |parameter| settings.start(parameter),
                |update| {
                    let mut direction = update.penalized()?;
                    if let Some(Momentum { velocity, started }) = update.state {
                        let share = if std::mem::replace(started, true) { 1.0 - settings.dampening } else { 1.0 };
                        let velocity = velocity.mul_(settings.momentum)?.add_(&direction * share)?;
                        direction =
                            if settings.nesterov { (direction + velocity * settings.momentum)? } else { velocity };
                    }
                    update.parameter.sub_(direction * update.lr).map(drop)
                },
            )
        })
    }

    groups_in!(state);
}
