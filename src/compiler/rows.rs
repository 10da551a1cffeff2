//! Merges a reduction with the related groups that work along the same axis: sibling reductions, reductions that need
//! its result, and elementwise work over its elements or its results. Softmax and the norms become one kernel this way.
//!
//! A merged group stands where one of the two stood, so it is merged only if the other can move there: past groups that
//! don't depend on it, and without holding more memory.

use smallvec::{SmallVec, smallvec};

use super::fuse::{MAX_BINDINGS, MAX_STEPS, can_bind, distinct};
use super::memory;
use super::uses::Use;
use crate::backend::Limits;
use crate::graph::{Axis, Id, Program, Size, View};
use crate::kernels::{Access, Anchor, Expr, Group, Output, Prologue, Step, reduce};

/// How far back a group looks for a partner.
const REACH: usize = 8;
/// Each fold takes workgroup memory, and each pass a copy of the code.
const MAX_FOLDS: usize = 6;
const MAX_PASSES: usize = 4;

type Ids = SmallVec<[Id; 16]>;

pub(super) fn merge(groups: Vec<Group>, program: &Program, uses: &[Use], limits: &Limits) -> Vec<Group> {
    let count = program.insts.len();
    let (mut readers, mut last_reader, mut origin) = (vec![0; count], vec![0; count], vec![None; count]);
    for (time, group) in groups.iter().enumerate() {
        for id in inputs(group) {
            (readers[id], last_reader[id]) = (readers[id] + 1, time);
        }
        group.outputs.iter().for_each(|output| origin[output.value] = Some(time));
    }
    let mut merger = Merger { program, uses, limits, readers, last_reader, origin, done: Vec::new() };
    for (time, group) in groups.into_iter().enumerate() {
        merger.done.push((time, group));
        let mut newest = merger.done.len() - 1;
        while let Some(merged) = merger.merge_back(newest) {
            newest = merged;
        }
    }
    merger.done.into_iter().map(|(_, group)| group).collect()
}

struct Merger<'a> {
    program: &'a Program,
    uses: &'a [Use],
    limits: &'a Limits,
    /// For each value: how many groups read it, the time of the last, and the time of the group that first stored it.
    readers: Vec<usize>,
    last_reader: Vec<usize>,
    origin: Vec<Option<usize>>,
    /// Each group with its time, which is its place before any merging.
    done: Vec<(usize, Group)>,
}

pub(super) fn inputs(group: &Group) -> Ids {
    distinct(group.reads().map(|(id, _)| id).chain(group.outputs.iter().filter_map(|output| output.base)))
}

fn feeds(producer: &Group, consumer: &Group) -> bool {
    let inputs = inputs(consumer);
    producer.outputs.iter().any(|output| inputs.contains(&output.value))
}

impl Merger<'_> {
    /// Merges the group at `second` with an earlier one, and returns where the merged group stands.
    fn merge_back(&mut self, second: usize) -> Option<usize> {
        let (first, place, merged) = (second.saturating_sub(REACH)..second).rev().find_map(|first| {
            let merged = self.combine(&self.done[first].1, &self.done[second].1)?;
            Some((first, self.place(first, second, &merged)?, merged))
        })?;
        for index in [first, second] {
            inputs(&self.done[index].1).into_iter().for_each(|id| self.readers[id] -= 1);
        }
        for id in inputs(&merged) {
            self.readers[id] += 1;
            self.last_reader[id] = self.last_reader[id].max(self.done[place].0);
        }
        self.done[place].1 = merged;
        self.done.remove(first + second - place);
        Some(if place == first { first } else { second - 1 })
    }

    /// Which of the two places `merged` can take.
    fn place(&self, first: usize, second: usize, merged: &Group) -> Option<usize> {
        let ((_, early), (time, late), between) =
            (&self.done[first], &self.done[second], &self.done[first + 1..second]);
        let insts = &self.program.insts;
        let bytes = |ids: &mut dyn Iterator<Item = Id>| ids.map(|id| insts[id].bytes()).sum::<Size>();
        let read = bytes(&mut inputs(merged).into_iter());
        let fresh = || merged.outputs.iter().filter(|own| late.outputs.iter().any(|theirs| theirs.value == own.value));
        let is_free_to_move = !between.iter().any(|(_, group)| feeds(group, late));
        if is_free_to_move && memory::may_hold(bytes(&mut fresh().map(|output| output.value)), read) {
            return Some(first);
        }
        // An input that would have been freed costs nothing more if a new result takes its buffer.
        let replaced = |id: Id| {
            let same = |output: &Output| memory::is_like(&insts[id], &insts[output.value]);
            between.is_empty() && fresh().any(|output| same(output) && merged.may_replace(id, output))
        };
        let mut held =
            inputs(early).into_iter().filter(|&id| !insts[id].live && self.last_reader[id] < *time && !replaced(id));
        (!between.iter().any(|(_, group)| feeds(early, group)) && memory::may_hold(bytes(&mut held), read))
            .then_some(second)
    }

    fn are_related(&self, early: &Group, late: &Group) -> bool {
        let (ours, theirs) = (inputs(early), inputs(late));
        let kin = |a: Id, b: Id| a == b || self.origin[a].is_some() && self.origin[a] == self.origin[b];
        feeds(early, late) || ours.iter().any(|&a| theirs.iter().any(|&b| kin(a, b)))
    }

    /// One group that does the work of both, if there is one.
    fn combine(&self, early: &Group, late: &Group) -> Option<Group> {
        let reduction = [early, late].into_iter().find(|group| group.sweep().is_some())?;
        let (anchor, (axis, _)) = (reduction.anchor.as_ref()?, reduction.sweep()?);
        let suits = |group: &Group| {
            let along = match (&group.anchor, group.sweep()) {
                (Some(anchor), Some((own, _))) => own == axis && anchor.operands.len() == 1,
                (Some(_), None) => false,
                (None, _) if group.len == reduction.len => true,
                (None, _) => {
                    group.len == reduction.len * axis.len && reduce::can_sweep(&axis, self.limits, group.forced)
                }
            };
            along && group.forced == reduction.forced && group.outputs.iter().all(|output| output.base.is_none())
        };
        if !(self.are_related(early, late) && suits(early) && suits(late)) {
            return None;
        }

        let view = &anchor.operands[0].view;
        let attempt = |order: Access| {
            let mut rows = Merged::new(axis, reduction.len, order, self.uses);
            rows.add(early)?;
            rows.add(late)?;
            Some(rows)
        };
        let Merged { sweep, mut group, .. } =
            order_of(view).and_then(attempt).or_else(|| attempt(Access::default()))?;
        let (size, loops) = (sweep.size() + group.body.size(), sweep.loops() + group.body.loops());
        let operands = vec![Prologue { view: view.clone(), expr: sweep }];
        group.anchor = Some(Anchor { id: anchor.id, op: anchor.op.clone(), shape: anchor.shape.clone(), operands });
        group.forced = reduction.forced;
        let absorbed = inputs(late);
        let is_wanted = |id: Id| self.program.insts[id].live || self.readers[id] > usize::from(absorbed.contains(&id));
        group.outputs.retain(|output| is_wanted(output.value));

        let passes = 1 + group.levels().into_iter().max().unwrap_or(0);
        let bound = inputs(&group).into_iter().chain(group.outputs.iter().map(|output| output.value));
        let fits = size <= MAX_STEPS
            && loops == 0
            && group.folds.len() <= MAX_FOLDS
            && passes <= if axis.parts() == 1 { MAX_PASSES } else { 1 }
            && can_bind(bound, MAX_BINDINGS, &self.program.insts, self.limits);
        fits.then_some(group)
    }
}

/// The order in which a reduction takes the elements of its operand, if `view` only permutes them.
fn order_of(view: &View) -> Option<Access> {
    let mut dims: SmallVec<[_; 4]> = view.dims().filter(|&(size, _)| size > 1).collect();
    let mut step = Size::ONE;
    while !dims.is_empty() {
        let (size, _) = dims.swap_remove(dims.iter().position(|&(_, stride)| stride == step)?);
        step = size * step;
    }
    Some(Access::of(view)).filter(|order| view.offset.is_none() && !order.is_identity())
}

/// A merged group, as it is built.
struct Merged<'a> {
    axis: Axis,
    /// From an element of the sweep to its row, and to its index in elementwise work.
    spread: Access,
    order: Access,
    uses: &'a [Use],
    sweep: Expr,
    group: Group,
}

impl<'a> Merged<'a> {
    fn new(axis: Axis, len: Size, order: Access, uses: &'a [Use]) -> Self {
        let (shape, strides) =
            (smallvec![axis.outer, axis.len, axis.inner], smallvec![axis.inner, Size::ZERO, Size::ONE]);
        let spread = Access::of(&View { shape, strides, offset: None, aligned: true });
        let group = Group { len, anchor: None, body: Expr::default(), outputs: vec![], folds: vec![], forced: 0 };
        Merged { axis, spread, order, uses, sweep: Expr::default(), group }
    }

    /// Fails if `other` reads an element of an earlier member that another invocation computes.
    fn add(&mut self, other: &Group) -> Option<()> {
        let (nothing, identity) = (Expr::default(), Access::default());
        let is_wide = other.anchor.is_none() && other.len != self.group.len;
        let (body, sweep, order) = match other.sweep() {
            Some((_, sweep)) => (&other.body, sweep, &identity),
            None if is_wide => (&nothing, &other.body, &self.order),
            None => (&other.body, &nothing, &identity),
        };
        let Group { body: own_body, outputs, folds, .. } = &mut self.group;
        let member = |step: &Step| match step {
            Step::Load(id, _) | Step::Take(id, _) => outputs.iter().find(|output| output.value == *id),
            _ => None,
        };

        let body_terms = own_body.absorb_with(body, &identity, |expr, step, dtype| match (member(&step), step) {
            (Some(member), Step::Load(_, access)) if !member.swept && access.is_identity() => Some(member.term),
            (Some(_), _) => None,
            (None, Step::Total(fold)) => Some(expr.push(Step::Total(folds.len() + fold), dtype)),
            (None, step) => Some(expr.push(step, dtype)),
        })?;
        let sweep_terms = self.sweep.absorb_with(sweep, order, |expr, step, dtype| match (member(&step), step) {
            // Each pass may round a term differently, and then it would not equal its own maximum.
            (Some(member), Step::Load(id, access)) if member.swept => {
                (access == member.access && !self.uses[id].compared).then_some(member.term)
            }
            (Some(member), Step::Load(_, access)) if access == self.spread && self.axis.parts() == 1 => {
                Some(expr.push(Step::Row(member.term), dtype))
            }
            (Some(_), _) => None,
            (None, Step::Row(term)) => Some(expr.push(Step::Row(body_terms[term]), dtype)),
            (None, step) => Some(expr.push(step, dtype)),
        })?;

        folds.extend(other.folds.iter().map(|&(fold, term)| (fold, sweep_terms[term])));
        outputs.extend(other.outputs.iter().map(|output| match output.swept || is_wide {
            true => {
                Output { term: sweep_terms[output.term], access: order.then(&output.access), swept: true, ..*output }
            }
            false => Output { term: body_terms[output.term], ..output.clone() },
        }));
        Some(())
    }
}
