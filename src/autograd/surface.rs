//! What users call to mark leaves, run backward and look at gradients.

use std::panic::Location;
use std::sync::{Arc, Weak};

use super::Lineage;
use super::engine::{self, Backward};
use super::lineage::Role;
use super::tape::{Edge, HookFn, Kind, Node, Port};
use crate::error::{Error, Result, ensure, invalid};
use crate::site::{Site, in_op};
use crate::tensor::args::Tensors;
use crate::tensor::{Tensor, op};

/// Options for [`Tensor::backward_with`] and [`grad_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BackwardOptions {
    gradients: Vec<Tensor>,
    retain_graph: Option<bool>,
    create_graph: bool,
}

impl BackwardOptions {
    /// PyTorch's defaults: the output is a scalar, and the graph is freed.
    pub fn new() -> Self {
        Self::default()
    }

    /// The gradient of the output, which one with several elements needs. With several outputs, give one for each.
    pub fn gradient(mut self, gradient: &Tensor) -> Self {
        self.gradients.push(gradient.clone());
        self
    }

    /// Keeps the saved tensors, so that backward can run through the same ops again.
    pub fn retain_graph(mut self, retain: bool) -> Self {
        self.retain_graph = Some(retain);
        self
    }

    /// Records the backward pass, so that gradients can be differentiated. It retains the graph unless told not to.
    pub fn create_graph(mut self, create: bool) -> Self {
        self.create_graph = create;
        self
    }

    fn run(self, outputs: &[&Tensor], targets: Option<&[Port]>) -> Result<Vec<Option<Tensor>>> {
        let (given, count) = (self.gradients.len(), outputs.len());
        ensure!(given == 0 || given == count, "there are {given} gradients for {count} outputs");
        let root = |(index, output): (usize, &&Tensor)| {
            let (edge, shape) = (tracked_edge(output)?, output.shape());
            let Some(gradient) = self.gradients.get(index) else {
                ensure!(
                    output.numel() == 1,
                    "an output of shape {shape:?} is not a scalar: reduce it, or give its gradient"
                );
                return Ok((edge, Tensor::ones(shape, *output)?));
            };
            ensure!(
                gradient.shape() == shape,
                "the gradient has shape {:?} and the output {shape:?}",
                gradient.shape()
            );
            output.check_same_device(gradient)?;
            Ok((edge, gradient.clone()))
        };
        let roots = outputs.iter().enumerate().map(root).collect::<Result<_>>()?;
        let retain_graph = self.retain_graph.unwrap_or(self.create_graph);
        engine::run(Backward { roots, targets, retain_graph, create_graph: self.create_graph })
    }
}

fn tracked_edge(tensor: &Tensor) -> Result<Edge> {
    tensor.edge().ok_or_else(|| Error::NoGradient { site: Site::current() })
}

/// The gradients of the sum of `outputs` with respect to each of `inputs`. No tensor's [`grad`](Tensor::grad) changes.
///
/// An input that the outputs don't depend on gets zeros.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let x = Tensor::new(3.0, &device)?.requires_grad_(true)?;
/// let slope = grad_with(&x.pow(3)?, &x, BackwardOptions::new().create_graph(true))?.remove(0);
/// let curvature = grad(&slope, &x)?.remove(0);
/// assert_eq!((slope.item::<f32>()?, curvature.item::<f32>()?), (27.0, 18.0));
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn grad(outputs: impl Tensors, inputs: impl Tensors) -> Result<Vec<Tensor>> {
    grad_with(outputs, inputs, BackwardOptions::new())
}

/// [`grad`], with options.
#[track_caller]
pub fn grad_with(outputs: impl Tensors, inputs: impl Tensors, options: BackwardOptions) -> Result<Vec<Tensor>> {
    let (outputs, inputs) = (outputs.tensors()?, inputs.tensors()?);
    in_op("grad", Location::caller(), || {
        let port = |(index, input): (usize, &Tensor)| {
            input
                .edge()
                .map(|edge| edge.port)
                .ok_or_else(|| invalid!("input {index} needs no gradient: call requires_grad_ on it"))
        };
        let targets: Vec<Port> = inputs.iter().enumerate().map(port).collect::<Result<_>>()?;
        let found = options.run(&Vec::from_iter(&outputs), Some(&targets))?;
        found.into_iter().zip(inputs).map(|(grad, input)| grad.map_or_else(|| input.zeros_like(), Ok)).collect()
    })
}

/// A hook on a gradient. Dropping this leaves the hook in place.
#[derive(Debug)]
pub struct Hook {
    node: Weak<Node>,
    function: Weak<HookFn>,
}

impl Hook {
    /// Stops calling the hook.
    pub fn remove(self) {
        if let Some(node) = self.node.upgrade() {
            node.rules.lock().hooks.retain(|(_, hook)| !Arc::downgrade(hook).ptr_eq(&self.function));
        }
    }
}

impl Tensor {
    /// Whether gradients flow to this tensor.
    pub fn requires_grad(&self) -> bool {
        let lineage = self.lineage();
        !matches!(lineage.role, Role::NoGradView) && lineage.has_history()
    }

    /// Whether no recorded op made this tensor. Backward stores the gradients of leaves.
    pub fn is_leaf(&self) -> bool {
        self.edge().is_none_or(|edge| matches!(edge.port.node.kind, Kind::Leaf(_)))
    }

    /// Makes this leaf need a gradient, or stop needing one, and returns it.
    #[track_caller]
    pub fn requires_grad_(&self, requires_grad: bool) -> Result<Tensor> {
        op("requires_grad_", || {
            if requires_grad == self.requires_grad() {
                return Ok(self.clone());
            }
            ensure!(
                self.dtype().is_float(),
                "only floating-point tensors can have gradients, and this is {}",
                self.dtype()
            );
            ensure!(
                self.is_leaf(),
                "this tensor is the result of an op: use detach() to get one that needs no gradient"
            );
            let mut lineage = self.lineage();
            if !matches!(lineage.role, Role::Base) {
                self.made_in().check_may("make a leaf of a view from outside")?;
                *lineage = Lineage::base(self.layout(), self.storage().len());
            }
            if !self.storage().made_in().is_outside() {
                self.storage().mark_as_state();
            }
            let slot = Arc::downgrade(lineage.grad.get_or_insert_default());
            let frame = lineage.shared(self.layout()).frame.clone();
            lineage.replace_history(self, requires_grad.then(|| Port::new(Kind::Leaf(slot), frame, self.dtype())));
            Ok(self.clone())
        })
    }

    /// The same memory and version counter, without history.
    pub fn detach(&self) -> Tensor {
        Tensor::from_parts(
            self.storage().clone(),
            self.layout().clone(),
            Lineage::base(self.layout(), self.storage().len()),
        )
    }

    /// The sum of the gradients that backward has sent to this leaf, or `None` if it has sent none.
    pub fn grad(&self) -> Option<Tensor> {
        let slot = self.lineage().grad.clone()?;
        slot.get()
    }

    /// Replaces this tensor's gradient, or clears it with `None`.
    #[track_caller]
    pub fn set_grad<'a>(&self, grad: impl Into<Option<&'a Tensor>>) -> Result<()> {
        op("set_grad", || {
            let Some(grad) = grad.into() else {
                self.clear_grad();
                return Ok(());
            };
            self.check_same_device(grad)?;
            let (own, given) = ((self.dtype(), self.shape()), (grad.dtype(), grad.shape()));
            ensure!(own == given, "the tensor is {} {:?} and the gradient {} {:?}", own.0, own.1, given.0, given.1);
            let slot = self.lineage().grad.get_or_insert_default().clone();
            *slot.lock_to_change() = Some(grad.clone());
            Ok(())
        })
    }

    pub(crate) fn clear_grad(&self) {
        let slot = self.lineage().grad.clone();
        drop(slot.and_then(|slot| slot.lock_to_change().take()));
    }

    /// Makes backward store this result's gradient, as it does a leaf's. It is the gradient of the present value, before
    /// any later write.
    #[track_caller]
    pub fn retain_grad(&self) -> Result<()> {
        op("retain_grad", || {
            let edge = tracked_edge(self)?;
            if self.is_leaf() || self.lineage().grad.is_some() {
                return Ok(());
            }
            edge.port.node.made_in.check_may("retain the gradient of a tensor from outside")?;
            let slot = Arc::downgrade(self.lineage().grad.get_or_insert_default());
            let store = move |grad: &Tensor| slot.upgrade().map_or(Ok(()), |slot| engine::add_to(&slot, grad));
            self.register_hook(move |grad| store(grad).map(|()| None)).map(drop)
        })
    }

    /// Calls `hook` with this tensor's gradient in each backward pass. If it returns a tensor, that is used instead.
    #[track_caller]
    pub fn register_hook(
        &self,
        hook: impl Fn(&Tensor) -> Result<Option<Tensor>> + Send + Sync + 'static,
    ) -> Result<Hook> {
        op("register_hook", || {
            let Port { node, output } = tracked_edge(self)?.port;
            node.made_in.check_may("put a hook on a tensor from outside")?;
            // The hook gets a copy, since several tensors may share one gradient.
            let function: Arc<HookFn> = Arc::new(move |grad: &Tensor| hook(&grad.copy()?));
            let handle = Hook { node: Arc::downgrade(&node), function: Arc::downgrade(&function) };
            node.rules.lock().hooks.push((output, function));
            Ok(handle)
        })
    }

    /// Adds the gradient of this scalar to the [`grad`](Tensor::grad) of every leaf that it depends on.
    ///
    /// Every saved tensor is checked first, so after a version error no gradient has changed.
    #[track_caller]
    pub fn backward(&self) -> Result<()> {
        self.backward_with(BackwardOptions::new())
    }

    /// [`backward`](Tensor::backward), with options.
    #[track_caller]
    pub fn backward_with(&self, options: BackwardOptions) -> Result<()> {
        // Not one op: eager mode runs each rule by itself, so that the same kernels serve graphs of any shape.
        in_op("backward", Location::caller(), || options.run(&[self], None).map(drop))
    }
}
