//! Pure passes from a program to the actions that compute it. [`lower`] lists them.
//!
//! No pass knows a heavy op: each asks the op's own module, through [`kernels::Heavy`]. Under a trace, what they make
//! serves a range of sizes.

mod bundle;
mod fuse;
mod memory;
mod order;
mod rows;
mod share;
mod simplify;
mod split;
mod uses;

use std::ops::Range;

use rustc_hash::FxHashSet;

pub(crate) use self::share::assume_equal;
use crate::backend::Limits;
use crate::graph::{Id, Inst, Op, Program, Size};
use crate::kernels::{self, Context, Group, Kernel, Options, Variant};

/// What to do, in order, to compute a program's live values.
#[derive(Clone)]
pub(crate) struct Agenda {
    /// Its launches are numbered from 0.
    pub actions: Vec<Action<usize>>,
    /// The buffer in which each of the program's inputs starts, and each of its live results ends.
    pub inputs: Vec<(Id, Id)>,
    pub outputs: Vec<(Id, Id)>,
    /// For each buffer, the instruction of the program that it is first needed for.
    pub owners: Vec<Id>,
}

#[derive(Clone)]
pub(crate) enum Action<L> {
    Allocate { buffer: Id, bytes: Size },
    Copy { from: Id, to: Id, bytes: Size },
    Launch(L),
    Free(Id),
}

/// A program after every pass, from which its kernels are built.
pub(crate) struct Lowered {
    pub agenda: Agenda,
    program: Program,
    groups: Vec<Group>,
    /// The groups that each launch runs.
    launches: Vec<Range<usize>>,
    /// The buffer that holds each value.
    buffers: Vec<Id>,
}

pub(crate) fn lower(original: &Program, limits: &Limits) -> Lowered {
    let fuses = original.insts.iter().all(|inst| Variant::among(&[Variant::Unfused], inst.forced).is_none());
    let simplified = if fuses { share::share(simplify::simplify(original.clone())) } else { original.clone() };
    let split::Split { program, renumbered, owners } = split::split(simplified, limits);
    let uses = uses::find(&program);
    let groups = fuse::fuse(&program, uses.clone(), limits, fuses);
    let groups = if fuses { order::order(rows::merge(groups, &program, &uses, limits), &program) } else { groups };
    let (actions, buffers) = memory::assign(&program, &groups);
    let actions = if fuses { bundle::bundle(actions, &program, &groups, &buffers, limits) } else { actions };

    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    for (id, inst) in original.insts.iter().enumerate() {
        if inst.op == Op::Input {
            inputs.push((id, buffers[renumbered[id]]));
        } else if inst.live {
            outputs.push((id, buffers[renumbered[id]]));
        }
    }
    let (actions, launches) = number_launches(actions);
    Lowered { agenda: Agenda { actions, inputs, outputs, owners }, program, groups, launches, buffers }
}

fn number_launches(actions: Vec<Action<Range<usize>>>) -> (Vec<Action<usize>>, Vec<Range<usize>>) {
    let mut launches = Vec::new();
    let number = |action| match action {
        Action::Allocate { buffer, bytes } => Action::Allocate { buffer, bytes },
        Action::Copy { from, to, bytes } => Action::Copy { from, to, bytes },
        Action::Free(buffer) => Action::Free(buffer),
        Action::Launch(groups) => {
            launches.push(groups);
            Action::Launch(launches.len() - 1)
        }
    };
    (actions.into_iter().map(number).collect(), launches)
}

impl Lowered {
    pub fn launches(&self) -> usize {
        self.launches.len()
    }

    pub fn kernel(&self, launch: usize, options: &Options) -> Kernel {
        let context = Context { program: &self.program, buffers: &self.buffers, temporaries: &[], options };
        kernels::build(self.groups_of(launch), context)
    }

    /// The original instructions that a launch computes, or helps to compute, in order.
    pub fn covers(&self, launch: usize) -> Vec<Id> {
        let groups = self.groups_of(launch);
        let read: FxHashSet<Id> = groups.iter().flat_map(Group::reads).map(|(id, _)| id).collect();
        let outputs = || groups.iter().flat_map(|group| &group.outputs);
        let mut seen: FxHashSet<Id> = read.into_iter().chain(outputs().filter_map(|output| output.base)).collect();
        let (mut stack, mut covered): (Vec<Id>, _) = (outputs().map(|output| output.value).collect(), Vec::new());
        while let Some(id) = stack.pop() {
            covered.push(self.agenda.owners[id]);
            stack.extend(self.program.insts[id].reads().map(|(_, read, _)| read).filter(|&read| seen.insert(read)));
        }
        covered.sort_unstable();
        covered.dedup();
        covered
    }

    /// Whether made-up integers are safe in a launch.
    pub fn takes_any_integers(&self, launch: usize) -> bool {
        let mut anchors = self.groups_of(launch).iter().filter_map(|group| group.anchor.as_ref());
        anchors.all(|anchor| kernels::heavy(&anchor.op).is_some_and(|op| op.takes_any_integers()))
            && self.groups_of(launch).iter().flat_map(|group| &group.folds).all(|(fold, _)| !fold.gives_index())
    }

    /// The first value that a buffer holds.
    pub fn first_value(&self, buffer: Id) -> &Inst {
        &self.program.insts[buffer]
    }

    fn groups_of(&self, launch: usize) -> &[Group] {
        &self.groups[self.launches[launch].clone()]
    }
}
