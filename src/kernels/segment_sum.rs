//! Sums over runs of sorted keys, which stand in for float atomics.

use smallvec::smallvec;

use super::shader::{Shader, wgsl_type};
use super::{Anchor, Heavy, Kernel, Rewriter};
use crate::graph::{Axis, Fold, Id, Inst, Op, Reduce, SegmentSum, Size};

/// With more rows than this, long segments are summed a block at a time.
const LEAST_BLOCKED: usize = 1024;

/// The rows of a block. There are then about as many blocks.
fn block(len: Size) -> Size {
    len.with(0, |len, _| len.isqrt()).next_power_of_two().max(4)
}

impl Heavy for SegmentSum {
    fn bindings(&self, result: usize, _: usize) -> usize {
        result + 1
    }

    fn split(&self, mut inst: Inst, program: &mut Rewriter<'_>) -> Id {
        if let Some(&[outer, len, inner]) = inst.sources[0].view().map(|view| &view.shape[..])
            && len >= LEAST_BLOCKED
        {
            let axis = Axis { outer, len, inner, chunk: block(len) };
            let blocks = program.push(Inst {
                op: Op::Reduce(Reduce { fold: Fold::Sum, axis }),
                shape: smallvec![outer, axis.parts(), inner],
                sources: smallvec![inst.sources[0].clone()],
                live: false,
                ..inst
            });
            inst.sources.push(program.whole(blocks));
        }
        program.push(inst)
    }

    fn needs_stored(&self, operand: usize) -> bool {
        operand > 0
    }

    fn build(&self, mut shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        let (count, operand) = (shader.group.len, &anchor.operands[0]);
        let (len, bins) = (operand.view.shape[1], anchor.shape[1]);
        shader.size("len", len).size("bins", bins).size_or_one("width", anchor.shape[2]);
        shader.size("block", block(len)).size("blocks", len.div_ceil(block(len)));
        shader.flag("blocked", anchor.operands.len() > 2).define("T", wgsl_type(operand.dtype())).scalar_hooks();
        shader.for_each("segment_sum", &[include_str!("../../shaders/segment_sum.wgsl")], count, len.div_ceil(bins) * 8)
    }
}
