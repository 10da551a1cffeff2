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

use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::io::State;
use crate::site::short_name;
use crate::tensor::{Tensor, op};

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

    /// Puts the leaf `new` in the place of its parameter `old`. `carry` turns each tensor of state that has the old shape into
    /// one with the new. An optimizer of your own implements this for the sake of the next two.
    fn replace_parameter(&mut self, _old: &Tensor, _new: &Tensor, _carry: &Carry<'_>) -> Result<()> {
        Err(invalid!("{} can't resize a parameter: implement replace_parameter for it", short_name::<Self>()))
    }

    /// Replaces `parameter` by one with the `rows` that a mask or a vector of indices names, each with its state. The new
    /// one has no gradient yet. It waits for the device. [`Shampoo`] starts its statistics afresh.
    ///
    /// Pass the model's own field: any other handle keeps the old tensor, which is no longer trained. To resume from a checkpoint,
    /// first build the parameter in the [shape](crate::io::StateDict::shape) that was saved.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let mut points = Tensor::randn([100, 3], &device)?.requires_grad_(true)?;
    /// let mut optimizer = Adam::new(&points, 0.01)?;
    /// optimizer.keep_rows(&mut points, &Tensor::arange(0..100, &device)?.lt(60)?)?;
    /// optimizer.append_rows(&mut points, &Tensor::randn([5, 3], &device)?)?;
    /// assert_eq!(points.shape(), [65, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    fn keep_rows(&mut self, parameter: &mut Tensor, rows: &Tensor) -> Result<()> {
        op("keep_rows", || {
            ensure!(rows.ndim() == 1, "the rows must be a mask or a vector of indices, not shape {:?}", rows.shape());
            let (count, shape) = (rows.numel(), parameter.shape());
            let fits = rows.dtype() != DType::Bool || shape.first() == Some(&count);
            ensure!(fits, "a mask of {count} doesn't fit the rows of shape {shape:?}");
            // Reading them finds a bad index before anything has changed.
            let kept = Tensor::iota(parameter.device(), parameter.size(0)?)?.index([rows])?.to_vec::<i32>()?;
            let kept = Tensor::new(kept, parameter.device())?;
            resize(self, parameter, parameter.detach().index_select(0, &kept)?, &|state| state.index_select(0, &kept))
        })
    }

    /// Replaces `parameter` by one with `rows` added at its end, whose state starts from zero. The new one has no gradient yet.
    #[track_caller]
    fn append_rows(&mut self, parameter: &mut Tensor, rows: &Tensor) -> Result<()> {
        op("append_rows", || {
            parameter.check_same_dtype(rows)?;
            let grown = Tensor::cat([parameter.detach(), rows.detach()], 0)?;
            resize(self, parameter, grown, &|state| Tensor::cat([state, &Tensor::zeros(rows.shape(), state)?], 0))
        })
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

/// See [`Optimizer::replace_parameter`].
pub type Carry<'a> = dyn Fn(&Tensor) -> Result<Tensor> + 'a;

fn resize(
    optimizer: &mut (impl Optimizer + ?Sized),
    parameter: &mut Tensor,
    new: Tensor,
    carry: &Carry<'_>,
) -> Result<()> {
    parameter.made_in().check_may("resize a parameter from outside")?;
    let new = new.requires_grad_(parameter.requires_grad())?;
    new.storage().mark_as_state();
    let carry_state = |state: &Tensor| carry(state).inspect(|state| state.storage().mark_as_state());
    optimizer.replace_parameter(parameter, &new, &carry_state)?;
    *parameter = new;
    Ok(())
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
