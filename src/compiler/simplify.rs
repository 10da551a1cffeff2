//! Rewrites that remove work. What they leave unread is dropped by `fuse`.

use crate::graph::{Function, Id, Inst, Op, Primitive, Program, Put, Source, View};
use crate::kernels::Access;

pub(super) fn simplify(mut program: Program) -> Program {
    for id in 0..program.insts.len() {
        if let Some(put) = as_put(&program.insts, &program.insts[id]) {
            (program.insts[id].op, program.insts[id].sources) = (put.op, put.sources);
        }
    }
    skip_overwritten_writes(&mut program);
    program
}

/// The put that does the work of `inst`, if that passes over a whole tensor only to change what another put names.
fn as_put(insts: &[Inst], inst: &Inst) -> Option<Inst> {
    let put_in = |source: &Source| {
        let is_put =
            |id: &Id| matches!(insts[*id].op, Op::Put(_)) && !insts[*id].live && insts[*id].dtype == inst.dtype;
        read_id(source).filter(is_put).and_then(|_| whole(insts, source)).map(|id| insts[id].clone())
    };
    match (&inst.op, &inst.sources[..]) {
        // Adding sparse sums to a tensor.
        (Op::Map(Function::Apply(Primitive::Add)), [a, b]) => {
            [(a, b), (b, a)].into_iter().find_map(|(target, sums)| {
                let mut put =
                    put_in(sums).filter(|put| put.op == Op::Put(Put { adds: true }) && put.sources.len() == 3)?;
                let fits =
                    is_zeros(&insts[read_id(&put.sources[0])?]) && insts[whole(insts, target)?].dtype == inst.dtype;
                put.sources[0] = target.clone();
                fits.then_some(put)
            })
        }
        // Keeping the old value if a check has failed.
        (Op::Map(Function::Apply(Primitive::Choose)), [old, new, condition]) => {
            let mut put = put_in(new).filter(|put| starts_from(insts, put, old))?;
            put.sources.push(condition.clone());
            Some(put)
        }
        // Writing the result back to the view that it came from.
        (Op::Write, [region, new]) => {
            let mut put = put_in(new).filter(|put| starts_from(insts, put, region))?;
            put.sources[0] = region.clone();
            Some(put)
        }
        _ => None,
    }
}

fn read_id(source: &Source) -> Option<Id> {
    if let Source::Read(id, _) = source { Some(*id) } else { None }
}

/// The value that `source` reads, if it reads all of it in order.
fn whole(insts: &[Inst], source: &Source) -> Option<Id> {
    let is_whole = |id: &Id, view: &View| Access::of(view).is_identity() && view.numel() == insts[*id].len();
    read_id(source).filter(|id| source.view().is_some_and(|view| is_whole(id, view)))
}

/// Whether the target of `put` is what `source` reads, or a copy of that.
fn starts_from(insts: &[Inst], put: &Inst, source: &Source) -> bool {
    let Some(target) = whole(insts, &put.sources[0]) else { return false };
    let is_copy = insts[target].op == Op::Map(Function::Cast) && insts[target].sources[0] == *source;
    read_id(source).is_some_and(|id| insts[id].dtype == put.dtype) && (is_copy || whole(insts, source) == Some(target))
}

/// A scalar is not part of a program, so zeros that it can tell are positions that never advance.
fn is_zeros(inst: &Inst) -> bool {
    matches!(&inst.sources[..], [Source::Position(view)] if inst.op == Op::Map(Function::Cast)
        && view.offset.is_none()
        && view.strides.iter().all(|stride| *stride == 0))
}

/// A write whose region is only read back and written again never has to happen: its readers take its source, and the
/// next write takes its base. This is what makes a chain of in-place ops on a view one kernel.
fn skip_overwritten_writes(program: &mut Program) {
    let insts = &mut program.insts;
    let mut skipped: Vec<bool> = insts.iter().map(|inst| inst.op == Op::Write && !inst.live).collect();
    for inst in insts.iter() {
        for (index, id, view) in inst.reads() {
            let same_region = matches!(insts[id].sources.first(), Some(Source::Read(_, region)) if region == view);
            let takes_it_all = index == 0 && matches!(inst.op, Op::Map(Function::Take) | Op::Put(_));
            skipped[id] &= same_region && !takes_it_all;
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
