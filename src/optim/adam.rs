//! Adam and AdamW.

use std::marker::PhantomData;

use super::count::Step;
use super::counter::Counter;
use super::groups::{Groups, Update, check_range, zero_state};
use super::{Carry, Optimizer, ParamGroup, builds, groups_in};
use crate::error::Result;
use crate::io::State;
use crate::tensor::{Tensor, op};

/// Adam. Its weight decay, 0 by default, is an L2 penalty.
#[derive(Debug)]
pub struct Adam(Core);

/// Adam with decoupled weight decay, 0.01 by default.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// # let model = Linear::new(2, 2, &device)?;
/// let optimizer = AdamW::builder().betas(0.9, 0.95).weight_decay(0.1).build(model.parameters(), 3e-4)?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct AdamW(Core);

/// See [`Adam::builder`] and [`AdamW::builder`].
#[derive(Debug)]
#[must_use]
pub struct AdamBuilder<O> {
    settings: Settings,
    optimizer: PhantomData<O>,
}

#[derive(Clone, Copy, Debug)]
struct Settings {
    betas: (f64, f64),
    eps: f64,
    weight_decay: f64,
    decoupled: bool,
}

#[derive(Debug)]
struct Core {
    settings: Settings,
    state: Groups<Moments>,
}

#[derive(Clone, Debug)]
pub(super) struct Moments {
    pub mean: Tensor,
    square: Tensor,
    steps: Counter,
}

impl<O> Clone for AdamBuilder<O> {
    fn clone(&self) -> Self {
        AdamBuilder { ..*self }
    }
}

impl<O> AdamBuilder<O> {
    /// How much of the running means of the gradient and of its square each step keeps: 0.9 and 0.999 by default.
    pub fn betas(mut self, beta1: f64, beta2: f64) -> Self {
        self.settings.betas = (beta1, beta2);
        self
    }

    /// What is added to the divisor: 1e-8 by default.
    pub fn eps(mut self, eps: f64) -> Self {
        self.settings.eps = eps;
        self
    }

    /// The strength of the weight decay.
    pub fn weight_decay(mut self, weight_decay: f64) -> Self {
        self.settings.weight_decay = weight_decay;
        self
    }
}

macro_rules! adam {
    ($name:ident, weight_decay: $weight_decay:expr, decoupled: $decoupled:expr) => {
        builds!($name, AdamBuilder<$name>, {
            let settings =
                Settings { betas: (0.9, 0.999), eps: 1e-8, weight_decay: $weight_decay, decoupled: $decoupled };
            AdamBuilder { settings, optimizer: PhantomData }
        });

        impl AdamBuilder<$name> {
            fn finish(self, groups: Vec<ParamGroup>) -> Result<$name> {
                let settings = self.settings;
                Moments::check(settings.betas, settings.eps)?;
                Ok($name(Core { settings, state: Groups::new(groups, settings.weight_decay, Moments::new)? }))
            }
        }

        impl Optimizer for $name {
            fn step(&mut self) -> Result<()> {
                let Core { settings, state } = &mut self.0;
                op(concat!(stringify!($name), "::step"), || state.step(Moments::new, |update| settings.apply(update)))
            }

            fn visit_state(&mut self, state: &mut State<'_>) -> Result<()> {
                self.0.state.visit(state, Moments::new, Moments::visit)
            }

            fn replace_parameter(&mut self, old: &Tensor, new: &Tensor, carry: &Carry<'_>) -> Result<()> {
                self.0.state.replace(old, new, |moments| moments.carried(carry))
            }

            groups_in!(0.state);
        }
    };
}

adam!(Adam, weight_decay: 0.0, decoupled: false);
adam!(AdamW, weight_decay: 0.01, decoupled: true);

impl Moments {
    pub fn check((beta1, beta2): (f64, f64), eps: f64) -> Result<()> {
        check_range("beta1", beta1, 0.0..1.0)?;
        check_range("beta2", beta2, 0.0..1.0)?;
        check_range("eps", eps, 0.0..f64::INFINITY)
    }

    pub fn new(parameter: &Tensor) -> Result<Moments> {
        Ok(Moments { mean: zero_state(parameter)?, square: zero_state(parameter)?, steps: Counter::new() })
    }

    pub fn carried(&self, carry: &Carry<'_>) -> Result<Moments> {
        Ok(Moments { mean: carry(&self.mean)?, square: carry(&self.square)?, steps: self.steps.clone() })
    }

    pub fn visit(&mut self, state: &mut State<'_>) -> Result<()> {
        state.tensor("exp_avg", &self.mean);
        state.tensor("exp_avg_sq", &self.square);
        self.steps.visit(state, self.mean.device())
    }

    /// Takes in a gradient, and returns Adam's step for a learning rate of 1.
    pub fn advance(&mut self, step: &Step<'_>, grad: &Tensor, (beta1, beta2): (f64, f64), eps: f64) -> Result<Tensor> {
        self.steps.advance(step, grad.device())?;
        self.mean.lerp_(grad, 1.0 - beta1)?;
        self.square.update(|old| old * beta2 + (grad.square()? * (1.0 - beta2))?)?;
        let [mean_bias, spread_bias] = self.steps.biases(step, [(beta1, -1.0), (beta2, -0.5)])?;
        let spread = ((self.square.sqrt()? * &spread_bias)? + eps)?;
        (&self.mean / spread)? * &mean_bias
    }
}

impl Settings {
    fn apply(&self, update: Update<'_, Moments>) -> Result<()> {
        let grad = if self.decoupled { update.grad.clone() } else { update.penalized()? };
        let kept = if self.decoupled { 1.0 - update.lr * update.weight_decay } else { 1.0 };
        let change = (update.state.advance(update.step, &grad, self.betas, self.eps)? * update.lr)?;
        update.parameter.update(|old| old * kept - change).map(drop)
    }
}
