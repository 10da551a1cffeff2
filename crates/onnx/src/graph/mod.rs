//! A model as a program: steps that read and write numbered slots.
//!
//! `lower` makes one from a file's nodes, and `roles` decides which of the file's tensors are parameters. `tidy` then folds
//! constants, has `patterns` replace what an exporter has spelled out, and drops what nothing needs.
//!
//! Each slot is written by one step, and all graphs share one numbering, so a subgraph reads its surroundings' slots directly.

pub(crate) mod lower;
mod order;
mod patterns;
pub(crate) mod roles;
pub(crate) mod tidy;

use crate::array::Value;
use crate::element::Element;
use crate::ops::Op;
use crate::signature::TensorInfo;

pub(crate) type Slot = usize;

/// The slot of an input or an output that is left out. It is never written.
pub(crate) const ABSENT: Slot = 0;

pub(crate) struct Program {
    pub graph: Graph,
    /// What each slot holds when a run starts, weights apart.
    pub constants: Vec<Value>,
    /// The slot of each of the file's tensors that is used, and its place in their list.
    pub stored: Vec<(Slot, usize)>,
}

#[derive(Clone, Default)]
pub(crate) struct Graph {
    pub inputs: Vec<Slot>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Slot>,
    /// What the file says of the outputs. A loop that never runs has nothing else to shape its results by.
    pub declared: Vec<Option<TensorInfo>>,
}

#[derive(Clone)]
pub(crate) struct Step {
    pub op: &'static Op,
    /// The node's name, or else its first output's.
    pub name: String,
    pub opset: i64,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    pub attributes: Vec<(String, Attribute)>,
    /// The type of the zero point of a `QuantizeLinear`, which its dtype on the device may not tell.
    pub zero_point: Option<Element>,
    /// The slots that nothing after it reads.
    pub frees: Vec<Slot>,
}

#[derive(Clone)]
pub(crate) enum Attribute {
    Int(i64),
    Float(f64),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f64>),
    Texts(Vec<String>),
    /// The slot that holds it.
    Tensor(Slot),
    Graph(Graph),
    /// A kind that no op looks into.
    Other,
}

impl Attribute {
    pub fn kind(&self) -> &'static str {
        match self {
            Attribute::Int(_) => "an integer",
            Attribute::Float(_) => "a float",
            Attribute::Text(_) => "a text",
            Attribute::Ints(_) => "integers",
            Attribute::Floats(_) => "floats",
            Attribute::Texts(_) => "texts",
            Attribute::Tensor(_) => "a tensor",
            Attribute::Graph(_) => "a graph",
            Attribute::Other => "an unknown kind of value",
        }
    }
}

impl Step {
    pub fn is(&self, name: &str) -> bool {
        self.op.name == name
    }

    pub fn input(&self, index: usize) -> Slot {
        self.inputs.get(index).copied().unwrap_or(ABSENT)
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|(own, _)| own == name).map(|(_, attribute)| attribute)
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        if let Attribute::Int(value) = self.attribute(name)? { Some(*value) } else { None }
    }

    pub fn list(&self, name: &str) -> Option<&[i64]> {
        if let Attribute::Ints(list) = self.attribute(name)? { Some(list) } else { None }
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes
            .iter()
            .filter_map(|(_, attribute)| if let Attribute::Graph(graph) = attribute { Some(graph) } else { None })
    }

    pub fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.attributes
            .iter_mut()
            .filter_map(|(_, attribute)| if let Attribute::Graph(graph) = attribute { Some(graph) } else { None })
    }

    /// The slots that it or its subgraphs read.
    pub fn reads(&self) -> Vec<Slot> {
        let mut slots = self.inputs.clone();
        for graph in self.subgraphs() {
            slots.extend(graph.steps.iter().flat_map(Step::reads).chain(graph.outputs.iter().copied()));
        }
        slots
    }
}

impl Graph {
    /// Its steps and those of its subgraphs, each after those whose results it reads.
    pub fn all_steps(&self) -> Vec<&Step> {
        let mut steps = Vec::new();
        for step in &self.steps {
            steps.extend(step.subgraphs().flat_map(Graph::all_steps).chain([step]));
        }
        steps
    }
}
