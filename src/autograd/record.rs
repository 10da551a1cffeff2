//! How ops and writes put themselves on the tape.

use std::sync::Arc;

use smallvec::smallvec;

use super::accumulate::Accumulator;
use super::lineage::Role;
use super::mode::{is_grad_enabled, no_grad, without_autocast};
use super::saved::Saved;
use super::tape::{Branch, Edge, Frame, Gradients, Kind, Node, Port, Rule, RuleInput};
use crate::error::{Error, Result};
use crate::layout::{Layout, copied};
use crate::site::Site;
use crate::tensor::Tensor;

/// Computes an op's value without recording its steps, so that the op can give it one rule.
pub(crate) fn unrecorded(value: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
    no_grad(|| {
        let result = without_autocast(value)?;
        let shape = copied(result.shape());
        result.into_shape(&shape)
    })
}

impl Tensor {
    /// Whether an op on this tensor is recorded.
    pub(crate) fn is_tracked(&self) -> bool {
        is_grad_enabled() && self.requires_grad()
    }

    /// Records how the gradient of this new result gives that of `input`.
    ///
    /// Nothing is saved unless `input` needs a gradient. What `rule` returns is summed over the dimensions along which
    /// `input` was broadcast, and cast to its dtype. A rule must get every tensor through `saves`, and capture none.
    pub(crate) fn gradient_for<const N: usize>(
        &self,
        input: &Tensor,
        saves: [&Tensor; N],
        rule: impl Fn(&Tensor, [&Tensor; N]) -> Result<Tensor> + Send + Sync + 'static,
    ) {
        if !self.dtype().is_float() || !input.is_tracked() {
            return;
        }
        let rule = move |call: &RuleInput<'_>| {
            let saved = std::array::from_fn(|index| &call.saved[index]);
            Ok(smallvec![call.grads[0].as_ref().map(|grad| rule(grad, saved)).transpose()?])
        };
        self.add_rule(&[self], &[input], &saves, Arc::new(rule));
    }

    /// Records one rule that gives the gradients of all `inputs` from those of all the new `results`.
    pub(crate) fn joint_gradient(
        results: &[&Tensor],
        inputs: &[&Tensor],
        saves: &[&Tensor],
        rule: impl Fn(&RuleInput<'_>) -> Result<Gradients> + Send + Sync + 'static,
    ) {
        if let Some(first) = results.iter().find(|result| result.dtype().is_float())
            && inputs.iter().any(|input| input.is_tracked())
        {
            first.add_rule(results, inputs, saves, Arc::new(rule));
        }
    }

    fn add_rule(&self, results: &[&Tensor], inputs: &[&Tensor], saves: &[&Tensor], rule: Arc<Rule>) {
        // An edge may make a view's node, which must not be younger than this one.
        let edges = inputs.iter().map(|input| input.edge()).collect();
        let existing = self.lineage().history();
        let node = existing.map(|port| port.node).unwrap_or_else(|| {
            let frame = |result: &&Tensor| Frame { layout: Layout::dense(result.shape()), dtype: result.dtype() };
            let node = Node::new(Kind::Op, results.iter().map(frame).collect());
            for (output, result) in results.iter().enumerate().filter(|(_, result)| result.dtype().is_float()) {
                result.lineage().replace_history(result, Some(Port { node: node.clone(), output }));
            }
            node
        });
        let saved = saves.iter().map(|tensor| Saved::new(tensor, &node)).collect();
        let mut rules = node.rules.lock();
        rules.saves |= !saves.is_empty();
        rules.branches.push(Branch { edges, saved, rule });
    }

    /// Makes a second backward through this result fail, as it does in PyTorch for ops that save a scalar.
    pub(crate) fn count_as_saving(&self) {
        if let Some(port) = self.lineage().history() {
            port.node.rules.lock().saves = true;
        }
    }

    /// Refuses a write to this tensor that the tape can't express.
    pub(crate) fn check_write(&self, source_is_tracked: bool) -> Result<()> {
        if !is_grad_enabled() {
            return Ok(());
        }
        let lineage = self.lineage();
        match (&lineage.role, lineage.history()) {
            (Role::NoGradView, history) if history.is_some() || source_is_tracked => {
                Err(Error::NoGradView { site: Site::current() })
            }
            (_, Some(port)) if matches!(port.node.kind, Kind::Leaf(_)) => {
                Err(Error::InPlaceOnLeaf { site: Site::current(), early_view: false })
            }
            // PyTorch counts such a view as a leaf until an op has used it.
            (Role::View(None), Some(_)) => Err(Error::InPlaceOnLeaf { site: Site::current(), early_view: true }),
            _ => Ok(()),
        }
    }

    /// Records that `source`, which has this tensor's shape, has just been written into it. With `derived`, `source`
    /// is the result of an op on this tensor, which nobody else holds.
    pub(crate) fn record_write(&self, source: &Tensor, derived: bool) {
        if !is_grad_enabled() || !self.dtype().is_float() {
            return;
        }
        let new = source.edge();
        if let (Some(edge), true) = (&new, derived) {
            let mut rules = edge.port.node.rules.lock();
            rules.branches.iter_mut().flat_map(|branch| &mut branch.saved).for_each(|saved| saved.follow(source, self));
        }
        let mut lineage = self.lineage();
        if new.is_none() && !lineage.has_history() {
            return;
        }
        let (frame, region) = (lineage.shared(self.layout()).frame.clone(), lineage.region(self.layout()).clone());
        let old = lineage.history().map(|port| Edge { port, region: frame.clone() });
        let history = match new {
            Some(edge) if derived && region == frame && edge.port.frame().layout == frame => edge.port,
            new => {
                let port = Port::new(Kind::Op, frame.clone(), self.dtype());
                let rule = Arc::new(move |call: &RuleInput<'_>| split_gradient(call, &frame, &region));
                port.node.rules.lock().branches.push(Branch { edges: smallvec![old, new], saved: Vec::new(), rule });
                port
            }
        };
        let previous = lineage.replace_history(self, Some(history));
        drop((lineage, previous));
        // A view that has given its base a history is part of that history, and needs its node.
        self.edge();
    }
}

/// The rule of a write: the region's gradient goes to the source, and the rest to the base as it was.
fn split_gradient(call: &RuleInput<'_>, frame: &Layout, region: &Layout) -> Result<Gradients> {
    let Some(grad) = &call.grads[0] else { return Ok(smallvec![None, None]) };
    let space = Accumulator::spread(frame, grad)?;
    let written = space.strided(region)?;
    let source = call.wanted[1].then(|| written.copy()).transpose()?;
    let base = call.wanted[0].then(|| written.zero_().and_then(|_| space.strided(frame))).transpose()?;
    Ok(smallvec![base, source])
}
