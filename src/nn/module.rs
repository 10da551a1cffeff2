//! Walking a model's named parameters, buffers and children.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustc_hash::FxHashSet;

use crate::site::Name;
use crate::tensor::Tensor;

/// Something that holds parameters, buffers or other modules. [`module!`](crate::module) implements it for a struct.
///
/// Names are PyTorch's: fields and list positions, joined by dots. Any walk over a model, such as
/// [`parameters`](Module::parameters), also teaches its tensors and containers their names, which errors then use.
pub trait Module: Send + Sync {
    /// Shows each of its fields to `visitor`.
    fn visit(&self, visitor: &mut Visitor);

    /// Its parameters. One that appears under several names is listed once.
    fn parameters(&self) -> Vec<Tensor> {
        self.named_parameters().into_iter().map(|(_, parameter)| parameter).collect()
    }

    /// Its parameters with their names. One that appears under several is listed under the first.
    fn named_parameters(&self) -> Vec<(String, Tensor)> {
        Visitor::walk(self, None).parameters
    }

    /// Its buffers with their names.
    fn named_buffers(&self) -> Vec<(String, Tensor)> {
        Visitor::walk(self, None).buffers
    }

    /// Clears the gradients of its parameters.
    fn zero_grad(&self) {
        self.parameters().iter().for_each(Tensor::clear_grad);
    }

    /// Puts it and its children in training mode, in which they start.
    fn train(&self) {
        Visitor::walk(self, Some(true));
    }

    /// Puts it and its children in evaluation mode.
    fn eval(&self) {
        Visitor::walk(self, Some(false));
    }
}

/// Implements [`Module`] for a struct, from the names of the fields that are part of the model.
///
/// A field may be any [`Field`]: a `Tensor` (a parameter), a [`Buffer`], a [`Mode`], another module, or a `Vec`, array
/// or `Option` of these. Leave other fields out.
///
/// ```
/// # use rushlight::prelude::*;
/// struct Net {
///     layers: Vec<Linear>,
///     gain: Option<Tensor>,
///     label: String,
/// }
/// module!(Net { layers, gain });
///
/// # let device = Device::new()?;
/// let net = Net { layers: vec![Linear::new(4, 2, &device)?], gain: None, label: "small".into() };
/// let names: Vec<String> = net.named_parameters().into_iter().map(|(name, _)| name).collect();
/// assert_eq!(names, ["layers.0.weight", "layers.0.bias"]);
/// # Ok::<(), Error>(())
/// ```
///
/// A generic struct names its parameters and their bounds first: `module!(impl[L: Layer] Residual<L> { inner })`.
#[macro_export]
macro_rules! module {
    (impl[$($generics:tt)*] $type:ty { $($field:tt),* $(,)? }) => {
        impl<$($generics)*> $crate::nn::Module for $type {
            fn visit(&self, _visitor: &mut $crate::nn::Visitor) {
                $(_visitor.field(stringify!($field), &self.$field);)*
            }
        }
    };
    ($type:ty { $($field:tt),* $(,)? }) => {
        $crate::module!(impl[] $type { $($field),* });
    };
}

/// Collects what a [`Module`] shows it.
#[derive(Debug, Default)]
pub struct Visitor {
    path: String,
    training: Option<bool>,
    seen: FxHashSet<usize>,
    parameters: Vec<(String, Tensor)>,
    buffers: Vec<(String, Tensor)>,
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

    fn walk(module: &(impl Module + ?Sized), training: Option<bool>) -> Visitor {
        let mut visitor = Visitor { training, ..Visitor::default() };
        module.visit(&mut visitor);
        visitor
    }

    /// The tensor with its path, if this is the first time that it is seen.
    fn entry(&mut self, tensor: &Tensor) -> Option<(String, Tensor)> {
        self.seen.insert(tensor.identity()).then(|| {
            tensor.storage().offer_name(&self.path);
            (self.path.clone(), tensor.clone())
        })
    }

    pub(super) fn offer_path(&self, name: &Name) {
        name.offer(&self.path);
    }
}

/// What a [`Module`] can hold.
pub trait Field: sealed::Field {}

impl<T: sealed::Field + ?Sized> Field for T {}

pub(super) mod sealed {
    pub trait Field {
        fn accept(&self, visitor: &mut super::Visitor);
    }
}

impl<M: Module + ?Sized> sealed::Field for M {
    fn accept(&self, visitor: &mut Visitor) {
        self.visit(visitor);
    }
}

impl<M: Module + ?Sized> Module for Box<M> {
    fn visit(&self, visitor: &mut Visitor) {
        (**self).visit(visitor);
    }
}

impl sealed::Field for Tensor {
    fn accept(&self, visitor: &mut Visitor) {
        let entry = visitor.entry(self);
        visitor.parameters.extend(entry);
    }
}

impl<F: Field> sealed::Field for Option<F> {
    fn accept(&self, visitor: &mut Visitor) {
        self.iter().for_each(|field| field.accept(visitor));
    }
}

impl<F: Field> sealed::Field for Vec<F> {
    fn accept(&self, visitor: &mut Visitor) {
        self.iter().enumerate().for_each(|(index, field)| visitor.field(index, field));
    }
}

impl<F: Field, const N: usize> sealed::Field for [F; N] {
    fn accept(&self, visitor: &mut Visitor) {
        self.iter().enumerate().for_each(|(index, field)| visitor.field(index, field));
    }
}

/// A tensor that belongs to a model and is not trained, such as a running mean.
#[derive(Debug)]
pub struct Buffer(pub Tensor);

impl Deref for Buffer {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.0
    }
}

impl sealed::Field for Buffer {
    fn accept(&self, visitor: &mut Visitor) {
        let entry = visitor.entry(self);
        visitor.buffers.extend(entry);
    }
}

/// A field that tells a module whether it is training. [`Module::train`] and [`Module::eval`] set it.
#[derive(Debug, Default)]
pub struct Mode {
    evaluating: AtomicBool,
}

impl Mode {
    /// Whether the module is in training mode, as it is at first.
    pub fn is_training(&self) -> bool {
        !self.evaluating.load(Relaxed)
    }
}

impl sealed::Field for Mode {
    fn accept(&self, visitor: &mut Visitor) {
        if let Some(training) = visitor.training {
            self.evaluating.store(!training, Relaxed);
        }
    }
}
