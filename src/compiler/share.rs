//! Computes a repeated subexpression once, where that keeps nothing large alive for longer.
//!
//! The condition matters: a checkpoint repeats its forward pass exactly so that the first results can be freed.

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::memory;
use crate::graph::{Function, Id, Inst, Op, Program, Slot, Source, View};
use crate::kernels::heavy;

pub(super) fn share(mut program: Program) -> Program {
    let twins = twins(&program, |slot| slot);
    for (id, inst) in program.insts.iter_mut().enumerate() {
        for source in &mut inst.sources {
            if let Source::Read(read, _) = source {
                *read = twins[*read];
            }
        }
        // Each live value has a buffer of its own, since it may later be overwritten.
        if twins[id] != id && inst.live && !matches!(inst.op, Op::Map(_)) {
            inst.op = Op::Map(Function::Cast);
            inst.sources = smallvec![Source::Read(twins[id], View::dense(&inst.shape))];
        }
    }
    program
}

/// Scalars are not part of a program, so `x * 2` twice is two expressions. This gives such twins the same slots, and
/// returns the pairs of slots whose words must be equal for the new program to mean what the old one does.
pub(crate) fn assume_equal(mut program: Program, words: &[u32]) -> (Program, Vec<(Slot, Slot)>) {
    let twins = twins(&program, |slot| words[slot] as usize);
    let mut assumed = Vec::new();
    for (id, &twin) in twins.iter().enumerate().filter(|(id, twin)| id != *twin) {
        let theirs: Vec<Slot> = slots(&mut program.insts[twin]).map(|slot| *slot).collect();
        for (own, theirs) in slots(&mut program.insts[id]).zip(theirs).filter(|(own, theirs)| **own != *theirs) {
            assumed.push((std::mem::replace(own, theirs), theirs));
        }
    }
    (program, assumed)
}

fn slots(inst: &mut Inst) -> impl Iterator<Item = &mut Slot> {
    inst.sources.iter_mut().filter_map(|source| match source {
        Source::Scalar(slot, _) => Some(slot),
        Source::Read(_, view) | Source::Position(view) => view.offset.as_mut(),
    })
}

/// For each instruction, the one whose result serves for it. Slots with the same `class` count as equal.
fn twins(program: &Program, class: impl Fn(Slot) -> usize) -> Vec<Id> {
    let insts = &program.insts;
    let mut needed_until: Vec<Id> = insts.iter().map(|inst| if inst.live { insts.len() } else { 0 }).collect();
    for (id, inst) in insts.iter().enumerate() {
        inst.reads().for_each(|(_, read, _)| needed_until[read] = needed_until[read].max(id));
    }
    let (mut twins, mut known): (Vec<Id>, FxHashMap<Inst, Id>) = Default::default();
    let mut last_heavy = 0;
    for (id, inst) in insts.iter().enumerate() {
        let mut key = Inst { live: false, ..inst.clone() };
        slots(&mut key).for_each(|slot| *slot = class(*slot));
        for source in &mut key.sources {
            if let Source::Read(read, _) = source {
                *read = twins[*read];
            }
        }
        // Values without operands cost nothing to make again, and fresh memory is never the same.
        let (is_map, is_heavy) = (matches!(inst.op, Op::Map(_)), heavy(&inst.op).is_some());
        let shareable = inst.reads().next().is_some() && (is_map || is_heavy && !inst.op.is_call());
        let at_hand = |&twin: &Id| needed_until[twin] >= last_heavy || !is_map && memory::may_keep(inst);
        match known.get(&key).copied().filter(at_hand) {
            Some(twin) => {
                needed_until[twin] = needed_until[twin].max(needed_until[id]);
                twins.push(twin);
            }
            None => {
                known.extend(shareable.then_some((key, id)));
                if inst.op == Op::Write || is_heavy && !matches!(inst.op, Op::Reduce(_)) {
                    last_heavy = id;
                }
                twins.push(id);
            }
        }
    }
    twins
}
