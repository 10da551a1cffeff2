//! Puts nodes in an order in which they can run. A file should have them so, and some tools leave them otherwise.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use crate::file::proto::{GraphProto, NodeProto};

/// The order that is closest to the file's. The error names a node on a cycle, or a value that two nodes make.
pub(super) fn sorted(nodes: &[NodeProto]) -> Result<Vec<&NodeProto>, String> {
    let mut makers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            if makers.insert(name.as_str(), index).is_some() {
                return Err(format!("two nodes make the value {name:?}"));
            }
        }
    }
    let needs: Vec<Vec<usize>> =
        nodes.iter().map(|node| reads(node).iter().filter_map(|name| makers.get(name).copied()).collect()).collect();
    let mut waiting: Vec<usize> = needs.iter().map(Vec::len).collect();
    let mut readers = vec![Vec::new(); nodes.len()];
    for (index, needs) in needs.iter().enumerate() {
        needs.iter().for_each(|&maker| readers[maker].push(index));
    }

    let mut ready: BinaryHeap<_> = (0..nodes.len()).filter(|&index| waiting[index] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(nodes.len());
    while let Some(Reverse(index)) = ready.pop() {
        order.push(&nodes[index]);
        for &reader in &readers[index] {
            waiting[reader] -= 1;
            ready.extend((waiting[reader] == 0).then_some(Reverse(reader)));
        }
    }
    let Some(mut stuck) = waiting.iter().position(|&count| count > 0) else { return Ok(order) };
    // That node may only follow a cycle. Going back through what it waits for ends up on one.
    let mut seen = HashSet::new();
    while seen.insert(stuck) {
        stuck = needs[stuck].iter().copied().find(|&maker| waiting[maker] > 0).unwrap_or(stuck);
    }
    Err(format!("its graph has a cycle: the node {:?} needs its own result", label(&nodes[stuck])))
}

/// A node's name, or else its first output's.
pub(super) fn label(node: &NodeProto) -> &str {
    [&node.name].into_iter().chain(&node.output).find(|name| !name.is_empty()).unwrap_or(&node.op_type)
}

/// The names that a node reads, with those that its subgraphs take from around them.
fn reads(node: &NodeProto) -> Vec<&str> {
    let subgraphs = node.attribute.iter().filter_map(|attribute| attribute.g.as_deref());
    node.input.iter().map(String::as_str).chain(subgraphs.flat_map(captured)).collect()
}

fn captured(graph: &GraphProto) -> Vec<&str> {
    let given =
        graph.input.iter().map(|input| &input.name).chain(graph.initializer.iter().map(|tensor| &tensor.fields.name));
    let own: HashSet<&str> = given.chain(graph.node.iter().flat_map(|node| &node.output)).map(String::as_str).collect();
    let read = graph.node.iter().flat_map(reads).chain(graph.output.iter().map(|output| output.name.as_str()));
    read.filter(|name| !own.contains(name)).collect()
}
