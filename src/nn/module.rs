//! The trait that every part of a model implements, and the walk over a model's fields.

use rustc_hash::FxHashSet;

use super::Field;
use super::copy::{BoxedModule, Copier};
use super::summary::{Row, Summary};
use crate::dtype::DType;
use crate::error::{Mismatch, Result, invalid};
use crate::executor::Device;
use crate::io::{Load, StateDict};
use crate::site::{Name, short_name};
use crate::tensor::{Tensor, op};

/// Something that holds parameters, buffers or other modules. [`module!`](crate::module) implements it for a struct.
///
/// Names are PyTorch's: fields and list positions, joined by dots. Any walk over a model, such as
/// [`parameters`](Module::parameters), also teaches its tensors and containers their names, which errors then use.
pub trait Module: BoxedModule + Send + Sync + 'static {
    /// Shows each of its fields to `visitor`.
    fn visit(&self, visitor: &mut Visitor);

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
        Visitor::default().walk(self).parameters
    }

    /// Its buffers with their names.
    fn named_buffers(&self) -> Vec<(String, Tensor)> {
        Visitor::default().walk(self).buffers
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
        Visitor { training: Some(true), ..Visitor::default() }.walk(self);
    }

    /// Puts it and its children in evaluation mode.
    fn eval(&self) {
        Visitor { training: Some(false), ..Visitor::default() }.walk(self);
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
        Summary::new(self.describe(), Visitor { rows: Some(Vec::new()), ..Visitor::default() }.walk(self))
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
}

/// Implements [`Module`] for a struct, from the names of its fields.
///
/// Before a `;` come the fields that are part of the model. Each is a [`Field`]: a `Tensor` (a parameter), a
/// [`Buffer`](crate::nn::Buffer), a [`Mode`](crate::nn::Mode), another module, or a `Vec`, array or `Option` of these.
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
            fn visit(&self, _visitor: &mut $crate::nn::Visitor) {
                $(_visitor.field(stringify!($field), &self.$field);)*
            }
        }
    };
    (impl[$($generics:tt)*] $type:ty { $($field:ident),* $(,)? $(; $($other:ident),* $(,)?)? }) => {
        impl<$($generics)*> $crate::nn::Module for $type {
            fn visit(&self, _visitor: &mut $crate::nn::Visitor) {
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

/// Collects what a [`Module`] shows it.
#[derive(Debug, Default)]
pub struct Visitor {
    path: String,
    seen: FxHashSet<usize>,
    pub(super) training: Option<bool>,
    pub(super) parameters: Vec<(String, Tensor)>,
    pub(super) buffers: Vec<(String, Tensor)>,
    /// The modules that have been met, if a summary is being made.
    pub(super) rows: Option<Vec<Row>>,
    /// Every tensor under each of its names, if those are wanted.
    all: Option<Vec<(String, Tensor)>>,
}

impl Visitor {
    /// Visits a field under `name`.
    pub fn field(&mut self, name: impl std::fmt::Display, field: &(impl Field + ?Sized)) {
        let outer = self.path.len();
        let name = name.to_string();
        self.path.extend([if outer == 0 { "" } else { "." }, name.trim_start_matches("r#")]);
        field.accept(self);
        self.path.truncate(outer);
    }

    fn walk(mut self, module: &(impl Module + ?Sized)) -> Visitor {
        module.visit(&mut self);
        self
    }

    fn every_name(module: &(impl Module + ?Sized)) -> Vec<(String, Tensor)> {
        Visitor { all: Some(Vec::new()), ..Visitor::default() }.walk(module).all.unwrap_or_default()
    }

    pub(super) fn module(&mut self, module: &(impl Module + ?Sized)) {
        if let Some(rows) = &mut self.rows {
            rows.push(Row { path: self.path.clone(), description: module.describe() });
        }
        module.visit(self);
    }

    /// The tensor with its path, if this is the first time that it is seen.
    pub(super) fn entry(&mut self, tensor: &Tensor) -> Option<(String, Tensor)> {
        if let Some(all) = &mut self.all {
            all.push((self.path.clone(), tensor.clone()));
        }
        self.seen.insert(tensor.identity()).then(|| {
            tensor.storage().offer_name(&self.path);
            (self.path.clone(), tensor.clone())
        })
    }

    pub(super) fn offer_path(&self, name: &Name) {
        name.offer(&self.path);
    }
}
