//! Every decision about memory.
//!
//! The pass, [`assign`], gives each stored value a buffer, and frees each buffer after its last use. It is the one place
//! that decides to work in place. A value's buffer is reused when nothing reads the value afterwards and no invocation
//! reads what another writes. Otherwise a write goes to a copy of its base.
//!
//! The passes that move work or share it change how long values live. They ask the functions before it what they may hold.

use std::ops::Range;

use super::Action;
use crate::graph::{Id, Inst, Op, Program, Size};
use crate::kernels::{Group, Output};

/// Work may be moved to save a dispatch if that holds at most this much more memory.
const NEGLIGIBLE_BYTES: usize = 64 << 10;

/// Whether a result may be kept for a twin that is computed much later.
pub(super) fn may_keep(result: &Inst) -> bool {
    result.bytes() <= NEGLIGIBLE_BYTES / 16
}

/// Whether a map may wait for its readers, though its operands of `held` bytes must wait too. The slack lets a value wait
/// together with a bias or a row of statistics.
pub(super) fn may_defer(map: &Inst, held: Size) -> bool {
    held <= map.bytes() * 9 / 8
}

/// Whether a kernel that reads `inputs` bytes may hold `extra` bytes for longer, to save a dispatch.
pub(super) fn may_hold(extra: Size, inputs: Size) -> bool {
    extra <= (inputs / 16).max(NEGLIGIBLE_BYTES)
}

/// Whether a group may run later, though the values that it frees stay until then. Partial sums don't count, being a sliver of
/// what was summed.
pub(super) fn may_wait<'a>(freed: impl Iterator<Item = &'a Inst>, written: Size) -> bool {
    let is_partial = |inst: &&Inst| matches!(inst.op, Op::Reduce(reduce) if reduce.axis.parts() > 1);
    freed.filter(|inst| !is_partial(inst)).map(Inst::bytes).sum::<Size>() <= written
}

/// Whether a buffer may be allocated a launch early, so that two launches become one.
pub(super) fn may_allocate_early(bytes: Size) -> bool {
    bytes.is_surely_at_most(NEGLIGIBLE_BYTES / 4)
}

/// Whether computing `new` as `old` dies leaves no more memory in use than before.
pub(super) fn makes_room_for(old: &Inst, new: &Inst) -> bool {
    old.bytes() >= new.bytes()
}

/// Whether `new` fits the buffer of `old`.
pub(super) fn is_like(old: &Inst, new: &Inst) -> bool {
    old.dtype == new.dtype && old.len() == new.len()
}

/// Returns the actions, and for each value the buffer that holds it, named by the first value that it held.
pub(super) fn assign<'a>(program: &Program, groups: &'a [Group]) -> (Vec<Action<Range<usize>>>, Vec<Id>) {
    let insts = &program.insts;
    let used_by =
        |group: &'a Group| group.reads().map(|(id, _)| id).chain(group.outputs.iter().filter_map(|out| out.base));
    let mut last_use = vec![None; insts.len()];
    for (index, group) in groups.iter().enumerate() {
        used_by(group).for_each(|id| last_use[id] = Some(index));
    }

    let mut buffers: Vec<Id> = (0..insts.len()).collect();
    let mut actions = Vec::new();
    let allocate = |id: Id| Action::Allocate { buffer: id, bytes: insts[id].bytes() };
    // Memory without contents is allocated as late as it can be.
    let mut unallocated: Vec<bool> = insts.iter().map(|inst| inst.op == Op::Empty).collect();
    for (index, group) in groups.iter().enumerate() {
        let mut dying: Vec<Id> = Vec::new();
        for id in used_by(group) {
            if std::mem::take(&mut unallocated[id]) {
                actions.push(allocate(id));
            }
            if !insts[id].live && last_use[id] == Some(index) && !dying.contains(&id) {
                dying.push(id);
            }
        }

        // Writes choose first: each can use only its own base. Next, an update of an input takes that input's buffer, so
        // that an optimizer's state stays where it is from step to step, and its bind groups with it.
        let updates = |output: &Output, id: Id| insts[id].op == Op::Input && group.derives(output, id);
        let turn = |output: &Output| (output.base.is_none(), !dying.iter().any(|&id| updates(output, id)));
        let mut outputs: Vec<_> = group.outputs.iter().map(|output| (turn(output), output)).collect();
        outputs.sort_by_key(|&(turn, _)| turn);
        for (_, output) in outputs {
            let (value, inst) = (output.value, &insts[output.value]);
            let reusable = |&id: &Id| {
                // A plan is right without reusing a buffer, so it also serves sizes at which two lengths happen to meet.
                let fits = match output.base {
                    Some(base) => base == id,
                    None => insts[id].dtype == inst.dtype && insts[id].len().is_surely(inst.len()),
                };
                fits && group.may_replace(id, output)
            };
            let own = dying.iter().position(|id| reusable(id) && updates(output, *id));
            if let Some(position) = own.or_else(|| dying.iter().position(reusable)) {
                buffers[value] = buffers[dying.remove(position)];
                continue;
            }
            actions.push(allocate(value));
            if let Some(base) = output.base.filter(|&base| insts[base].op != Op::Empty) {
                actions.push(Action::Copy { from: buffers[base], to: value, bytes: inst.bytes() });
            }
        }
        actions.push(Action::Launch(index..index + 1));
        let unread =
            group.outputs.iter().map(|output| output.value).filter(|&id| !insts[id].live && last_use[id].is_none());
        actions.extend(dying.into_iter().chain(unread).map(|id| Action::Free(buffers[id])));
    }
    actions.extend((0..insts.len()).filter(|&id| unallocated[id] && insts[id].live).map(allocate));
    (actions, buffers)
}
