//! Optimizers. Each follows PyTorch's algorithm and defaults, and its step fuses inside `compile`.

mod adam;
mod clip;
mod count;
mod counter;
mod groups;
mod rmsprop;
mod scaler;
mod schedule;
mod sgd;
mod shampoo;

pub use adam::{Adam, AdamBuilder, AdamW};
pub use clip::{clip_grad_norm_, clip_grad_value_};
pub use groups::{ParamGroup, guarded_step};
pub use rmsprop::{RmsProp, RmsPropBuilder};
pub use scaler::{GradScaler, GradScalerBuilder};
pub use schedule::{Schedule, Scheduler};
pub use sgd::{Sgd, SgdBuilder};
pub use shampoo::{Shampoo, ShampooBuilder};

use crate::error::{Result, invalid};
use crate::io::State;
use crate::site::short_name;
use crate::tensor::Tensor;

/// Updates parameters in place from their gradients.
///
/// One of your own needs only the public API:
///
/// ```
/// # use rushlight::prelude::*;
/// struct SignSgd(Vec<ParamGroup>);
///
/// impl Optimizer for SignSgd {
///     fn step(&mut self) -> Result<()> {
///         rushlight::optim::guarded_step(&self.0, || {
///             for group in &self.0 {
///                 for parameter in group.parameters() {
///                     let Some(grad) = parameter.grad() else { continue };
///                     parameter.sub_(grad.sign()? * group.lr())?;
///                 }
///             }
///             Ok(())
///         })
///     }
///
///     fn groups(&self) -> &[ParamGroup] {
///         &self.0
///     }
///
///     fn groups_mut(&mut self) -> &mut [ParamGroup] {
///         &mut self.0
///     }
/// }
///
/// let x = Tensor::new([3.0, -2.0], &Device::new()?)?.requires_grad_(true)?;
/// let mut optimizer = SignSgd(vec![ParamGroup::new(&x, 0.5)?]);
/// compile(|| x.square()?.sum(..)?.backward().and_then(|()| optimizer.step()))?;
/// assert_eq!(x.to_vec::<f32>()?, [2.5, -1.5]);
/// # Ok::<(), Error>(())
/// ```
pub trait Optimizer: Send + Sync {
    /// Updates every parameter that has a gradient. A version error that this causes names the caller's line.
    ///
    /// If a gradient comes from a bad index, or memory runs out, the step changes nothing, and a read reports why.
    #[track_caller]
    fn step(&mut self) -> Result<()>;

    /// Its parameters, in groups that each have their own learning rate.
    fn groups(&self) -> &[ParamGroup];

    /// The groups, to change their settings.
    fn groups_mut(&mut self) -> &mut [ParamGroup];

    /// Shows `state` each tensor and value that it keeps between steps, under a name of its own, for a
    /// [`Checkpoint`](crate::io::Checkpoint). Learning rates are saved already, so one that keeps nothing returns `Ok(())`.
    fn visit_state(&mut self, _state: &mut State<'_>) -> Result<()> {
        Err(invalid!("{} can't be in a checkpoint: implement visit_state for it", short_name::<Self>()))
    }

    /// Clears the gradients of its parameters.
    fn zero_grad(&self) {
        self.groups().iter().flat_map(ParamGroup::parameters).for_each(Tensor::clear_grad);
    }

    /// The learning rate of the first group.
    fn lr(&self) -> f64 {
        self.groups().first().map_or(0.0, ParamGroup::lr)
    }

    /// Sets the learning rate of every group.
    fn set_lr(&mut self, lr: f64) {
        self.groups_mut().iter_mut().for_each(|group| group.set_lr(lr));
    }
}

/// Implements the part of [`Optimizer`] that is the same for all that keep their groups in a `Groups` field.
macro_rules! groups_in {
    ($($field:tt).+) => {
        fn groups(&self) -> &[$crate::optim::ParamGroup] {
            &self.$($field).+.groups
        }

        fn groups_mut(&mut self) -> &mut [$crate::optim::ParamGroup] {
            &mut self.$($field).+.groups
        }
    };
}

/// Defines an optimizer's constructors, given its builder's defaults. The builder's `finish` checks and makes it.
macro_rules! builds {
    ($optimizer:ident, $builder:ty, $defaults:expr) => {
        impl $optimizer {
            /// An optimizer with the default settings.
            #[track_caller]
            pub fn new(parameters: impl $crate::Tensors, lr: f64) -> Result<$optimizer> {
                $optimizer::builder().build(parameters, lr)
            }

            /// Starts an optimizer with other settings.
            pub fn builder() -> $builder {
                $defaults
            }
        }

        impl $builder {
            /// Makes the optimizer.
            #[track_caller]
            pub fn build(self, parameters: impl $crate::Tensors, lr: f64) -> Result<$optimizer> {
                self.build_groups([ParamGroup::new(parameters, lr)?])
            }

            /// Makes the optimizer over several groups.
            #[track_caller]
            pub fn build_groups(self, groups: impl IntoIterator<Item = ParamGroup>) -> Result<$optimizer> {
                op(stringify!($optimizer), || self.finish(groups.into_iter().collect()))
            }
        }
    };
}

use {builds, groups_in};
