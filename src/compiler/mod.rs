//! Pure passes from a program to a plan.

mod buffers;
mod bundle;
mod fuse;
mod rows;
mod share;
mod simplify;
mod split;
mod uses;

use std::ops::Range;

use rustc_hash::FxHashSet;

pub(crate) use self::share::assume_equal;
use crate::backend::Limits;
use crate::graph::{Id, Op, Program};
use crate::kernels::{self, Context, Group, Kernel, Variant};

/// Work may be moved to save a dispatch if that holds at most this much more memory.
const NEGLIGIBLE_BYTES: usize = 64 << 10;

/// What to do, in order, to compute a program's live values.
pub(crate) struct Plan {
    pub actions: Vec<Action<Kernel>>,
    /// The buffer in which each of the program's inputs starts, and each of its live results ends.
    pub inputs: Vec<(Id, Id)>,
    pub outputs: Vec<(Id, Id)>,
    /// Buffers are numbered below this.
    pub buffers: usize,
    /// For each buffer, the instruction of the program that it is first needed for.
    pub owners: Vec<Id>,
}

#[derive(Clone)]
pub(crate) enum Action<K> {
    Allocate { buffer: Id, bytes: u64 },
    Copy { from: Id, to: Id, bytes: u64 },
    Launch(K),
    Free(Id),
}

impl<K> Action<K> {
    pub fn try_map<L, E>(self, convert: impl FnOnce(K) -> Result<L, E>) -> Result<Action<L>, E> {
        Ok(match self {
            Action::Allocate { buffer, bytes } => Action::Allocate { buffer, bytes },
            Action::Copy { from, to, bytes } => Action::Copy { from, to, bytes },
            Action::Launch(kernel) => Action::Launch(convert(kernel)?),
            Action::Free(buffer) => Action::Free(buffer),
        })
    }
}

/// A program after every pass, from which its kernels are built.
pub(crate) struct Lowered {
    program: Program,
    /// The new id of each of the original instructions.
    renumbered: Vec<Id>,
    /// The original instruction that each new one serves.
    owners: Vec<Id>,
    groups: Vec<Group>,
    /// Each launch names the groups that it runs.
    actions: Vec<Action<Range<usize>>>,
    buffers: Vec<Id>,
    limits: Limits,
}

pub(crate) fn lower(original: &Program, limits: &Limits) -> Lowered {
    let fuses = original.insts.iter().all(|inst| Variant::among(&[Variant::Unfused], inst.forced).is_none());
    let simplified = if fuses { share::share(simplify::simplify(original.clone())) } else { original.clone() };
    let split::Split { program, renumbered, owners } = split::split(simplified, limits);
    let uses = uses::find(&program);
    let groups = fuse::fuse(&program, uses.clone(), limits, fuses);
    let groups = if fuses { rows::merge(groups, &program, &uses, limits) } else { groups };
    let (actions, buffers) = buffers::assign(&program, &groups);
    let actions = if fuses { bundle::bundle(actions, &program, &groups, &buffers, limits) } else { actions };
    Lowered { program, renumbered, owners, groups, actions, buffers, limits: *limits }
}

pub(crate) fn plan(original: &Program, limits: &Limits, specialize: bool) -> Plan {
    let lowered = lower(original, limits);
    let build = |groups| Ok::<_, std::convert::Infallible>(lowered.build(groups, specialize, 0));
    let Ok(actions) = lowered.actions.iter().map(|action| action.clone().try_map(build)).collect();
    let located = |input: bool| {
        let insts = original.insts.iter().enumerate();
        let chosen =
            insts.filter(|(_, inst)| if input { inst.op == Op::Input } else { inst.op != Op::Input && inst.live });
        chosen.map(|(id, _)| (id, lowered.buffers[lowered.renumbered[id]])).collect()
    };
    let (inputs, outputs) = (located(true), located(false));
    Plan { actions, inputs, outputs, buffers: lowered.buffers.len(), owners: lowered.owners }
}

impl Lowered {
    /// One of the candidates for the launch at `action` in the plan.
    pub fn kernel(&self, action: usize, specialize: bool, candidate: usize) -> Option<Kernel> {
        Some(self.build(self.launched(action)?, specialize, candidate))
    }

    /// The original instructions that the launch at `action` in the plan computes, or helps to compute, in order.
    pub fn covers(&self, action: usize) -> Vec<Id> {
        let groups = &self.groups[self.launched(action).unwrap_or_default()];
        let read: FxHashSet<Id> = groups.iter().flat_map(Group::reads).map(|(id, _)| id).collect();
        let outputs = || groups.iter().flat_map(|group| &group.outputs);
        let mut seen: FxHashSet<Id> = read.into_iter().chain(outputs().filter_map(|output| output.base)).collect();
        let (mut stack, mut covered): (Vec<Id>, _) = (outputs().map(|output| output.value).collect(), Vec::new());
        while let Some(id) = stack.pop() {
            covered.push(self.owners[id]);
            stack.extend(self.program.insts[id].reads().map(|(_, read, _)| read).filter(|&read| seen.insert(read)));
        }
        covered.sort_unstable();
        covered.dedup();
        covered
    }

    /// The first value that a buffer of the plan holds.
    pub fn first_value(&self, buffer: Id) -> &crate::graph::Inst {
        &self.program.insts[buffer]
    }

    fn launched(&self, action: usize) -> Option<Range<usize>> {
        if let Action::Launch(groups) = self.actions.get(action)? { Some(groups.clone()) } else { None }
    }

    fn build(&self, groups: Range<usize>, specialize: bool, candidate: usize) -> Kernel {
        let (program, buffers, limits) = (&self.program, &self.buffers, &self.limits);
        kernels::build(&self.groups[groups], &Context { program, buffers, limits, specialize, candidate })
    }
}
