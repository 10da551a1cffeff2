//! Pure passes from a program to a plan.

mod buffers;
mod fuse;
mod simplify;
mod split;
mod uses;

use crate::backend::Limits;
use crate::graph::{Id, Op, Program};
use crate::kernels::{self, Context, Kernel};

/// What to do, in order, to compute a program's live values.
pub(crate) struct Plan {
    pub actions: Vec<Action<Kernel>>,
    /// The buffer in which each of the program's inputs starts, and each of its live results ends.
    pub inputs: Vec<(Id, Id)>,
    pub outputs: Vec<(Id, Id)>,
    /// Buffers are numbered below this.
    pub buffers: usize,
}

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

pub(crate) fn plan(original: &Program, limits: &Limits, specialize: bool) -> Plan {
    let simplified = simplify::simplify(original.clone());
    let (program, renumbered) = split::split(simplified, limits);
    let groups = fuse::fuse(&program, limits);
    let (actions, buffers) = buffers::assign(&program, &groups);

    let context = Context { program: &program, buffers: &buffers, limits, specialize };
    let build = |group| Ok::<_, std::convert::Infallible>(kernels::build(group, &context));
    let Ok(actions) = actions.into_iter().map(|action| action.try_map(build)).collect();
    let located = |input: bool| {
        let insts = original.insts.iter().enumerate();
        let chosen =
            insts.filter(|(_, inst)| if input { inst.op == Op::Input } else { inst.op != Op::Input && inst.live });
        chosen.map(|(id, _)| (id, buffers[renumbered[id]])).collect()
    };
    Plan { actions, inputs: located(true), outputs: located(false), buffers: buffers.len() }
}
