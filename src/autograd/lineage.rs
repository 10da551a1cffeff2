//! How a tensor relates to the tape. History lives on the base, so a write through any view reaches all of them.

use std::sync::Arc;

use parking_lot::Mutex;

use super::mode::is_grad_enabled;
use super::tape::{Edge, GradSlot, Kind, Port};
use crate::error::Result;
use crate::layout::{Layout, check_shape, copied};
use crate::tensor::{Shadowed, Tensor, lock_to_change};

pub(crate) struct Lineage {
    /// Most results are never viewed and get no history, so a base that is all of its storage makes this on first use.
    base: Option<Arc<Base>>,
    pub(super) role: Role,
    /// The tensor's region of the base's gradient space, where that is not its layout in the storage.
    region: Option<Box<Layout>>,
    pub(super) grad: Option<Arc<GradSlot>>,
}

pub(super) struct Base {
    /// The base's own region.
    pub frame: Layout,
    history: Mutex<Shadowed<Option<Port>>>,
}

pub(super) enum Role {
    Base,
    /// With the view's node, and the base's history at the time that the node was made.
    View(Option<(Port, Port)>),
    NoGradView,
}

impl Lineage {
    /// A base without history that is all of its storage, in order.
    pub const WHOLE: Lineage = Lineage { base: None, role: Role::Base, region: None, grad: None };

    /// A base without history, laid out by `layout` in a storage of `len` elements.
    pub fn base(layout: &Layout, len: usize) -> Lineage {
        if layout.offset == 0 && layout.is_whole(len) {
            return Lineage::WHOLE;
        }
        // Elements that share memory still have separate gradients.
        let own_space = layout.is_contiguous() || layout.overlaps();
        let frame = if own_space { Layout::dense(&layout.shape) } else { Layout { offset: 0, ..layout.clone() } };
        let region = Some(Box::new(frame.clone()));
        Lineage { base: Some(Arc::new(Base { frame, history: Mutex::default() })), region, ..Lineage::WHOLE }
    }

    /// A base whose gradient goes along `edge`.
    pub(super) fn resume(edge: Edge) -> Lineage {
        let base = Base { frame: edge.region.clone(), history: Mutex::new(Shadowed::new(Some(edge.port))) };
        Lineage { base: Some(Arc::new(base)), region: Some(Box::new(edge.region)), ..Lineage::WHOLE }
    }

    /// What the tensor with this lineage and `layout` shares with the other views of its base.
    pub(super) fn shared(&mut self, layout: &Layout) -> &Arc<Base> {
        self.base
            .get_or_insert_with(|| Arc::new(Base { frame: Layout::dense(&layout.shape), history: Mutex::default() }))
    }

    pub(super) fn has_history(&self) -> bool {
        self.base.as_ref().is_some_and(|base| base.history.lock().get().is_some())
    }

    pub(super) fn region<'a>(&'a self, layout: &'a Layout) -> &'a Layout {
        self.region.as_deref().unwrap_or(layout)
    }

    pub(super) fn history(&self) -> Option<Port> {
        self.base.as_ref()?.history.lock().get().clone()
    }

    /// Gives the base of `tensor`, whose lineage this is, another history, and returns the old one.
    pub(super) fn replace_history(&mut self, tensor: &Tensor, history: Option<Port>) -> Option<Port> {
        let mut own = lock_to_change(self.shared(tensor.layout()), |base| &base.history, tensor.storage().made_in());
        std::mem::replace(&mut own, history)
    }

    /// The port that receives the gradient of `tensor`, whose lineage this is.
    fn port(&mut self, tensor: &Tensor) -> Option<Port> {
        let history = self.history()?;
        match &self.role {
            Role::Base => Some(history),
            Role::NoGradView => None,
            Role::View(Some((port, made_at))) if *made_at == history => Some(port.clone()),
            Role::View(_) => {
                let port = view_port(history.clone(), self.region(tensor.layout()));
                if !tensor.made_in().is_outside() {
                    self.role = Role::View(Some((port.clone(), history)));
                }
                Some(port)
            }
        }
    }
}

fn view_port(parent: Port, region: &Layout) -> Port {
    let dtype = parent.frame().dtype;
    Port::new(Kind::View(parent), region.clone(), dtype)
}

impl Tensor {
    pub(super) fn edge(&self) -> Option<Edge> {
        let mut lineage = self.lineage();
        Some(Edge { port: lineage.port(self)?, region: lineage.region(self.layout()).clone() })
    }

    /// The view whose layout `transform` makes of this tensor's.
    pub(crate) fn view_by(&self, transform: impl Fn(Layout) -> Result<Layout>) -> Result<Tensor> {
        let layout = transform(self.layout().clone())?;
        check_shape(&layout.shape)?;
        let mut parent = self.lineage();
        let region = parent.region.as_deref().cloned().map(transform).transpose()?.map(Box::new);
        let role = if !is_grad_enabled() || matches!(parent.role, Role::NoGradView) {
            Role::NoGradView
        } else {
            let ports = parent.port(self).zip(parent.history());
            Role::View(ports.map(|(port, history)| (view_port(port, region.as_deref().unwrap_or(&layout)), history)))
        };
        let lineage = Lineage { base: Some(parent.shared(self.layout()).clone()), role, region, grad: None };
        Ok(Tensor::from_parts(self.storage().clone(), layout, lineage))
    }

    /// Whether a view can have `shape`, which has as many elements as this tensor.
    pub(crate) fn is_viewable_as(&self, shape: &[usize]) -> bool {
        [self.layout(), self.lineage().region(self.layout())].iter().all(|layout| layout.reshape(shape).is_some())
    }

    /// A result that nobody else holds, under another shape. Unlike a view, it is a base in any mode.
    pub(crate) fn into_shape(self, shape: &[usize]) -> Result<Tensor> {
        let source = if self.layout().is_whole(self.storage().len()) { self } else { self.copy()? };
        let result = Tensor::from_value(source.device(), source.value(), shape);
        let original = copied(source.shape());
        result.gradient_for(&source, [], move |grad, []| grad.reshape(&original[..]));
        Ok(result)
    }
}
