//! A tensor that an op keeps for its gradient, and the check that it hasn't changed since.

use std::sync::Arc;

use super::Lineage;
use super::mode::{is_grad_enabled, is_preserving};
use super::tape::{Edge, Node, Port};
use crate::error::{Error, Result, VersionConflict};
use crate::layout::Layout;
use crate::site::Site;
use crate::tensor::{Storage, Tensor, Watch};

/// Holds a storage and not its value, so that a write can stay in place. Under `preserve_saved` the storage is a
/// private one, which keeps the old value alive.
#[derive(Clone)]
pub(super) struct Saved {
    storage: Arc<Storage>,
    layout: Layout,
    watch: Watch,
    origin: Origin,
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
        let storage =
            if is_preserving() { Storage::new(tensor.device(), tensor.value()) } else { tensor.storage().clone() };
        Saved { watch: storage.watch(), storage, layout: tensor.layout().clone(), origin }
    }

    /// If this is `result`, which has just been written into `target`, watches `target` from now on.
    pub fn follow(&mut self, result: &Tensor, target: &Tensor) {
        if Arc::ptr_eq(&self.storage, result.storage()) && self.layout == *result.layout() {
            (self.storage, self.layout, self.watch) =
                (target.storage().clone(), target.layout().clone(), target.storage().watch());
        }
    }

    pub fn check(&self, saver: &Site) -> Result<()> {
        let Some(changed) = self.watch.next_write.get() else { return Ok(()) };
        Err(Error::SavedTensorModified(Box::new(VersionConflict {
            dtype: self.storage.dtype(),
            shape: self.layout.shape.to_vec(),
            name: self.storage.name(),
            saved: saver.clone(),
            saved_version: self.watch.version,
            changed: changed.clone(),
        })))
    }

    /// The tensor, with its history if the backward pass is itself being recorded.
    pub fn unpack(&self, saver: &Arc<Node>) -> Result<Tensor> {
        self.check(&saver.site)?;
        let lineage = match &self.origin {
            Origin::Input(edge) if is_grad_enabled() => Lineage::resume(edge.clone()),
            &Origin::Output(output) if is_grad_enabled() => {
                let port = Port { node: saver.clone(), output };
                Lineage::resume(Edge { region: port.frame().layout.clone(), port })
            }
            _ => Lineage::base(&self.layout, self.storage.len()),
        };
        Ok(Tensor::from_parts(self.storage.clone(), self.layout.clone(), lineage))
    }

    pub fn into_edge(self) -> Option<Edge> {
        match self.origin {
            Origin::Input(edge) => Some(edge),
            Origin::Constant | Origin::Output(_) => None,
        }
    }
}
