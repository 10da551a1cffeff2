//! From a file's nodes to steps: names become slots, calls of functions are inlined, and what we can't run is listed.

use std::collections::{BTreeMap, HashMap};

use prost::Message;

use super::order::{label, sorted};
use super::{ABSENT, Attribute, Graph, Program, Slot, Step};
use crate::array::Value;
use crate::element::{Element, Number};
use crate::file::proto::{AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OpsetProto, TensorProto};
use crate::file::{MAX_NESTING, Stored};
use crate::host::Host;
use crate::ops::{self, NEWEST_OPSET};
use crate::signature::TensorInfo;

/// Functions that call each other twice double at each level. This bounds their inlined nodes, each with `NODE_BYTES` extra.
const MAX_INLINED_BYTES: usize = 64 << 20;
const NODE_BYTES: usize = 256;

type Result<T> = std::result::Result<T, String>;
type Attributes = Vec<(String, Attribute)>;

pub(crate) struct Lowered {
    pub program: Program,
    /// How many nodes each op has.
    pub counts: BTreeMap<String, usize>,
    /// The nodes that each thing we lack is in.
    pub unsupported: BTreeMap<String, Vec<String>>,
    /// The file's tensors that are initializers, and not attributes of nodes.
    pub initializers: Vec<usize>,
}

struct Lowering<'a> {
    result: Lowered,
    stored: &'a [Stored],
    functions: HashMap<[&'a str; 3], &'a FunctionProto>,
    slot_of_stored: HashMap<usize, Slot>,
    /// The types that the file gives to slots.
    elements: HashMap<Slot, Element>,
    inlined_bytes: usize,
}

/// What a node can see.
struct Scope<'a> {
    names: HashMap<&'a str, Slot>,
    outer: Option<&'a Scope<'a>>,
    opset: i64,
    depth: usize,
    /// The name and the attributes of the call, inside a function.
    call: Option<(&'a str, &'a Attributes)>,
}

impl Scope<'_> {
    fn find(&self, name: &str) -> Option<Slot> {
        if name.is_empty() { Some(ABSENT) } else { self.names.get(name).copied().or_else(|| self.outer?.find(name)) }
    }

    fn deeper(&self) -> Result<usize> {
        let limit =
            || format!("its subgraphs and functions nest more than {MAX_NESTING} deep, or a function calls itself");
        Some(self.depth + 1).filter(|&depth| depth <= MAX_NESTING).ok_or_else(limit)
    }
}

fn is_standard(domain: &str) -> bool {
    domain.is_empty() || domain == "ai.onnx"
}

pub(crate) fn opset(imports: &[OpsetProto]) -> Option<i64> {
    imports.iter().find(|import| is_standard(&import.domain)).map(|import| import.version)
}

pub(crate) fn lower(model: &ModelProto, graph: &GraphProto, stored: &[Stored]) -> Result<Lowered> {
    let program = Program { graph: Graph::default(), constants: vec![Value::Absent], stored: Vec::new() };
    let mut lowering = Lowering {
        result: Lowered { program, counts: BTreeMap::new(), unsupported: BTreeMap::new(), initializers: Vec::new() },
        stored,
        functions: model.functions.iter().map(|own| ([own.domain(), &own.name, &own.overload], own)).collect(),
        slot_of_stored: HashMap::new(),
        elements: HashMap::new(),
        inlined_bytes: 0,
    };
    let opset = opset(&model.opset_import).unwrap_or(NEWEST_OPSET);
    if opset > NEWEST_OPSET {
        lowering.refuse(format!("opset {opset}, which is newer than {NEWEST_OPSET}"), None);
    }
    let scope = Scope { names: HashMap::new(), outer: None, opset, depth: 0, call: None };
    lowering.result.program.graph = lowering.graph(graph, scope)?;
    Ok(lowering.result)
}

impl Lowering<'_> {
    fn slot(&mut self, value: Value) -> Slot {
        self.result.program.constants.push(value);
        self.result.program.constants.len() - 1
    }

    fn refuse(&mut self, what: String, node: Option<&str>) {
        self.result.unsupported.entry(what).or_default().extend(node.map(String::from));
    }

    fn tensor(&mut self, tensor: &TensorProto, name: &str) -> Slot {
        if let Some(&slot) = self.slot_of_stored.get(&tensor.id) {
            return slot;
        }
        let slot = self.slot(Value::Absent);
        self.slot_of_stored.insert(tensor.id, slot);
        self.result.program.stored.push((slot, tensor.id));
        match self.stored[tensor.id].element {
            Ok(element) => _ = self.elements.insert(slot, element),
            Err(code) => self.refuse(format!("the type {}", Element::name(code)), Some(name)),
        }
        slot
    }

    fn graph<'s>(&mut self, proto: &'s GraphProto, mut scope: Scope<'s>) -> Result<Graph> {
        let mut graph = Graph::default();
        if !proto.sparse_initializer.is_empty() {
            self.refuse("sparse initializers".into(), None);
        }
        for tensor in &proto.initializer {
            self.result.initializers.push(tensor.id);
            scope.names.insert(&tensor.fields.name, self.tensor(tensor, &tensor.fields.name));
        }
        for input in &proto.input {
            // Old files list their weights among the inputs too.
            if !scope.names.contains_key(input.name.as_str()) {
                let slot = self.slot(Value::Absent);
                graph.inputs.push(slot);
                scope.names.insert(&input.name, slot);
            }
        }
        self.nodes(&proto.node, &mut scope, &mut graph.steps)?;
        for output in &proto.output {
            graph
                .outputs
                .push(scope.find(&output.name).ok_or_else(|| format!("nothing makes the output {:?}", output.name))?);
            graph.declared.push(TensorInfo::new(output, true).ok());
        }
        Ok(graph)
    }

    fn nodes<'s>(&mut self, nodes: &'s [NodeProto], scope: &mut Scope<'s>, steps: &mut Vec<Step>) -> Result<()> {
        for node in sorted(nodes)? {
            let name = scope.call.map_or_else(|| label(node).to_owned(), |(call, _)| format!("{call}/{}", label(node)));
            if scope.call.is_some() {
                self.inlined_bytes += NODE_BYTES + node.encoded_len() + name.len();
                if self.inlined_bytes > MAX_INLINED_BYTES {
                    return Err(format!("its functions expand to more than {} MiB of nodes", MAX_INLINED_BYTES >> 20));
                }
            }
            let outputs = self.node(node, name, scope, steps)?;
            scope.names.extend(node.output.iter().map(String::as_str).zip(outputs));
        }
        Ok(())
    }

    /// Gives the slots of the node's outputs.
    fn node(&mut self, node: &NodeProto, name: String, scope: &Scope<'_>, steps: &mut Vec<Step>) -> Result<Vec<Slot>> {
        let mut inputs = Vec::new();
        for input in &node.input {
            // What a sparse initializer would have made is already listed.
            let found =
                scope.find(input).or(self.result.unsupported.contains_key("sparse initializers").then_some(ABSENT));
            inputs.push(found.ok_or_else(|| format!("the node {name:?} reads {input:?}, which nothing makes"))?);
        }
        let attributes = self.attributes(&node.attribute, &name, scope)?;
        let domain = if is_standard(&node.domain) { "" } else { &node.domain };
        let op = ops::find(domain, &node.op_type);
        if let (None, Some(function)) =
            (op, self.functions.get(&[&node.domain, &node.op_type, &node.overload].map(String::as_str)))
        {
            return self.inline(function, &name, &inputs, attributes, scope, steps);
        }

        let full_name = if domain.is_empty() { node.op_type.clone() } else { format!("{domain}.{}", node.op_type) };
        *self.result.counts.entry(full_name.clone()).or_default() += 1;
        match (full_name.as_str(), &attributes[..]) {
            ("Identity", []) if inputs.len() == 1 => return Ok(inputs),
            ("Constant", [(key, value)]) => {
                if let Some(slot) = self.constant(key, value) {
                    return Ok(vec![slot]);
                }
            }
            _ => {}
        }
        let outputs: Vec<Slot> = node
            .output
            .iter()
            .map(|output| if output.is_empty() { ABSENT } else { self.slot(Value::Absent) })
            .collect();
        let Some(op) = op else {
            self.refuse(format!("the op {full_name}"), Some(&name));
            return Ok(outputs);
        };
        let zero_point = inputs.get(2).and_then(|slot| self.elements.get(slot)).copied();
        let step = Step {
            op,
            name,
            opset: scope.opset,
            inputs,
            outputs: outputs.clone(),
            attributes,
            zero_point,
            frees: Vec::new(),
        };
        op.objections(&step)
            .into_iter()
            .for_each(|objection| self.refuse(format!("{full_name} {objection}"), Some(&step.name)));
        steps.push(step);
        Ok(outputs)
    }

    fn constant(&mut self, key: &str, value: &Attribute) -> Option<Slot> {
        let host = match (key, value) {
            ("value", Attribute::Tensor(slot)) => return Some(*slot),
            ("value_int", Attribute::Int(value)) => Host::ints(&[], [*value]),
            ("value_ints", Attribute::Ints(list)) => Host::ints(&[list.len()], list.iter().copied()),
            ("value_float", Attribute::Float(value)) => Host::new(Element::F32, &[], [Number::Float(*value)]),
            ("value_floats", Attribute::Floats(list)) => {
                Host::new(Element::F32, &[list.len()], list.iter().copied().map(Number::Float))
            }
            _ => return None,
        };
        Some(self.slot(host.into()))
    }

    fn inline(
        &mut self,
        function: &FunctionProto,
        name: &str,
        inputs: &[Slot],
        mut attributes: Attributes,
        scope: &Scope<'_>,
        steps: &mut Vec<Step>,
    ) -> Result<Vec<Slot>> {
        let depth = scope.deeper()?;
        let given = inputs.iter().copied().chain(std::iter::repeat(ABSENT));
        let names = function.input.iter().map(String::as_str).zip(given).collect();
        let opset = opset(&function.opset_import).unwrap_or(scope.opset);
        let mut inner = Scope { names, outer: None, opset, depth, call: None };
        attributes.extend(self.attributes(&function.attribute_proto, name, &inner)?);
        if attributes.iter().any(|(_, attribute)| matches!(attribute, Attribute::Graph(_))) {
            self.refuse("a graph as an attribute of a function".into(), Some(name));
        }
        inner.call = Some((name, &attributes));
        self.nodes(&function.node, &mut inner, steps)?;
        let missing = |output| format!("nothing makes the output {output:?} of the function {:?}", function.name);
        function.output.iter().map(|output| inner.find(output).ok_or_else(|| missing(output))).collect()
    }

    fn attributes(&mut self, protos: &[AttributeProto], node: &str, scope: &Scope<'_>) -> Result<Attributes> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut attributes = Vec::new();
        for proto in protos {
            let attribute = match (proto.kind, &proto.t, &proto.g) {
                _ if !proto.ref_attr_name.is_empty() => {
                    let of_call =
                        scope.call.and_then(|(_, all)| all.iter().find(|(name, _)| *name == proto.ref_attr_name));
                    match of_call {
                        Some((_, Attribute::Graph(_))) | None => continue,
                        Some((_, attribute)) => attribute.clone(),
                    }
                }
                (1, ..) => Attribute::Float(proto.f().into()),
                (2, ..) => Attribute::Int(proto.i()),
                (3, ..) => Attribute::Text(text(proto.s())),
                (4, Some(tensor), _) => Attribute::Tensor(self.tensor(tensor, node)),
                (5, _, Some(graph)) => {
                    let inner = Scope { names: HashMap::new(), outer: Some(scope), depth: scope.deeper()?, ..*scope };
                    Attribute::Graph(self.graph(graph, inner)?)
                }
                (6, ..) => Attribute::Floats(proto.floats.iter().copied().map(f64::from).collect()),
                (7, ..) => Attribute::Ints(proto.ints.clone()),
                (8, ..) => Attribute::Texts(proto.strings.iter().map(|bytes| text(bytes)).collect()),
                _ => Attribute::Other,
            };
            self.inlined_bytes += if scope.call.is_some() { attribute.bytes() } else { 0 };
            attributes.push((proto.name.clone(), attribute));
        }
        Ok(attributes)
    }
}

impl Attribute {
    /// About what a copy of it takes.
    fn bytes(&self) -> usize {
        match self {
            Attribute::Text(text) => text.len(),
            Attribute::Ints(list) => size_of_val(&list[..]),
            Attribute::Floats(list) => size_of_val(&list[..]),
            Attribute::Texts(list) => list.iter().map(|text| size_of::<String>() + text.len()).sum(),
            _ => 0,
        }
    }
}
