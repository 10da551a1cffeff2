//! Folds over runs of sorted keys, which stand in for float atomics: one for each bin, or one for each run that there is.

use smallvec::smallvec;

use super::reduce::describe_fold;
use super::shader::Shader;
use super::{Anchor, Heavy, Kernel, Rewriter};
use crate::graph::{Axis, Fold, Id, Inst, Op, Reduce, RunTotals, SegmentSum, Size};

/// With more rows than this, long segments are summed a block at a time.
const LEAST_BLOCKED: usize = 1024;

/// The rows of a block. There are then about as many blocks.
fn block(len: Size) -> Size {
    len.with(0, |len, _| len.isqrt()).next_power_of_two().max(4)
}

/// Adds `inst`, with the fold of each block of its rows as a last operand if they are many.
fn with_blocks(mut inst: Inst, fold: Fold, program: &mut Rewriter<'_>) -> Id {
    if let Some(&[outer, len, inner]) = inst.sources[0].view().map(|view| &view.shape[..])
        && len >= LEAST_BLOCKED
    {
        let axis = Axis { outer, len, inner, chunk: block(len) };
        let blocks = program.push(Inst {
            op: Op::Reduce(Reduce { fold, axis }),
            shape: smallvec![outer, axis.parts(), inner],
            sources: smallvec![inst.sources[0].clone()],
            live: false,
            ..inst
        });
        inst.sources.push(program.whole(blocks));
    }
    program.push(inst)
}

/// Names what both templates take, and returns the number of rows.
fn describe(shader: &mut Shader<'_>, anchor: &Anchor, fold: Fold) -> Size {
    let len = anchor.operands[0].view.shape[1];
    describe_fold(shader, "", fold, anchor.operands[0].dtype());
    shader.size("len", len).size_or_one("width", anchor.shape[2]);
    shader.size("block", block(len)).size("blocks", len.div_ceil(block(len)));
    shader.flag("blocked", anchor.operands.len() > 2).scalar_hooks();
    len
}

impl Heavy for SegmentSum {
    fn bindings(&self, result: usize, _: usize) -> usize {
        result + 1
    }

    fn split(&self, inst: Inst, program: &mut Rewriter<'_>) -> Id {
        with_blocks(inst, Fold::Sum, program)
    }

    fn needs_stored(&self, operand: usize) -> bool {
        operand > 0
    }

    fn build(&self, mut shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        let (count, len, bins) = (shader.group.len, describe(&mut shader, anchor, Fold::Sum), anchor.shape[1]);
        shader.size("bins", bins);
        shader.for_each("segment_sum", &[include_str!("../../shaders/segment_sum.wgsl")], count, len.div_ceil(bins) * 8)
    }
}

impl Heavy for RunTotals {
    fn bindings(&self, result: usize, _: usize) -> usize {
        result + 1
    }

    fn split(&self, inst: Inst, program: &mut Rewriter<'_>) -> Id {
        with_blocks(inst, self.0, program)
    }

    fn needs_stored(&self, operand: usize) -> bool {
        operand > 0
    }

    fn picks_an_element(&self) -> bool {
        self.0.picks_an_element()
    }

    fn build(&self, mut shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        let count = shader.group.len;
        describe(&mut shader, anchor, self.0);
        shader.for_each("run_totals", &[include_str!("../../shaders/run_totals.wgsl")], count, 32.into())
    }
}
