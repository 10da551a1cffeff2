//! A stable merge sort, and the search in what it has sorted.

use super::shader::Shader;
use super::{Anchor, Heavy, Kernel, Rewriter};
use crate::graph::{Bounds, Id, Inst, Op, Sort};

/// A row this short is sorted in one pass. A longer one starts from short runs, and merges a few at a time.
const ONE_PASS: usize = 256;
const FIRST_RUN: usize = 32;
const WAYS: usize = 4;

impl Heavy for Sort {
    /// A pass reads the positions that the one before it gave.
    fn bindings(&self, result: usize, _: usize) -> usize {
        2 * result
    }

    fn split(&self, inst: Inst, program: &mut Rewriter<'_>) -> Id {
        let len = inst.shape[1];
        let pass = |run, ways| Inst { op: Op::Sort(Sort::Merge { run, ways }), live: false, ..inst.clone() };
        let mut order = program.push(pass(1, if len <= ONE_PASS { len } else { FIRST_RUN.into() }));
        let mut run = FIRST_RUN;
        while len > ONE_PASS && len > run {
            let mut merge = pass(run, WAYS.into());
            merge.sources.push(program.whole(order));
            order = program.push(merge);
            run *= WAYS;
        }
        program.insts[order].live = inst.live;
        order
    }

    fn build(&self, mut shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        let (count, len) = (shader.group.len, anchor.shape[1]);
        let (run, ways) = if let Sort::Merge { run, ways } = *self { (run, ways) } else { (1, len) };
        shader.size("len", len).size_or_one("run", run).size("ways", ways);
        shader.flag("ordered", anchor.operands.len() > 1).scalar_hooks();
        let cost = ways * 16 * (run.ilog2() as usize + 1);
        shader.for_each("merge", &[include_str!("../../shaders/merge.wgsl")], count, cost)
    }
}

impl Heavy for Bounds {
    fn build(&self, mut shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        let (count, len) = (shader.group.len, anchor.operands[0].view.shape[1]);
        shader.size("len", len).size("edges", anchor.shape[1]).scalar_hooks();
        shader.for_each("bounds", &[include_str!("../../shaders/bounds.wgsl")], count, (len.ilog2() + 1) * 16)
    }
}
