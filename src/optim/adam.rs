//! Adam and AdamW.

use std::marker::PhantomData;

use super::groups::{Groups, Update, check_range, zero_state};
use super::{Optimizer, ParamGroup, groups_in};
use crate::error::Result;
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

#[derive(Debug)]
struct Moments {
    mean: Tensor,
    square: Tensor,
    steps: u64,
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
        impl $name {
            /// An optimizer with the default settings.
            #[track_caller]
            pub fn new(parameters: impl IntoIterator<Item = Tensor>, lr: f64) -> Result<$name> {
                $name::builder().build(parameters, lr)
            }

            /// Starts an optimizer with other settings.
            pub fn builder() -> AdamBuilder<$name> {
                let settings =
                    Settings { betas: (0.9, 0.999), eps: 1e-8, weight_decay: $weight_decay, decoupled: $decoupled };
                AdamBuilder { settings, optimizer: PhantomData }
            }
        }

        impl AdamBuilder<$name> {
            /// Makes the optimizer.
            #[track_caller]
            pub fn build(self, parameters: impl IntoIterator<Item = Tensor>, lr: f64) -> Result<$name> {
                self.build_groups([ParamGroup::new(parameters, lr)])
            }

            /// Makes the optimizer over several groups.
            #[track_caller]
            pub fn build_groups(self, groups: impl IntoIterator<Item = ParamGroup>) -> Result<$name> {
                op(stringify!($name), || Core::new(self.settings, groups.into_iter().collect()).map($name))
            }
        }

        impl Optimizer for $name {
            fn step(&mut self) -> Result<()> {
                let Core { settings, state } = &mut self.0;
                op(concat!(stringify!($name), "::step"), || state.step(Moments::new, |update| settings.apply(update)))
            }

            groups_in!(0.state);
        }
    };
}

adam!(Adam, weight_decay: 0.0, decoupled: false);
adam!(AdamW, weight_decay: 0.01, decoupled: true);

impl Core {
    fn new(settings: Settings, groups: Vec<ParamGroup>) -> Result<Core> {
        check_range("beta1", settings.betas.0, 0.0..1.0)?;
        check_range("beta2", settings.betas.1, 0.0..1.0)?;
        check_range("eps", settings.eps, 0.0..f64::INFINITY)?;
        Ok(Core { settings, state: Groups::new(groups, settings.weight_decay, Moments::new)? })
    }
}

impl Moments {
    fn new(parameter: &Tensor) -> Result<Moments> {
        Ok(Moments { mean: zero_state(parameter)?, square: zero_state(parameter)?, steps: 0 })
    }
}

impl Settings {
    fn apply(&self, update: Update<'_, Moments>) -> Result<()> {
        let grad = if self.decoupled { update.grad.clone() } else { update.penalized()? };
        let (Update { parameter, state, lr, weight_decay, .. }, (beta1, beta2)) = (update, self.betas);
        state.steps += 1;
        state.mean.lerp_(&grad, 1.0 - beta1)?;
        state.square.mul_(beta2)?.add_(grad.square()? * (1.0 - beta2))?;
        let unbiased = |beta: f64| 1.0 - beta.powf(state.steps as f64);
        let spread = ((state.square.sqrt()? * unbiased(beta2).sqrt().recip())? + self.eps)?;
        let change = ((&state.mean / spread)? * (lr / unbiased(beta1)))?;
        let kept = if self.decoupled { 1.0 - lr * weight_decay } else { 1.0 };
        parameter.update(|old| old * kept - change).map(drop)
    }
}
