//! The trait that every part of a model implements.

use std::any::Any;

use super::copy::{BoxedModule, Copier};
use super::rework::{self, Rework};
use super::summary::Summary;
use super::{LoraOptions, Visitor};
use crate::blocks::BlockType;
use crate::dtype::DType;
use crate::error::{Mismatch, Result, invalid};
use crate::executor::Device;
use crate::io::{Load, StateDict};
use crate::site::short_name;
use crate::tensor::{Tensor, op};

/// Something that holds parameters, buffers or other modules. [`module!`](crate::module) implements it for a struct.
///
/// Names are PyTorch's: fields and list positions, joined by dots. Any walk over a model, such as
/// [`parameters`](Module::parameters), also teaches its tensors and containers their names, which errors then use.
pub trait Module: BoxedModule + Send + Sync + 'static {
    /// Shows each of its fields to `visitor`.
    fn visit(&self, visitor: &mut Visitor<'_>);

    /// Builds another of itself from what `copier` makes of each field. Without it, the module can't be copied.
    fn rebuild(&self, _copier: &mut Copier) -> Result<Self>
    where
        Self: Sized,
    {
        Err(invalid!(
            "{} can't be copied: list all of its fields in module!, or implement rebuild",
            short_name::<Self>()
        ))
    }

    /// What [`summary`](Module::summary) calls it: its type's name, by default.
    fn describe(&self) -> String {
        short_name::<Self>().into()
    }

    /// Its parameters. One that appears under several names is listed once.
    fn parameters(&self) -> Vec<Tensor> {
        self.named_parameters().into_iter().map(|(_, parameter)| parameter).collect()
    }

    /// Its parameters with their names. One that appears under several is listed under the first.
    fn named_parameters(&self) -> Vec<(String, Tensor)> {
        Visitor::new().walk(self).parameters
    }

    /// Its buffers, such as running means.
    fn buffers(&self) -> Vec<Tensor> {
        self.named_buffers().into_iter().map(|(_, buffer)| buffer).collect()
    }

    /// Its buffers with their names.
    fn named_buffers(&self) -> Vec<(String, Tensor)> {
        Visitor::new().walk(self).buffers
    }

    /// Calls `function` with each module of type `M` within it, itself included, children first. It stops at an error.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let model = Sequential::new().push(Conv2d::new(1, 8, 3, &device)?).push(BatchNorm::new(8, &device)?);
    /// model.apply(|conv: &Conv2d| init::kaiming_normal_(&conv.weight))?;
    /// # Ok::<(), Error>(())
    /// ```
    fn apply<M: Module>(&self, mut function: impl FnMut(&M) -> Result<()>) -> Result<()>
    where
        Self: Sized,
    {
        let mut outcome = Ok(());
        Visitor::meeting(&mut |_, module: &dyn Any| {
            if let (Some(module), Ok(())) = (module.downcast_ref(), &outcome) {
                outcome = function(module);
            }
        })
        .enter(self);
        outcome
    }

    /// The present values of its parameters and buffers, with PyTorch's names and layouts. A tied weight is there under
    /// each of its names.
    #[track_caller]
    fn state_dict(&self) -> Result<StateDict> {
        op("state_dict", || {
            let mut dict = StateDict::new();
            // Python's `transformers` looks for this.
            dict.metadata_mut().insert("format".into(), "pt".into());
            Visitor::every_name(self).into_iter().try_for_each(|(name, tensor)| dict.insert(name, &tensor))?;
            Ok(dict)
        })
    }

    /// Copies a dict into its parameters and buffers, in place and converted to their dtypes. An optimizer stays valid,
    /// and a tied weight stays tied and needs only one of its names.
    ///
    /// If any name is missing or unexpected, or any shape differs, [`Error::StateMismatch`](crate::Error::StateMismatch)
    /// lists them all. After that, or a fault in what a file holds, nothing has changed.
    #[track_caller]
    fn load_state_dict(&self, dict: &StateDict) -> Result<()> {
        op("load_state_dict", || {
            let load = Load::new(dict, &Visitor::every_name(self), |_| true).strict()?;
            load.verify()?;
            load.write().map(drop)
        })
    }

    /// Like [`load_state_dict`](Module::load_state_dict), but loads whatever agrees in name and shape, and returns the rest.
    #[track_caller]
    fn load_state_dict_lenient(&self, dict: &StateDict) -> Result<Mismatch> {
        op("load_state_dict_lenient", || {
            let load = Load::new(dict, &Visitor::every_name(self), |_| true);
            load.verify()?;
            load.write()
        })
    }

    /// Clears the gradients of its parameters.
    fn zero_grad(&self) {
        self.parameters().iter().for_each(Tensor::clear_grad);
    }

    /// Puts it and its children in training mode, in which they start.
    fn train(&self) {
        Visitor::setting_mode(true).walk(self);
    }

    /// Puts it and its children in evaluation mode.
    fn eval(&self) {
        Visitor::setting_mode(false).walk(self);
    }

    /// Stops its parameters from needing gradients, and clears those that they have, so that optimizers skip them.
    #[track_caller]
    fn freeze(&self) -> Result<()> {
        self.zero_grad();
        op("freeze", || self.parameters().iter().try_for_each(|parameter| parameter.requires_grad_(false).map(drop)))
    }

    /// Makes its parameters need gradients.
    #[track_caller]
    fn unfreeze(&self) -> Result<()> {
        op("unfreeze", || self.parameters().iter().try_for_each(|parameter| parameter.requires_grad_(true).map(drop)))
    }

    /// A table of its modules and parameters, to print.
    fn summary(&self) -> Summary {
        Summary::new(self.describe(), Visitor::summarizing().walk(self))
    }

    /// A copy with parameters and buffers of its own, and no gradients. Tied weights stay tied within it.
    #[track_caller]
    fn deep_copy(&self) -> Result<Self>
    where
        Self: Sized,
    {
        op("deep_copy", || self.rebuild(&mut Copier::new(None, None)))
    }

    /// A [`deep_copy`](Module::deep_copy) whose floating-point parameters and buffers have `dtype`.
    #[track_caller]
    fn to_dtype(&self, dtype: DType) -> Result<Self>
    where
        Self: Sized,
    {
        op("to_dtype", || self.rebuild(&mut Copier::new(Some(dtype), None)))
    }

    /// A [`deep_copy`](Module::deep_copy) on `device`.
    #[track_caller]
    fn to(&self, device: &Device) -> Result<Self>
    where
        Self: Sized,
    {
        op("to", || self.rebuild(&mut Copier::new(None, Some(device.clone()))))
    }

    /// A [`deep_copy`](Module::deep_copy) whose [`Linear`](super::Linear) layers have their weights in `Q8_0` or `Q4_0`. A layer
    /// whose inputs are not a multiple of 32 stays as it is.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let model = Sequential::new().push(Linear::new(64, 32, &device)?).push(Relu).push(Linear::new(32, 2, &device)?);
    /// let model = model.quantized(BlockType::Q4_0)?.with_lora(LoraOptions::new(4).layers(["0"]))?;
    /// assert_eq!(Vec::from_iter(model.lora_state_dict()?.names()), ["0.lora_A.weight", "0.lora_B.weight"]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    fn quantized(&self, block: BlockType) -> Result<Self>
    where
        Self: Sized,
    {
        op("quantized", || rework::quantized(self, block))
    }

    /// A [`deep_copy`](Module::deep_copy) with a [`Lora`](super::Lora) adapter in `f32` on each chosen [`Linear`](super::Linear)
    /// layer, plain or quantized. All of its other parameters are frozen.
    #[track_caller]
    fn with_lora(&self, options: LoraOptions) -> Result<Self>
    where
        Self: Sized,
    {
        op("with_lora", || rework::adapted(self, options))
    }

    /// The part of its [`state_dict`](Module::state_dict) that is adapters.
    #[track_caller]
    fn lora_state_dict(&self) -> Result<StateDict> {
        op("lora_state_dict", || {
            let mut dict = StateDict::new();
            rework::adapters_of(self)?.into_iter().try_for_each(|(name, tensor)| dict.insert(name, &tensor))?;
            dict.metadata_mut().insert(rework::SCALES_KEY.into(), rework::scales_of(self));
            Ok(dict)
        })
    }

    /// Loads what [`lora_state_dict`](Module::lora_state_dict) gave into its adapters, as strictly as
    /// [`load_state_dict`](Module::load_state_dict) does. They must have the rank and the alpha of those that were saved.
    #[track_caller]
    fn load_lora_state_dict(&self, dict: &StateDict) -> Result<()> {
        op("load_lora_state_dict", || {
            let load = Load::new(dict, &rework::adapters_of(self)?, |_| true).strict()?;
            rework::check_scales(self, dict)?;
            load.verify()?;
            load.write().map(drop)
        })
    }

    /// A [`deep_copy`](Module::deep_copy) with each adapter added into its layer's weight. A quantized layer that has one
    /// becomes plain, since rounding again could undo what was learnt. What was frozen stays so.
    #[track_caller]
    fn merge_lora(&self) -> Result<Self>
    where
        Self: Sized,
    {
        op("merge_lora", || self.rebuild(&mut Copier::reworking(Rework::Merge)))
    }
}

/// Builds a model and [loads](Module::load_state_dict) `dict` into it. The random numbers that `build` starts its parameters
/// with are never computed, and take no memory.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// # let dict = Linear::new(4, 2, &device)?.state_dict()?;
/// let model = build_and_load(&dict, || Linear::new(4, 2, &device))?;
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn build_and_load<M: Module>(dict: &StateDict, build: impl FnOnce() -> Result<M>) -> Result<M> {
    // An op's work runs when it ends, and by then nothing holds the first values.
    op("build_and_load", || build().and_then(|model| model.load_state_dict(dict).map(|()| model)))
}

/// Implements [`Module`] for a struct, from the names of its fields.
///
/// Before a `;` come the fields that are part of the model. Each is a [`Field`](crate::nn::Field): a `Tensor` (a parameter), a
/// [`Buffer`](crate::nn::Buffer), a [`Constant`](crate::nn::Constant), a [`Mode`](crate::nn::Mode), another module, an `Arc`
/// of one, or a `Vec`, array, map or `Option` of these.
/// After it come the others, which a deep copy clones. A field that is not listed is a compile error, so no parameter is
/// left out by mistake.
///
/// ```
/// # use rushlight::prelude::*;
/// struct Net {
///     layers: Vec<Linear>,
///     gain: Option<Tensor>,
///     label: String,
/// }
/// module!(Net { layers, gain; label });
///
/// # let device = Device::new()?;
/// let net = Net { layers: vec![Linear::new(4, 2, &device)?], gain: None, label: "small".into() };
/// let names: Vec<String> = net.named_parameters().into_iter().map(|(name, _)| name).collect();
/// assert_eq!(names, ["layers.0.weight", "layers.0.bias"]);
/// # Ok::<(), Error>(())
/// ```
///
/// If the other fields can't be cloned, write `module!(Net { layers, gain; .. })`; the model then can't be copied. A
/// generic struct names its parameters and their bounds first: `module!(impl[L: Layer] Residual<L> { inner })`.
#[macro_export]
macro_rules! module {
    (impl[$($generics:tt)*] $type:ty { $($field:ident),* $(,)? ; .. }) => {
        impl<$($generics)*> $crate::nn::Module for $type {
            fn visit(&self, _visitor: &mut $crate::nn::Visitor<'_>) {
                $(_visitor.field(stringify!($field), &self.$field);)*
            }
        }
    };
    (impl[$($generics:tt)*] $type:ty { $($field:ident),* $(,)? $(; $($other:ident),* $(,)?)? }) => {
        impl<$($generics)*> $crate::nn::Module for $type {
            fn visit(&self, _visitor: &mut $crate::nn::Visitor<'_>) {
                $(_visitor.field(stringify!($field), &self.$field);)*
            }

            fn rebuild(&self, _copier: &mut $crate::nn::Copier) -> $crate::Result<Self> {
                Ok(Self {
                    $($field: _copier.field(&self.$field)?,)*
                    $($($other: ::std::clone::Clone::clone(&self.$other),)*)?
                })
            }
        }
    };
    ($type:ty { $($fields:tt)* }) => {
        $crate::module!(impl[] $type { $($fields)* });
    };
}
