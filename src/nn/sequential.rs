//! Layers that run one after another.

use std::fmt;
use std::sync::Arc;

use super::field::sealed;
use super::{Copier, Layer, Module, Visitor};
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

/// A function as a layer. Copies share it, which is why it must hold no parameters.
struct Closure<F>(Arc<F>);

impl Sequential {
    /// No layers yet.
    pub fn new() -> Sequential {
        Sequential::default()
    }

    /// Appends a layer.
    #[must_use]
    pub fn push(mut self, layer: impl Layer) -> Sequential {
        self.append(layer);
        self
    }

    fn append(&mut self, layer: impl Layer) {
        let child = Child { layer: Box::new(layer), path: Name::default() };
        Visitor::new().field(self.children.len(), &child);
        self.children.push(child);
    }

    /// Appends a function that has no parameters.
    #[must_use]
    pub fn push_fn(self, function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Sequential {
        self.push(Closure(Arc::new(function)))
    }

    /// The layers, in order.
    pub fn layers(&self) -> impl ExactSizeIterator<Item = &dyn Layer> {
        self.children.iter().map(|child| &*child.layer)
    }
}

impl<L: Layer> Extend<L> for Sequential {
    fn extend<I: IntoIterator<Item = L>>(&mut self, layers: I) {
        layers.into_iter().for_each(|layer| self.append(layer));
    }
}

impl<L: Layer> FromIterator<L> for Sequential {
    fn from_iter<I: IntoIterator<Item = L>>(layers: I) -> Sequential {
        layers.into_iter().fold(Sequential::new(), Sequential::push)
    }
}

impl Module for Sequential {
    fn visit(&self, visitor: &mut Visitor) {
        self.children.iter().enumerate().for_each(|(index, child)| visitor.field(index, child));
    }

    fn rebuild(&self, copier: &mut Copier) -> Result<Sequential> {
        let mut copy = Sequential::new();
        self.children.iter().try_for_each(|child| copier.field(child).map(|child| copy.append(child.layer)))?;
        Ok(copy)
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

impl sealed::Field for Child {
    fn accept(&self, visitor: &mut Visitor) {
        visitor.offer_path(&self.path);
        self.layer.accept(visitor);
    }

    fn copied(&self, copier: &mut Copier) -> Result<Child> {
        Ok(Child { layer: copier.field(&self.layer)?, path: Name::default() })
    }
}

impl<F: Send + Sync + 'static> Module for Closure<F> {
    fn visit(&self, _: &mut Visitor) {}

    fn rebuild(&self, _: &mut Copier) -> Result<Self> {
        Ok(Closure(self.0.clone()))
    }
}

impl<F: Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static> Layer for Closure<F> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        (self.0)(input)
    }
}
