//! A tensor that an op keeps for its gradient, and the check that it hasn't changed since.

use std::sync::{Arc, Weak};

use super::Lineage;
use super::checkpoint::{self, Ticket};
use super::mode::{is_grad_enabled, is_preserving};
use super::tape::{Edge, Node, Port};
use crate::dtype::DType;
use crate::error::{Error, Result, VersionConflict};
use crate::layout::Layout;
use crate::site::Site;
use crate::tensor::{Storage, Tensor, Watch};

#[derive(Clone)]
pub(super) struct Saved {
    contents: Kept,
    dtype: DType,
    layout: Layout,
    watch: Watch,
    origin: Origin,
}

#[derive(Clone)]
enum Kept {
    /// A storage and not its value, so that a write can stay in place. Under `preserve_saved` the storage is a private
    /// one, which keeps the old value alive.
    Held(Arc<Storage>),
    /// Under `checkpoint`: a claim on a second run, and the first run's storage for its name.
    Recomputed(Ticket, Weak<Storage>),
}

#[derive(Clone)]
enum Origin {
    Constant,
    Input(Edge),
    /// A result of the node that saves it, which an edge would keep alive for ever.
    Output(usize),
}

impl Saved {
    pub fn new(tensor: &Tensor, saver: &Arc<Node>) -> Saved {
        let origin = match tensor.edge() {
            None => Origin::Constant,
            Some(edge) if Arc::ptr_eq(&edge.port.node, saver) => Origin::Output(edge.port.output),
            Some(edge) => Origin::Input(edge),
        };
        let mut saved =
            Saved { origin, ..Saved::constant(&if is_preserving() { tensor.snapshot() } else { tensor.clone() }) };
        if let Some(ticket) = checkpoint::intercept(tensor) {
            saved.contents = Kept::Recomputed(ticket, Arc::downgrade(tensor.storage()));
        }
        saved
    }

    /// A tensor that is held and watched, without its history.
    pub fn constant(tensor: &Tensor) -> Saved {
        let (storage, layout) = (tensor.storage(), tensor.layout().clone());
        let contents = Kept::Held(storage.clone());
        Saved { contents, dtype: tensor.dtype(), layout, watch: storage.watch(), origin: Origin::Constant }
    }

    /// If this is `result`, which has just been written into `target`, watches `target` from now on.
    pub fn follow(&mut self, result: &Tensor, target: &Tensor) {
        if Arc::ptr_eq(&self.watch.next_write, &result.storage().watch().next_write) && self.layout == *result.layout()
        {
            self.watch = target.storage().watch();
            if let Kept::Held(storage) = &mut self.contents {
                (*storage, self.layout) = (target.storage().clone(), target.layout().clone());
            }
        }
    }

    pub fn check(&self, saver: &Site) -> Result<()> {
        let name = || match &self.contents {
            Kept::Held(storage) => storage.name(),
            Kept::Recomputed(_, storage) => storage.upgrade()?.name(),
        };
        match (self.watch.next_write.get(), &self.contents) {
            (Some(changed), _) => Err(Error::SavedTensorModified(Box::new(VersionConflict {
                dtype: self.dtype,
                shape: self.layout.shape.to_vec(),
                name: name(),
                saved: saver.clone(),
                saved_version: self.watch.version,
                changed: changed.clone(),
            }))),
            (None, Kept::Recomputed(ticket, _)) => ticket.check_inputs(),
            (None, Kept::Held(_)) => Ok(()),
        }
    }

    /// The tensor, with its history if the backward pass is itself being recorded.
    pub fn unpack(&self, saver: &Arc<Node>) -> Result<Tensor> {
        self.check(&saver.site)?;
        let (storage, layout) = match &self.contents {
            Kept::Held(storage) => (storage.clone(), self.layout.clone()),
            Kept::Recomputed(ticket, _) => {
                let again = ticket.redeem(self.dtype, &self.layout.shape)?;
                (again.storage().clone(), again.layout().clone())
            }
        };
        let lineage = match &self.origin {
            Origin::Input(edge) if is_grad_enabled() => Lineage::resume(edge.clone()),
            &Origin::Output(output) if is_grad_enabled() => {
                let port = Port { node: saver.clone(), output };
                Lineage::resume(Edge { region: port.frame().layout.clone(), port })
            }
            _ => Lineage::base(&layout, storage.len()),
        };
        Ok(Tensor::from_parts(storage, layout, lineage))
    }

    pub fn into_edge(self) -> Option<Edge> {
        match self.origin {
            Origin::Input(edge) => Some(edge),
            Origin::Constant | Origin::Output(_) => None,
        }
    }
}

impl Tensor {
    /// The present value in this layout, without history, in a private storage. Nothing is copied until one is written.
    pub(super) fn snapshot(&self) -> Tensor {
        let lineage = Lineage::base(self.layout(), self.storage().len());
        Tensor::from_parts(Storage::new(self.device(), self.value()), self.layout().clone(), lineage)
    }
}
