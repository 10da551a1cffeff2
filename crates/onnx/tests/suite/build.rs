//! Models written by hand, for what no exporter makes.

use prost::Message;

use crate::proto::*;

pub const FLOAT: i32 = 1;

/// Inputs and outputs are names apart by spaces.
pub fn node(op: &str, inputs: &str, outputs: &str) -> NodeProto {
    let names = |list: &str| list.split_whitespace().map(String::from).collect();
    NodeProto { op_type: op.into(), input: names(inputs), output: names(outputs), ..Default::default() }
}

impl NodeProto {
    pub fn with(mut self, name: &str, attribute: AttributeProto) -> NodeProto {
        self.attribute.push(AttributeProto { name: name.into(), ..attribute });
        self
    }
}

pub fn int(value: i64) -> AttributeProto {
    AttributeProto { kind: 2, i: Some(value), ..Default::default() }
}

pub fn float(value: f32) -> AttributeProto {
    AttributeProto { kind: 1, f: Some(value), ..Default::default() }
}

pub fn text(value: &str) -> AttributeProto {
    AttributeProto { kind: 3, s: Some(value.into()), ..Default::default() }
}

pub fn ints(values: &[i64]) -> AttributeProto {
    AttributeProto { kind: 7, ints: values.into(), ..Default::default() }
}

pub fn subgraph(graph: GraphProto) -> AttributeProto {
    AttributeProto { kind: 5, g: Some(Box::new(graph)), ..Default::default() }
}

pub fn value(name: &str, elem_type: i32) -> ValueInfoProto {
    let kind = TypeProto { tensor_type: Some(TensorTypeProto { elem_type, shape: None }) };
    ValueInfoProto { name: name.into(), kind: Some(kind.encode_to_vec()), ..Default::default() }
}

pub fn tensor(name: &str, data_type: i32, dims: &[i64], bytes: Vec<u8>) -> TensorProto {
    let fields =
        TensorFields { name: name.into(), data_type, dims: dims.into(), raw_data: Some(bytes), ..Default::default() };
    TensorProto { fields, ..Default::default() }
}

pub fn bytes_of(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub fn floats(name: &str, dims: &[i64], values: &[f32]) -> TensorProto {
    tensor(name, FLOAT, dims, bytes_of(values))
}

/// A graph from the float `x` to the float `y`.
pub fn graph(nodes: Vec<NodeProto>, initializer: Vec<TensorProto>) -> GraphProto {
    GraphProto {
        node: nodes,
        initializer,
        input: vec![value("x", FLOAT)],
        output: vec![value("y", FLOAT)],
        ..Default::default()
    }
}

pub fn model(graph: GraphProto) -> ModelProto {
    let opset_import = vec![OpsetProto { domain: String::new(), version: 21 }];
    ModelProto { ir_version: Some(10), graph: Some(graph), opset_import, ..Default::default() }
}

pub fn file(nodes: Vec<NodeProto>, initializer: Vec<TensorProto>) -> Vec<u8> {
    model(graph(nodes, initializer)).encode_to_vec()
}

/// Decodes a file with its tensors' bytes, so that it can be changed and written again.
pub fn decode(bytes: &[u8]) -> ModelProto {
    let mut model = ModelProto::decode(bytes).unwrap();
    for tensor in model.tensors() {
        let parts = tensor.spans.iter().map(|span| &bytes[bytes.len() - span.before_end - span.len..][..span.len]);
        tensor.fields.raw_data = (!tensor.spans.is_empty()).then(|| Vec::from_iter(parts).concat());
    }
    model
}
