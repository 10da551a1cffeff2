//! Layers that run one after another.

use std::fmt;

use super::{Layer, Module, Visitor};
use crate::error::Result;
use crate::site::{Name, in_module};
use crate::tensor::Tensor;

/// Runs layers in order. They are named by their positions, and an error inside one gives its path.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let model = Sequential::new().push(Linear::new(4, 8, &device)?).push(Relu).push_fn(|x| x.mean(-1));
/// assert_eq!(model.forward(&Tensor::rand([5, 4], &device)?)?.shape(), [5]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Default)]
pub struct Sequential {
    children: Vec<Child>,
}

struct Child {
    layer: Box<dyn Layer>,
    path: Name,
}

struct Closure<F>(F);

impl Sequential {
    /// No layers yet.
    pub fn new() -> Sequential {
        Sequential::default()
    }

    /// Appends a layer.
    #[must_use]
    pub fn push(mut self, layer: impl Layer + 'static) -> Sequential {
        let child = Child { layer: Box::new(layer), path: Name::default() };
        Visitor::default().field(self.children.len(), &child);
        self.children.push(child);
        self
    }

    /// Appends a function that has no parameters.
    #[must_use]
    pub fn push_fn(self, function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Sequential {
        self.push(Closure(function))
    }

    /// The layers, in order.
    pub fn layers(&self) -> impl ExactSizeIterator<Item = &dyn Layer> {
        self.children.iter().map(|child| &*child.layer)
    }
}

impl Module for Sequential {
    fn visit(&self, visitor: &mut Visitor) {
        self.children.iter().enumerate().for_each(|(index, child)| visitor.field(index, child));
    }
}

impl Layer for Sequential {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let mut x = input.clone();
        for child in &self.children {
            // A guard, since a closure would lose the caller.
            let _inside = in_module(&child.path);
            x = child.layer.forward(&x)?;
        }
        Ok(x)
    }
}

impl fmt::Debug for Sequential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sequential({} layers)", self.children.len())
    }
}

impl Module for Child {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.offer_path(&self.path);
        self.layer.visit(visitor);
    }
}

crate::module!(impl[F: Send + Sync] Closure<F> {});

impl<F: Fn(&Tensor) -> Result<Tensor> + Send + Sync> Layer for Closure<F> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        (self.0)(input)
    }
}
