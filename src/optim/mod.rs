//! Optimizers. Each follows PyTorch's algorithm and defaults, and its step fuses inside `compile`.

mod adam;
mod groups;
mod sgd;

pub use adam::{Adam, AdamBuilder, AdamW};
pub use groups::ParamGroup;
pub use sgd::{Sgd, SgdBuilder};

use crate::error::Result;
use crate::tensor::Tensor;

/// Updates parameters in place from their gradients.
pub trait Optimizer: Send + Sync {
    /// Updates every parameter that has a gradient. A version error that this causes names the caller's line.
    #[track_caller]
    fn step(&mut self) -> Result<()>;

    /// Its parameters, in groups that each have their own learning rate.
    fn groups(&self) -> &[ParamGroup];

    /// The groups, to change their settings.
    fn groups_mut(&mut self) -> &mut [ParamGroup];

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

use groups_in;
