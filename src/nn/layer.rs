//! Modules that map a tensor to a tensor.

use super::Module;
use super::copy::BoxedLayer;
use crate::error::Result;
use crate::tensor::Tensor;

/// A [`Module`] that maps one tensor to another, and so can go in a [`Sequential`](super::Sequential).
pub trait Layer: Module + BoxedLayer {
    /// Computes the layer's output.
    fn forward(&self, input: &Tensor) -> Result<Tensor>;

    /// Calls `forward`. `#[track_caller]` passes through `dyn` only where the trait declares it, and declaring it on
    /// `forward` would hide the lines inside users' own layers.
    #[doc(hidden)]
    #[track_caller]
    fn forward_from_caller(&self, input: &Tensor) -> Result<Tensor> {
        self.forward(input)
    }
}

impl<L: Layer + ?Sized> Layer for Box<L>
where
    Box<L>: Module,
{
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        (**self).forward_from_caller(input)
    }
}
