//! Sorting, and the sums over sorted keys that stand in for float atomics.

use super::shader::{Shader, wgsl_type};
use super::{Anchor, Kernel};

pub(super) fn build_merge(mut shader: Shader<'_>, anchor: &Anchor, run: usize, ways: usize) -> Kernel {
    let count = shader.group.len;
    shader.size("len", anchor.shape[1]).size_or_one("run", run).size("ways", ways);
    shader.define("ordered", anchor.operands.len() > 1).scalar_hooks();
    shader.for_each("merge", include_str!("../../shaders/merge.wgsl"), count, 16 * ways * (run.ilog2() as usize + 1))
}

pub(super) fn build_bounds(mut shader: Shader<'_>, anchor: &Anchor) -> Kernel {
    let (count, len) = (shader.group.len, anchor.operands[0].view.shape[1]);
    shader.size("len", len).size("edges", anchor.shape[1]).scalar_hooks();
    shader.for_each("bounds", include_str!("../../shaders/bounds.wgsl"), count, 16 * (len.ilog2() as usize + 1))
}

pub(super) fn build_segment_sum(mut shader: Shader<'_>, anchor: &Anchor, block: usize) -> Kernel {
    let (count, operand) = (shader.group.len, &anchor.operands[0]);
    let (len, bins) = (operand.view.shape[1], anchor.shape[1]);
    shader.size("len", len).size("bins", bins).size_or_one("width", anchor.shape[2]);
    shader.size("block", block).size("blocks", len.div_ceil(block)).define("blocked", anchor.operands.len() > 2);
    shader.define("T", wgsl_type(operand.expr.steps()[operand.expr.result].1)).scalar_hooks();
    shader.for_each("segment_sum", include_str!("../../shaders/segment_sum.wgsl"), count, 8 * len.div_ceil(bins))
}
