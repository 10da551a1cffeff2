//! The nodes of the tape.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{MappedMutexGuard, Mutex};
use smallvec::{SmallVec, smallvec};

use super::saved::Saved;
use crate::dtype::DType;
use crate::error::Result;
use crate::layout::Layout;
use crate::site::Site;
use crate::tensor::{MadeIn, Shadowed, Tensor, lock_to_change};

pub(super) type Gradients = SmallVec<[Option<Tensor>; 2]>;
pub(super) type Rule = dyn Fn(&RuleInput<'_>) -> Result<Gradients> + Send + Sync;
pub(super) type HookFn = dyn Fn(&Tensor) -> Result<Option<Tensor>> + Send + Sync;

/// Where a tensor keeps its gradient.
#[derive(Default)]
pub(super) struct GradSlot(Mutex<Shadowed<Option<Tensor>>>);

impl GradSlot {
    pub fn get(&self) -> Option<Tensor> {
        self.0.lock().get().clone()
    }

    /// No gradient outlasts the warm-up that has set it.
    pub fn lock_to_change(self: &Arc<Self>) -> MappedMutexGuard<'_, Option<Tensor>> {
        lock_to_change(self, |slot| &slot.0, MadeIn::NO_WARM_UP)
    }
}

/// What a rule is given.
pub(crate) struct RuleInput<'a> {
    /// The gradient of each of the op's results. At least one is there.
    pub grads: &'a [Option<Tensor>],
    pub saved: &'a [Tensor],
    /// Which inputs' gradients are wanted.
    pub wanted: &'a [bool],
}

/// A recorded op, a leaf or a view. A node is younger than every node that it points to.
pub(super) struct Node {
    pub age: u64,
    pub site: Site,
    pub made_in: MadeIn,
    pub kind: Kind,
    pub outputs: SmallVec<[Frame; 1]>,
    pub rules: Mutex<Rules>,
}

pub(super) enum Kind {
    Op,
    /// The tensor owns its gradient, whose own history may lead back here.
    Leaf(Weak<GradSlot>),
    /// Gradients pass straight on to the parent, in the same regions, unless somebody asks for this view's own.
    View(Port),
}

#[derive(Default)]
pub(super) struct Rules {
    pub branches: SmallVec<[Branch; 1]>,
    /// Each with the output that it watches.
    pub hooks: Vec<(usize, Arc<HookFn>)>,
    /// Whether a backward pass uses the node up.
    pub saves: bool,
    pub freed: bool,
}

/// A rule, with the inputs that it serves and the tensors that it needs.
#[derive(Clone)]
pub(super) struct Branch {
    pub edges: SmallVec<[Option<Edge>; 1]>,
    pub saved: Vec<Saved>,
    pub rule: Arc<Rule>,
}

/// Where a node's result lies in its gradient space.
#[derive(Clone)]
pub(super) struct Frame {
    pub layout: Layout,
    pub dtype: DType,
}

/// One result of a node.
#[derive(Clone)]
pub(super) struct Port {
    pub node: Arc<Node>,
    pub output: usize,
}

/// Where an input's gradient goes.
#[derive(Clone)]
pub(super) struct Edge {
    pub port: Port,
    pub region: Layout,
}

impl Node {
    pub fn new(kind: Kind, outputs: SmallVec<[Frame; 1]>) -> Arc<Node> {
        static CLOCK: AtomicU64 = AtomicU64::new(0);
        let age = CLOCK.fetch_add(1, Ordering::Relaxed);
        Arc::new(Node { age, site: Site::current(), made_in: MadeIn::now(), kind, outputs, rules: Mutex::default() })
    }

    fn take_children(&mut self, children: &mut Vec<Arc<Node>>) {
        if let Kind::View(parent) = std::mem::replace(&mut self.kind, Kind::Op) {
            children.push(parent.node);
        }
        for branch in self.rules.get_mut().branches.drain(..) {
            let edges = branch.edges.into_iter().flatten().chain(branch.saved.into_iter().filter_map(Saved::into_edge));
            children.extend(edges.map(|edge| edge.port.node));
        }
    }
}

impl Drop for Node {
    /// Frees a long tape in a loop, since recursion would overflow the stack.
    fn drop(&mut self) {
        let mut orphans = Vec::new();
        self.take_children(&mut orphans);
        while let Some(node) = orphans.pop() {
            if let Some(mut node) = Arc::into_inner(node) {
                node.take_children(&mut orphans);
            }
        }
    }
}

impl Port {
    /// The only result of a new node.
    pub fn new(kind: Kind, layout: Layout, dtype: DType) -> Port {
        Port { node: Node::new(kind, smallvec![Frame { layout, dtype }]), output: 0 }
    }

    pub fn frame(&self) -> &Frame {
        &self.node.outputs[self.output]
    }
}

impl PartialEq for Port {
    fn eq(&self, other: &Port) -> bool {
        Arc::ptr_eq(&self.node, &other.node) && self.output == other.output
    }
}
