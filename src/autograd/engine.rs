//! The backward pass: finds the nodes that matter, checks all of them, and then runs their rules, youngest first.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::accumulate::Accumulator;
use super::anomaly::check_gradient;
use super::mode::{is_grad_enabled, recording, without_autocast};
use super::tape::{Branch, Edge, GradSlot, Gradients, Kind, Node, Port, RuleInput};
use crate::error::{Error, Result, ensure};
use crate::executor::hold;
use crate::site::in_gradient_of;
use crate::tensor::Tensor;

pub(super) struct Backward<'a> {
    pub roots: Vec<(Edge, Tensor)>,
    /// The results whose gradients are returned. With `None`, gradients are added to the leaves instead.
    pub targets: Option<&'a [Port]>,
    pub retain_graph: bool,
    pub create_graph: bool,
}

struct Visit {
    node: Arc<Node>,
    /// Whether a gradient that reaches it can reach a target.
    wanted: bool,
    /// The edges into it that have not delivered yet.
    waiting: usize,
    sums: SmallVec<[Accumulator; 1]>,
}

struct Pass<'a> {
    /// Keyed by the node's age.
    tasks: FxHashMap<u64, Visit>,
    targets: Option<&'a [Port]>,
    found: Vec<Option<Tensor>>,
    retain_graph: bool,
}

pub(super) fn run(
    Backward { roots, targets, retain_graph, create_graph }: Backward<'_>,
) -> Result<Vec<Option<Tensor>>> {
    let found = vec![None; targets.map_or(0, <[Port]>::len)];
    let mut pass = Pass { tasks: FxHashMap::default(), targets, found, retain_graph };
    let order = pass.discover(roots.iter().map(|(edge, _)| edge));
    order.iter().try_for_each(|age| pass.check(&pass.tasks[age]))?;
    let rules = || {
        hold(|| roots.into_iter().try_for_each(|(edge, grad)| pass.deliver(&edge, Some(grad))))?;
        order.into_iter().try_for_each(|age| hold(|| pass.step(age)))
    };
    recording(create_graph, || without_autocast(rules))?;
    Ok(pass.found)
}

impl Pass<'_> {
    fn is_target(&self, node: &Node) -> bool {
        self.targets.is_some_and(|targets| targets.iter().any(|target| target.node.age == node.age))
    }

    /// Follows a port up through the views whose own gradient nobody asks for.
    fn resolve<'p>(&self, mut port: &'p Port) -> &'p Port {
        while let Kind::View(parent) = &port.node.kind
            && !self.is_target(&port.node)
            && port.node.rules.lock().hooks.is_empty()
        {
            port = parent;
        }
        port
    }

    fn is_wanted(&self, edge: &Option<Edge>) -> bool {
        edge.as_ref()
            .and_then(|edge| self.tasks.get(&self.resolve(&edge.port).node.age))
            .is_some_and(|task| task.wanted)
    }

    /// Makes a task of every node that the roots reach, and returns their ages from the youngest node on.
    fn discover<'e>(&mut self, roots: impl Iterator<Item = &'e Edge>) -> Vec<u64> {
        let mut stack: Vec<Arc<Node>> = roots.map(|edge| self.resolve(&edge.port).node.clone()).collect();
        while let Some(node) = stack.pop() {
            if !self.tasks.contains_key(&node.age) {
                stack.extend(ports(&node).iter().map(|port| self.resolve(port).node.clone()));
                let sums = node.outputs.iter().map(|_| Accumulator::default()).collect();
                self.tasks.insert(node.age, Visit { node: node.clone(), wanted: true, waiting: 0, sums });
            }
            self.tasks.entry(node.age).and_modify(|task| task.waiting += 1);
        }
        let mut order: Vec<u64> = self.tasks.keys().copied().collect();
        order.sort_unstable();
        if self.targets.is_some() {
            for age in &order {
                let node = &self.tasks[age].node;
                let wanted = self.is_target(node) || edges(node).iter().any(|edge| self.is_wanted(edge));
                self.tasks.entry(*age).and_modify(|task| task.wanted = wanted);
            }
        }
        order.reverse();
        order
    }

    fn check(&self, Visit { node, .. }: &Visit) -> Result<()> {
        // Running a rule uses up what its op has saved.
        if matches!(node.kind, Kind::Op) {
            node.made_in.check_may("run backward through ops from outside")?;
        }
        let rules = node.rules.lock();
        for branch in rules.branches.iter().filter(|branch| branch.edges.iter().any(|edge| self.is_wanted(edge))) {
            if rules.freed {
                return Err(Error::GraphFreed { site: node.site.clone() });
            }
            branch.saved.iter().try_for_each(|saved| saved.check(&node.site))?;
        }
        Ok(())
    }

    fn deliver(&mut self, edge: &Edge, grad: Option<Tensor>) -> Result<()> {
        let port = self.resolve(&edge.port);
        let Some(task) = self.tasks.get_mut(&port.node.age).filter(|task| task.wanted) else { return Ok(()) };
        if let Some(grad) = grad {
            task.sums[port.output].add(port.frame(), &edge.region, grad)?;
        }
        // A leaf takes its gradient as soon as it is complete, so that new and old ones don't pile up side by side.
        task.waiting = task.waiting.saturating_sub(1);
        if task.waiting == 0 && matches!(port.node.kind, Kind::Leaf(_)) { self.step(port.node.age) } else { Ok(()) }
    }

    fn step(&mut self, age: u64) -> Result<()> {
        let Some(Visit { node, sums, .. }) = self.tasks.remove(&age).filter(|task| task.wanted) else { return Ok(()) };
        let _origin = matches!(node.kind, Kind::Op).then(|| in_gradient_of(&node.site));
        let mut grads: Gradients =
            sums.into_iter().zip(&node.outputs).map(|(sum, frame)| sum.finish(frame)).collect::<Result<_>>()?;
        let hooks = node.rules.lock().hooks.clone();
        for (output, hook) in hooks {
            if let Some(grad) = &mut grads[output]
                && let Some(new) = hook(grad)?
            {
                ensure!(
                    new.shape() == grad.shape(),
                    "a hook turned a gradient of shape {:?} into {:?}",
                    grad.shape(),
                    new.shape()
                );
                *grad = new;
            }
        }
        for (target, found) in self.targets.unwrap_or_default().iter().zip(&mut self.found) {
            if target.node.age == age {
                *found = grads[target.output].as_ref().map(Tensor::copy).transpose()?;
            }
        }
        match &node.kind {
            Kind::Leaf(slot) if self.targets.is_none() => {
                slot.upgrade().zip(grads[0].as_ref()).map_or(Ok(()), |(slot, grad)| add_to(&slot, grad))
            }
            Kind::Leaf(_) => Ok(()),
            Kind::View(_) => edges(&node).iter().flatten().try_for_each(|edge| self.deliver(edge, grads[0].take())),
            Kind::Op => self.apply_rules(&node, &grads),
        }
    }

    fn apply_rules(&mut self, node: &Arc<Node>, grads: &[Option<Tensor>]) -> Result<()> {
        let branches = node.rules.lock().branches.clone();
        let mut ran = false;
        for Branch { edges, saved, rule } in branches {
            let wanted: SmallVec<[bool; 4]> = edges.iter().map(|edge| self.is_wanted(edge)).collect();
            let mut results = Gradients::new();
            if wanted.contains(&true) && grads.iter().any(Option::is_some) {
                let saved: SmallVec<[Tensor; 2]> =
                    saved.iter().map(|saved| saved.unpack(node)).collect::<Result<_>>()?;
                results = rule(&RuleInput { grads, saved: &saved, wanted: &wanted })?;
                results
                    .iter()
                    .zip(&wanted)
                    .filter(|(_, wanted)| **wanted)
                    .flat_map(|(grad, _)| grad)
                    .try_for_each(|grad| check_gradient(grad, &node.site))?;
                ran = true;
            }
            results.resize(edges.len(), None);
            for (edge, grad) in edges.iter().zip(results) {
                edge.as_ref().map_or(Ok(()), |edge| self.deliver(edge, grad))?;
            }
        }
        if ran && !self.retain_graph {
            let mut rules = node.rules.lock();
            rules.freed = rules.saves;
            let freed: SmallVec<[_; 2]> =
                rules.branches.iter_mut().map(|branch| std::mem::take(&mut branch.saved)).collect();
            drop((rules, freed));
        }
        Ok(())
    }
}

/// Where a node's edges lead.
fn ports(node: &Node) -> SmallVec<[Port; 4]> {
    if let Kind::View(parent) = &node.kind {
        return smallvec![parent.clone()];
    }
    let rules = node.rules.lock();
    rules.branches.iter().flat_map(|branch| branch.edges.iter().flatten()).map(|edge| edge.port.clone()).collect()
}

fn edges(node: &Node) -> SmallVec<[Option<Edge>; 2]> {
    match &node.kind {
        Kind::View(parent) => smallvec![Some(Edge { port: parent.clone(), region: node.outputs[0].layout.clone() })],
        _ => node.rules.lock().branches.iter().flat_map(|branch| branch.edges.iter().cloned()).collect(),
    }
}

/// Adds to a tensor's `grad`, which has a storage of its own: in place, unless the sum must itself be differentiable.
pub(super) fn add_to(slot: &Arc<GradSlot>, grad: &Tensor) -> Result<()> {
    let mut slot = slot.lock_to_change();
    *slot = Some(match &*slot {
        None => grad.copy()?,
        Some(total) if is_grad_enabled() => total.add(grad)?,
        Some(total) => total.add_(grad)?,
    });
    Ok(())
}
