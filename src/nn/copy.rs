//! Deep copies of models, also through `dyn`.

use std::any::Any;

use rustc_hash::FxHashMap;

use super::rework::Rework;
use super::{Field, Layer, Module, Visitor};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::executor::Device;
use crate::tensor::Tensor;

/// Copies the fields of a model, for [`Module::rebuild`].
#[derive(Debug)]
pub struct Copier {
    dtype: Option<DType>,
    device: Option<Device>,
    pub(super) rework: Option<Rework>,
    /// By the original's identity, so that tied weights stay tied.
    copies: FxHashMap<usize, Tensor>,
}

impl Copier {
    /// A copy of one field.
    pub fn field<F: Field>(&mut self, field: &F) -> Result<F> {
        field.copied(self)
    }

    pub(super) fn new(dtype: Option<DType>, device: Option<Device>) -> Copier {
        Copier { dtype, device, rework: None, copies: FxHashMap::default() }
    }

    pub(super) fn reworking(rework: Rework) -> Copier {
        Copier { rework: Some(rework), ..Copier::new(None, None) }
    }

    /// A copy of a layer whose weight its owner computes with.
    pub(super) fn unreworked<M: Module>(&mut self, layer: &M) -> Result<M> {
        let rework = self.rework.take();
        let copy = layer.rebuild(self);
        self.rework = rework;
        copy
    }

    pub(super) fn tensor(&mut self, original: &Tensor) -> Result<Tensor> {
        self.tensor_as(original, self.dtype.filter(|_| original.dtype().is_float()).unwrap_or(original.dtype()))
    }

    pub(super) fn tensor_as(&mut self, original: &Tensor, dtype: DType) -> Result<Tensor> {
        if let Some(copy) = self.copies.get(&original.identity()) {
            return Ok(copy.clone());
        }
        ensure!(dtype.is_float() == original.dtype().is_float(), "a model's floats can't be converted to {dtype}");
        let copy = original.cast(dtype)?.to(self.device.as_ref().unwrap_or(original.device()))?;
        self.copies.insert(original.identity(), copy.requires_grad_(original.requires_grad())?);
        Ok(copy)
    }
}

/// Lets a `dyn Module` rebuild itself, and tell its type. Every module has it.
pub trait BoxedModule {
    #[doc(hidden)]
    fn rebuild_module(&self, copier: &mut Copier) -> Result<Box<dyn Module>>;
    #[doc(hidden)]
    fn as_any_module(&self) -> &dyn Any;
}

/// Lets a `dyn Layer` rebuild itself. Every layer has it.
pub trait BoxedLayer {
    #[doc(hidden)]
    fn rebuild_layer(&self, copier: &mut Copier) -> Result<Box<dyn Layer>>;
}

impl<M: Module> BoxedModule for M {
    fn rebuild_module(&self, copier: &mut Copier) -> Result<Box<dyn Module>> {
        Ok(Box::new(self.rebuild(copier)?))
    }

    fn as_any_module(&self) -> &dyn Any {
        self
    }
}

impl<L: Layer> BoxedLayer for L {
    fn rebuild_layer(&self, copier: &mut Copier) -> Result<Box<dyn Layer>> {
        Ok(Box::new(self.rebuild(copier)?))
    }
}

macro_rules! boxed {
    ($([$($generics:tt)*] $inner:ty, $rebuild:expr;)*) => {$(
        impl<$($generics)*> Module for Box<$inner> {
            fn visit(&self, visitor: &mut Visitor) {
                visitor.enter(&**self);
            }

            fn rebuild(&self, copier: &mut Copier) -> Result<Self> {
                $rebuild(&**self, copier)
            }

            fn describe(&self) -> String {
                (**self).describe()
            }
        }
    )*};
}

boxed! {
    [M: Module] M, |module: &M, copier| module.rebuild(copier).map(Box::new);
    [] dyn Module, BoxedModule::rebuild_module;
    [] dyn Layer, BoxedLayer::rebuild_layer;
}
