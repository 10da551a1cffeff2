//! Stochastic gradient descent.

use super::counter::Counter;
use super::groups::{Groups, Update, check_range, zero_state};
use super::{Carry, Optimizer, ParamGroup, builds, groups_in};
use crate::error::{Result, ensure};
use crate::io::State;
use crate::tensor::{Tensor, op};

/// Gradient descent, optionally with momentum.
#[derive(Debug)]
pub struct Sgd {
    settings: SgdBuilder,
    state: Groups<Option<Momentum>>,
}

#[derive(Clone, Debug)]
struct Momentum {
    velocity: Tensor,
    steps: Counter,
}

/// See [`Sgd::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SgdBuilder {
    momentum: f64,
    dampening: f64,
    weight_decay: f64,
    nesterov: bool,
}

builds!(Sgd, SgdBuilder, SgdBuilder { momentum: 0.0, dampening: 0.0, weight_decay: 0.0, nesterov: false });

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

    fn finish(self, groups: Vec<ParamGroup>) -> Result<Sgd> {
        check_range("momentum", self.momentum, 0.0..f64::INFINITY)?;
        ensure!(
            !self.nesterov || (self.momentum > 0.0 && self.dampening == 0.0),
            "nesterov needs momentum and no dampening"
        );
        Ok(Sgd { state: Groups::new(groups, self.weight_decay, |parameter| self.start(parameter))?, settings: self })
    }

    fn start(&self, parameter: &Tensor) -> Result<Option<Momentum>> {
        (self.momentum != 0.0)
            .then(|| Ok(Momentum { velocity: zero_state(parameter)?, steps: Counter::new() }))
            .transpose()
    }

    fn apply(&self, update: Update<'_, Option<Momentum>>) -> Result<()> {
        let mut direction = update.penalized()?;
        if let Some(Momentum { velocity, steps }) = update.state {
            steps.advance(update.step, velocity.device())?;
            let added = (&direction * &steps.pick(update.step, 1.0, 1.0 - self.dampening)?)?;
            let velocity = velocity.update(|old| old * self.momentum + added)?;
            direction = if self.nesterov { (direction + velocity * self.momentum)? } else { velocity };
        }
        update.parameter.sub_(direction * update.lr).map(drop)
    }
}

impl Optimizer for Sgd {
    fn step(&mut self) -> Result<()> {
        let Sgd { settings, state } = self;
        op("Sgd::step", || state.step(|parameter| settings.start(parameter), |update| settings.apply(update)))
    }

    fn visit_state(&mut self, state: &mut State<'_>) -> Result<()> {
        let visit = |momentum: &mut Option<Momentum>, state: &mut State<'_>| {
            let Some(Momentum { velocity, steps }) = momentum else { return Ok(()) };
            state.tensor("momentum_buffer", velocity);
            steps.visit(state, velocity.device())
        };
        self.state.visit(state, |parameter| self.settings.start(parameter), visit)
    }

    fn replace_parameter(&mut self, old: &Tensor, new: &Tensor, carry: &Carry<'_>) -> Result<()> {
        let carried = |own: &Momentum| Ok(Momentum { velocity: carry(&own.velocity)?, steps: own.steps.clone() });
        self.state.replace(old, new, |momentum| momentum.as_ref().map(carried).transpose())
    }

    groups_in!(state);
}
