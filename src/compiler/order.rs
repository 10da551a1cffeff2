//! Moves elementwise groups next to each other, so that `bundle` can give them one dispatch.
//!
//! A group *waits* until just before the first group that can't wait and needs it. That gathers the small ends of gradients
//! with the optimizer's updates. And a group that only converts a model's parameters, for the rest of a step, joins the last
//! such group before it.
//!
//! The last group to read a value stays the last, so whatever could work in place still can.

use super::memory;
use super::rows::inputs;
use crate::graph::{Id, Op, Program, Size};
use crate::kernels::Group;

/// Where a group goes. They are sorted by this, and stay in their order otherwise.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    /// The group beside which it stands.
    beside: usize,
    /// One that has waited goes before that group.
    has_not_waited: bool,
    /// The length of the longest chain of groups that wait for the same one, up to this.
    depth: usize,
}

pub(super) fn order(groups: Vec<Group>, program: &Program) -> Vec<Group> {
    if groups.len() < 3 {
        return groups;
    }
    let (insts, reads) = (&program.insts, Vec::from_iter(groups.iter().map(inputs)));
    let (mut writer, mut last_reader) = (vec![None; insts.len()], vec![0; insts.len()]);
    for (index, group) in groups.iter().enumerate() {
        group.outputs.iter().for_each(|output| writer[output.value] = Some(index));
        reads[index].iter().for_each(|&id| last_reader[id] = index);
    }
    let dies_in = |id: Id| (!insts[id].live).then_some(last_reader[id]);

    let mut batch = 0;
    let first_turn = |(index, group): (usize, &Group)| {
        let stay = Turn { beside: index, has_not_waited: true, depth: 0 };
        if group.anchor.is_some() {
            return stay;
        }
        if reads[index].iter().all(|&id| insts[id].op == Op::Input && dies_in(id) != Some(index))
            && let [output] = &group.outputs[..]
            && output.base.is_none()
            && last_reader[output.value] > index + 1
        {
            // Its result may live at most twice as long.
            if index - batch > last_reader[output.value] - index || groups[batch].anchor.is_some() {
                batch = index;
            }
            return Turn { beside: batch, ..stay };
        }
        let freed = reads[index].iter().filter(|&&id| dies_in(id) == Some(index)).map(|&id| &insts[id]);
        let written: Size = group.outputs.iter().map(|output| insts[output.value].bytes()).sum();
        if memory::may_wait(freed, written) {
            Turn { beside: groups.len(), has_not_waited: false, depth: 0 }
        } else {
            stay
        }
    };
    let mut turns: Vec<Turn> = groups.iter().enumerate().map(first_turn).collect();

    for index in (0..groups.len()).rev() {
        for last in reads[index].iter().filter_map(|&id| dies_in(id)) {
            turns[index].beside = turns[index].beside.min(turns[last].beside);
        }
        for earlier in reads[index].iter().filter_map(|&id| writer[id]) {
            turns[earlier].beside = turns[earlier].beside.min(turns[index].beside);
        }
    }
    for index in 0..groups.len() {
        let waits_with =
            |other: Turn, own: Turn| other.beside == own.beside && !other.has_not_waited && !own.has_not_waited;
        for earlier in reads[index].iter().filter_map(|&id| writer[id]) {
            if waits_with(turns[earlier], turns[index]) {
                turns[index].depth = turns[index].depth.max(turns[earlier].depth + 1);
            }
        }
        for last in reads[index].iter().filter_map(|&id| dies_in(id)) {
            if waits_with(turns[last], turns[index]) {
                turns[last].depth = turns[last].depth.max(turns[index].depth);
            }
        }
    }
    let mut ordered: Vec<(Turn, Group)> = turns.into_iter().zip(groups).collect();
    ordered.sort_by_key(|&(turn, _)| turn);
    ordered.into_iter().map(|(_, group)| group).collect()
}
