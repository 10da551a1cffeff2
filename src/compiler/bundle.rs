//! Gives neighbouring elementwise groups that don't depend on each other one dispatch, whatever their sizes. That is
//! what makes an optimizer's step over many parameters a few dispatches.

use std::ops::Range;

use super::fuse::{can_bind, distinct};
use super::{Action, memory};
use crate::backend::Limits;
use crate::graph::{Id, Program};
use crate::kernels::Group;

/// Bounds on a kernel's size, which keep its compilation quick and its arguments few.
const MAX_STEPS: usize = 512;
const MAX_BINDINGS: usize = 64;

type Actions = Vec<Action<Range<usize>>>;

pub(super) fn bundle(
    actions: Actions,
    program: &Program,
    groups: &[Group],
    buffers: &[Id],
    limits: &Limits,
) -> Actions {
    let written = |group: &Group| distinct(group.outputs.iter().map(|output| buffers[output.value]));
    let touched = |group: &Group| distinct(group.reads().map(|(id, _)| buffers[id]).chain(written(group)));
    let disturbs = |a: &Group, b: &Group| written(a).iter().any(|buffer| touched(b).contains(buffer));
    let fits = |range: Range<usize>| {
        let Some((last, others)) = groups[range.clone()].split_last() else { return false };
        groups[range.clone()].iter().all(|group| group.anchor.is_none())
            && groups[range.clone()].iter().map(|group| group.body.size()).sum::<usize>() <= MAX_STEPS
            && can_bind(
                distinct(groups[range].iter().flat_map(touched)).into_iter(),
                MAX_BINDINGS,
                &program.insts,
                limits,
            )
            && others.iter().all(|other| !disturbs(other, last) && !disturbs(last, other))
    };

    // Until something is freed, allocating early holds no more.
    let has_freed = |open: Option<usize>, bundled: &Actions| {
        open.is_none_or(|at| bundled[at..].iter().any(|action| matches!(action, Action::Free(_))))
    };
    let mut bundled = Actions::with_capacity(actions.len());
    // Where the last launch stands, while only frees and harmless allocations follow it.
    let mut open: Option<usize> = None;
    for action in actions {
        match (&action, open.map(|at| (at, &bundled[at]))) {
            (Action::Launch(next), Some((at, Action::Launch(last)))) if fits(last.start..next.end) => {
                let launch = Action::Launch(last.start..next.end);
                let between: Actions = bundled.drain(at..).skip(1).collect();
                let (frees, allocations): (Actions, _) =
                    between.into_iter().partition(|a| matches!(a, Action::Free(_)));
                bundled.extend(allocations);
                open = Some(bundled.len());
                bundled.extend([launch].into_iter().chain(frees));
                continue;
            }
            (Action::Launch(_), _) => open = Some(bundled.len()),
            (Action::Allocate { bytes, .. }, _) if !has_freed(open, &bundled) || memory::may_allocate_early(*bytes) => {
            }
            (Action::Free(_), _) => {}
            (Action::Allocate { .. } | Action::Copy { .. }, _) => open = None,
        }
        bundled.push(action);
    }
    bundled
}
