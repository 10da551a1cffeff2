//! The passes over a program whose constants have been read.

use std::collections::HashSet;

use super::{ABSENT, Graph, Program, Slot, Step, patterns, roles};
use crate::array::{Place, Value};
use crate::host::numel;
use crate::ops::Call;

/// A larger result is computed on each run, so that a small file can't fill memory with them.
const MAX_FOLDED_ELEMENTS: usize = 64;

pub(crate) fn tidy(program: &mut Program) {
    fold(&mut program.graph, &mut program.constants);
    let from_shapes = roles::from_shapes(program, std::iter::empty());
    patterns::replace(&mut program.graph, &program.constants, &from_shapes);
    sweep(&mut program.graph);
}

/// Runs each step that needs only constants. One that fails is left to report that, if a run reaches it.
fn fold(graph: &mut Graph, constants: &mut [Value]) {
    graph.steps.retain_mut(|step| {
        step.subgraphs_mut().for_each(|graph| fold(graph, constants));
        if !step.op.runs_on_host() || !step.inputs.iter().all(|&slot| slot == ABSENT || constants[slot].array().is_ok())
        {
            return true;
        }
        let is_small = |value: &Value| value.array().is_ok_and(|array| numel(array.shape()) <= MAX_FOLDED_ELEMENTS);
        let results = Call { step, slots: constants, place: Place(None) }.run();
        let Some(results) =
            results.ok().filter(|results| results.len() >= step.outputs.len() && results.iter().all(is_small))
        else {
            return true;
        };
        for (&slot, value) in step.outputs.iter().zip(results).filter(|(slot, _)| **slot != ABSENT) {
            constants[slot] = value;
        }
        false
    });
}

/// Drops the steps that no output needs, and notes where each slot is read for the last time. A value that is let go
/// there need never be stored.
fn sweep(graph: &mut Graph) {
    let own: HashSet<Slot> = graph.steps.iter().flat_map(|step| &step.outputs).chain(&graph.inputs).copied().collect();
    let mut needed: HashSet<Slot> = graph.outputs.iter().copied().collect();
    let mut kept: Vec<Step> = Vec::new();
    for mut step in std::mem::take(&mut graph.steps).into_iter().rev() {
        step.outputs.iter_mut().filter(|slot| !needed.contains(slot)).for_each(|slot| *slot = ABSENT);
        if step.outputs.iter().all(|&slot| slot == ABSENT) {
            continue;
        }
        step.subgraphs_mut().for_each(sweep);
        step.frees = step.reads().into_iter().filter(|&slot| needed.insert(slot) && own.contains(&slot)).collect();
        kept.push(step);
    }
    graph.steps = kept.into_iter().rev().collect();
}
