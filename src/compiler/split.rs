//! Lets each heavy op split itself into instructions that are one dispatch each.

use crate::backend::Limits;
use crate::graph::{Id, Inst, Program, Source};
use crate::kernels::{Rewriter, heavy};

pub(super) struct Split {
    pub program: Program,
    /// The new id of each old instruction but a call.
    pub renumbered: Vec<Id>,
    /// The old instruction that each new one serves.
    pub owners: Vec<Id>,
}

pub(super) fn split(program: Program, limits: &Limits) -> Split {
    let (count, results) = (program.insts.len(), program.results());
    let mut rewriter = Rewriter { insts: Vec::with_capacity(count), limits };
    let (mut renumbered, mut owners) = (vec![0; count], Vec::with_capacity(count));
    for (old, inst) in program.insts.iter().enumerate().filter(|(_, inst)| inst.result_of().is_none()) {
        let mut new = inst.clone();
        for source in &mut new.sources {
            if let Source::Read(id, _) = source {
                *id = renumbered[*id];
            }
        }
        match (heavy(&inst.op), results.get(&old)) {
            (Some(op), Some(results)) => {
                let wanted: Vec<Inst> = results.iter().map(|&result| program.insts[result].clone()).collect();
                for (&result, id) in results.iter().zip(op.split_call(new, wanted, &mut rewriter)) {
                    renumbered[result] = id;
                }
            }
            _ => renumbered[old] = rewriter.add(new),
        }
        owners.resize(rewriter.insts.len(), old);
    }
    Split { program: Program { insts: rewriter.insts }, renumbered, owners }
}
