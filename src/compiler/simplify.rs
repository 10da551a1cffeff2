//! Rewrites that remove work. What they leave unread is dropped by `fuse`.

use crate::graph::{Function, Op, Program, Source};

pub(super) fn simplify(mut program: Program) -> Program {
    skip_overwritten_writes(&mut program);
    program
}

/// A write whose region is only read back and written again never has to happen: its readers take its source, and the
/// next write takes its base. This is what makes a chain of in-place ops on a view one kernel.
fn skip_overwritten_writes(program: &mut Program) {
    let insts = &mut program.insts;
    let mut skipped: Vec<bool> = insts.iter().map(|inst| inst.op == Op::Write && !inst.live).collect();
    for inst in insts.iter() {
        for (index, id, view) in inst.reads() {
            let same_region = matches!(insts[id].sources.first(), Some(Source::Read(_, region)) if region == view);
            skipped[id] &= same_region && (inst.op != Op::Map(Function::Take) || index > 0);
        }
    }
    for reader in 0..insts.len() {
        for index in 0..insts[reader].sources.len() {
            if let Source::Read(id, _) = insts[reader].sources[index]
                && skipped[id]
            {
                let as_base = insts[reader].op == Op::Write && index == 0;
                insts[reader].sources[index] = insts[id].sources[usize::from(!as_base)].clone();
            }
        }
    }
}
