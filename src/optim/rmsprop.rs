//! RMSprop.

use super::groups::{Groups, Update, check_range, zero_state};
use super::{Carry, Optimizer, ParamGroup, builds, groups_in};
use crate::error::Result;
use crate::io::State;
use crate::tensor::{Tensor, op};

/// Divides each gradient by the root of a running mean of its square.
#[derive(Debug)]
pub struct RmsProp {
    settings: RmsPropBuilder,
    state: Groups<Averages>,
}

#[derive(Clone, Debug)]
struct Averages {
    square: Tensor,
    mean: Option<Tensor>,
    velocity: Option<Tensor>,
}

/// See [`RmsProp::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RmsPropBuilder {
    alpha: f64,
    eps: f64,
    weight_decay: f64,
    momentum: f64,
    centered: bool,
}

builds!(
    RmsProp,
    RmsPropBuilder,
    RmsPropBuilder { alpha: 0.99, eps: 1e-8, weight_decay: 0.0, momentum: 0.0, centered: false }
);

impl RmsPropBuilder {
    /// How much of the running mean each step keeps: 0.99 by default.
    pub fn alpha(self, alpha: f64) -> Self {
        RmsPropBuilder { alpha, ..self }
    }

    /// What is added to the divisor: 1e-8 by default.
    pub fn eps(self, eps: f64) -> Self {
        RmsPropBuilder { eps, ..self }
    }

    /// The strength of an L2 penalty.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        RmsPropBuilder { weight_decay, ..self }
    }

    /// The share of the last update that is kept.
    pub fn momentum(self, momentum: f64) -> Self {
        RmsPropBuilder { momentum, ..self }
    }

    /// Divides by the gradient's standard deviation instead.
    pub fn centered(self, centered: bool) -> Self {
        RmsPropBuilder { centered, ..self }
    }

    fn finish(self, groups: Vec<ParamGroup>) -> Result<RmsProp> {
        check_range("alpha", self.alpha, 0.0..1.0)?;
        check_range("eps", self.eps, 0.0..f64::INFINITY)?;
        check_range("momentum", self.momentum, 0.0..f64::INFINITY)?;
        Ok(RmsProp {
            state: Groups::new(groups, self.weight_decay, |parameter| self.start(parameter))?,
            settings: self,
        })
    }

    fn start(&self, parameter: &Tensor) -> Result<Averages> {
        let zeros_if = |needed: bool| needed.then(|| zero_state(parameter)).transpose();
        Ok(Averages {
            square: zero_state(parameter)?,
            mean: zeros_if(self.centered)?,
            velocity: zeros_if(self.momentum > 0.0)?,
        })
    }

    fn apply(&self, update: Update<'_, Averages>) -> Result<()> {
        let (grad, Averages { square, mean, velocity }) = (update.penalized()?, &*update.state);
        let mut spread = square.lerp_(&grad.square()?, 1.0 - self.alpha)?;
        if let Some(mean) = mean {
            spread = (spread - mean.lerp_(&grad, 1.0 - self.alpha)?.square())?;
        }
        let mut direction = (grad / (spread.sqrt()? + self.eps))?;
        if let Some(velocity) = velocity {
            direction = velocity.mul_(self.momentum)?.add_(direction)?;
        }
        update.parameter.sub_(direction * update.lr).map(drop)
    }
}

impl Optimizer for RmsProp {
    fn step(&mut self) -> Result<()> {
        let RmsProp { settings, state } = self;
        op("RmsProp::step", || state.step(|parameter| settings.start(parameter), |update| settings.apply(update)))
    }

    fn visit_state(&mut self, state: &mut State<'_>) -> Result<()> {
        let visit = |Averages { square, mean, velocity }: &mut Averages, state: &mut State<'_>| {
            state.tensor("square_avg", square);
            mean.iter().for_each(|mean| state.tensor("grad_avg", mean));
            velocity.iter().for_each(|velocity| state.tensor("momentum_buffer", velocity));
            Ok(())
        };
        self.state.visit(state, |parameter| self.settings.start(parameter), visit)
    }

    fn replace_parameter(&mut self, old: &Tensor, new: &Tensor, carry: &Carry<'_>) -> Result<()> {
        self.state.replace(old, new, |Averages { square, mean, velocity }| {
            let (mean, velocity) = (mean.as_ref().map(carry).transpose()?, velocity.as_ref().map(carry).transpose()?);
            Ok(Averages { square: carry(square)?, mean, velocity })
        })
    }

    groups_in!(state);
}
