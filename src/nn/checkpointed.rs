//! A layer that trades computation for memory.

use std::sync::Arc;

use super::{Copier, Layer, Module, Visitor};
use crate::autograd::checkpoint;
use crate::error::Result;
use crate::tensor::Tensor;
use crate::tensor::args::Tensors;

/// Runs a layer under [`checkpoint`](crate::checkpoint): only its input is kept, and backward runs it again. Its
/// parameters keep their names. A module with several inputs or results takes [`run`](Checkpointed::run).
#[derive(Debug)]
pub struct Checkpointed<L>(Arc<L>);

impl<L: Module> Checkpointed<L> {
    /// Wraps `layer`.
    pub fn new(layer: L) -> Self {
        Checkpointed(Arc::new(layer))
    }

    /// The wrapped layer.
    pub fn inner(&self) -> &L {
        &self.0
    }

    /// Calls `function` with the wrapped module and `inputs`, which are all that is kept.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let block = Checkpointed::new(TransformerDecoderLayer::new(16, 2, &device)?);
    /// let (x, memory) = (Tensor::randn([5, 2, 16], &device)?, Tensor::randn([9, 2, 16], &device)?);
    /// let y = block.run(|block, inputs| block.forward(&inputs[0], &inputs[1]), [&x, &memory])?;
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn run<T>(
        &self,
        function: impl Fn(&L, &[Tensor]) -> Result<T> + Send + Sync + 'static,
        inputs: impl Tensors,
    ) -> Result<T> {
        let module = self.0.clone();
        super::as_layer("Checkpointed", || checkpoint(move |inputs| function(&module, inputs), inputs))
    }
}

impl<L: Module> Module for Checkpointed<L> {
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
        self.run(|layer, inputs| layer.forward(&inputs[0]), input)
    }
}
