//! What a module can hold, and how each kind is visited and copied.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::hash::{BuildHasher, Hash};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::copy::{BoxedLayer, BoxedModule};
use super::{Copier, Layer, Module, Visitor};
use crate::error::Result;
use crate::tensor::{Tensor, warm_up_number};

/// What a [`Module`] can hold: a `Tensor` (a parameter), a [`Buffer`], a [`Constant`], a [`Mode`], another module or an `Arc`
/// of one, or a `Vec`, array, `BTreeMap`, `HashMap` or `Option` of these. A map's keys are the names of its values.
pub trait Field: sealed::Field {}

impl<T: sealed::Field + ?Sized> Field for T {}

pub(super) mod sealed {
    use super::{Copier, Result, Visitor};

    pub trait Field {
        fn accept(&self, visitor: &mut Visitor);
        fn copied(&self, copier: &mut Copier) -> Result<Self>
        where
            Self: Sized;
    }
}

impl<M: Module + ?Sized> sealed::Field for M {
    fn accept(&self, visitor: &mut Visitor) {
        visitor.module(self);
    }

    fn copied(&self, copier: &mut Copier) -> Result<M>
    where
        M: Sized,
    {
        self.rebuild(copier)
    }
}

impl sealed::Field for Tensor {
    fn accept(&self, visitor: &mut Visitor) {
        let entry = visitor.entry(self);
        visitor.parameters.extend(entry);
    }

    fn copied(&self, copier: &mut Copier) -> Result<Tensor> {
        copier.tensor(self)
    }
}

impl<F: Field> sealed::Field for Option<F> {
    fn accept(&self, visitor: &mut Visitor) {
        self.iter().for_each(|field| field.accept(visitor));
    }

    fn copied(&self, copier: &mut Copier) -> Result<Self> {
        self.as_ref().map(|field| field.copied(copier)).transpose()
    }
}

impl<F: Field> sealed::Field for Vec<F> {
    fn accept(&self, visitor: &mut Visitor) {
        self.iter().enumerate().for_each(|(index, field)| visitor.field(index, field));
    }

    fn copied(&self, copier: &mut Copier) -> Result<Self> {
        self.iter().map(|field| field.copied(copier)).collect()
    }
}

impl<F: Field, const N: usize> sealed::Field for [F; N] {
    fn accept(&self, visitor: &mut Visitor) {
        self.iter().enumerate().for_each(|(index, field)| visitor.field(index, field));
    }

    fn copied(&self, copier: &mut Copier) -> Result<Self> {
        let mut copies = self.iter().map(|field| field.copied(copier)).collect::<Result<Vec<F>>>()?;
        Ok(std::array::from_fn(|_| copies.remove(0)))
    }
}

macro_rules! shared {
    ($([$($generics:tt)*] $inner:ty, $rebuild:expr;)*) => {$(
        impl<$($generics)*> sealed::Field for Arc<$inner> {
            fn accept(&self, visitor: &mut Visitor) {
                visitor.module(&**self);
            }

            fn copied(&self, copier: &mut Copier) -> Result<Self> {
                $rebuild(&**self, copier).map(Arc::from)
            }
        }
    )*};
}

shared! {
    [M: Module] M, M::rebuild;
    [] dyn Module, BoxedModule::rebuild_module;
    [] dyn Layer, BoxedLayer::rebuild_layer;
}

impl<K: Display + Clone + Ord, F: Field> sealed::Field for BTreeMap<K, F> {
    fn accept(&self, visitor: &mut Visitor) {
        self.iter().for_each(|(key, field)| visitor.field(key, field));
    }

    fn copied(&self, copier: &mut Copier) -> Result<Self> {
        self.iter().map(|(key, field)| Ok((key.clone(), field.copied(copier)?))).collect()
    }
}

impl<K: Display + Clone + Eq + Hash, F: Field, S: BuildHasher + Default> sealed::Field for HashMap<K, F, S> {
    /// In the order of the names. An optimizer's saved state goes by the order of its parameters, so that may not vary.
    fn accept(&self, visitor: &mut Visitor) {
        let named: BTreeMap<String, &F> = self.iter().map(|(key, field)| (key.to_string(), field)).collect();
        named.into_iter().for_each(|(name, field)| visitor.field(name, field));
    }

    fn copied(&self, copier: &mut Copier) -> Result<Self> {
        self.iter().map(|(key, field)| Ok((key.clone(), field.copied(copier)?))).collect()
    }
}

/// A tensor that belongs to a model and is not trained, such as a running mean.
#[derive(Debug)]
pub struct Buffer(pub Tensor);

impl Deref for Buffer {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        self.0.storage().mark_as_state();
        &self.0
    }
}

impl sealed::Field for Buffer {
    fn accept(&self, visitor: &mut Visitor) {
        let entry = visitor.entry(self);
        visitor.buffers.extend(entry);
    }

    fn copied(&self, copier: &mut Copier) -> Result<Buffer> {
        copier.tensor(self).map(Buffer)
    }
}

/// A tensor that follows a model to another device or dtype, and is neither trained nor saved, such as a window:
/// PyTorch's buffer with `persistent=False`.
#[derive(Debug)]
pub struct Constant(pub Tensor);

impl Deref for Constant {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.0
    }
}

impl sealed::Field for Constant {
    fn accept(&self, _: &mut Visitor) {}

    fn copied(&self, copier: &mut Copier) -> Result<Constant> {
        copier.tensor(self).map(Constant)
    }
}

/// A field that tells a module whether it is training. [`Module::train`] and [`Module::eval`] set it.
#[derive(Debug, Default)]
pub struct Mode {
    evaluating: AtomicBool,
    /// What a warm-up has set for itself alone: twice its number, plus 1 for training.
    in_warm_up: AtomicU64,
}

impl Mode {
    /// Whether the module is in training mode, as it is at first.
    pub fn is_training(&self) -> bool {
        let own = self.in_warm_up.load(Relaxed);
        if warm_up_number() == Some(own / 2) { own % 2 == 1 } else { !self.evaluating.load(Relaxed) }
    }
}

impl sealed::Field for Mode {
    fn accept(&self, visitor: &mut Visitor) {
        match (visitor.training, warm_up_number()) {
            (Some(training), Some(number)) => self.in_warm_up.store(2 * number + u64::from(training), Relaxed),
            (Some(training), None) => self.evaluating.store(!training, Relaxed),
            (None, _) => {}
        }
    }

    fn copied(&self, _: &mut Copier) -> Result<Mode> {
        Ok(Mode { evaluating: AtomicBool::new(!self.is_training()), ..Mode::default() })
    }
}
