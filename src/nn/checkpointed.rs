//! A layer that trades computation for memory.

use std::sync::Arc;

use super::{Copier, Layer, Module, Visitor};
use crate::autograd::checkpoint;
use crate::error::Result;
use crate::tensor::Tensor;

/// Runs a layer under [`checkpoint`](crate::checkpoint): only its input is kept, and backward runs it again. Its
/// parameters keep their names.
#[derive(Debug)]
pub struct Checkpointed<L>(Arc<L>);

impl<L: Layer> Checkpointed<L> {
    /// Wraps `layer`.
    pub fn new(layer: L) -> Self {
        Checkpointed(Arc::new(layer))
    }

    /// The wrapped layer.
    pub fn inner(&self) -> &L {
        &self.0
    }
}

impl<L: Layer> Module for Checkpointed<L> {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.enter(&*self.0);
    }

    fn rebuild(&self, copier: &mut Copier) -> Result<Self> {
        self.0.rebuild(copier).map(Checkpointed::new)
    }

    fn describe(&self) -> String {
        format!("Checkpointed({})", self.0.describe())
    }
}

impl<L: Layer> Layer for Checkpointed<L> {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let layer = self.0.clone();
        super::as_layer("Checkpointed", || checkpoint(move |inputs| layer.forward(&inputs[0]), input))
    }
}
