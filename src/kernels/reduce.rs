//! Reductions and scans along one axis.

use super::hooks::Width;
use super::shader::{Launch, Shader, wgsl_type};
use super::{Anchor, Kernel, Variant};
use crate::backend::Limits;
use crate::graph::{Axis, Fold, Reduce, Scan};

const WORKGROUP: usize = 256;
/// The most elements that one invocation folds. Longer runs would lose accuracy in a sum.
const MAX_RUN: usize = 2048;
/// The elements that one invocation scans.
pub(crate) const SCAN_CHUNK: usize = 128;

/// How many invocations share each chunk.
fn lanes(axis: &Axis, limits: &Limits, forced: u32) -> usize {
    // Neighbouring invocations should read neighbouring elements: along the axis if it is the innermost, else across.
    let across = if axis.inner == 1 { 1 } else { axis.inner.next_power_of_two().min(32) };
    let tree = match axis.chunk {
        0..=16 => 2,
        17..=256 => 32,
        _ => WORKGROUP,
    };
    let tree = tree.min(WORKGROUP / across);
    let crowded = axis.inner >= 32 && axis.outer * axis.inner >= 1 << 17;
    match Variant::among(Variant::REDUCE, forced) {
        Some(Variant::ReduceTree) => tree,
        None if !limits.software && axis.chunk > 16 && !crowded => tree,
        _ => 1,
    }
}

/// The chunk to which `axis` should be cut: short enough for one loop, and numerous enough to fill the device.
pub(crate) fn chunk(axis: &Axis, limits: &Limits, forced: u32) -> usize {
    let lanes = lanes(axis, limits, forced);
    // A second dispatch pays only when the first would run long on a mostly idle device.
    let (busy, least_run) = if limits.software { (256, 256) } else { (1 << 16, 32) };
    let idle_parts = (busy / (axis.outer * axis.inner * lanes)).min(axis.len / (lanes * least_run));
    let parts = axis.len.div_ceil(lanes * MAX_RUN).max(if idle_parts >= 8 { idle_parts } else { 1 });
    if parts == 1 { axis.len } else { axis.len.div_ceil(parts).next_multiple_of(4) }
}

fn describe(shader: &mut Shader<'_>, anchor: &Anchor, fold: Fold, axis: &Axis) {
    let expr = &anchor.operands[0].expr;
    let ty = wgsl_type(expr.steps()[expr.result].1);
    let (combine, identity) = match fold {
        Fold::Sum => ("add", "zero"),
        Fold::Prod => ("mul", "one"),
        Fold::Max => ("maximum", "lowest"),
        Fold::Min => ("minimum", "highest"),
        Fold::ArgMax => ("outranks_max", "lowest"),
        Fold::ArgMin => ("outranks_min", "highest"),
    };
    shader.define("T", ty).define("combine", format!("{combine}_{ty}")).define("identity", format!("{identity}_{ty}"));
    shader
        .size("len", axis.len)
        .size("chunk", axis.chunk)
        .size_or_one("inner", axis.inner)
        .size_or_one("parts", axis.parts());
}

pub(super) fn build(mut shader: Shader<'_>, anchor: &Anchor, &Reduce { fold, axis }: &Reduce) -> Kernel {
    let (results, limits) = (shader.group.len, shader.context.limits);
    let lanes = lanes(&axis, limits, shader.group.forced);
    let vectors = axis.inner == 1 && axis.len % 4 == 0 && !fold.gives_index();
    // A software adapter spreads workgroups over its cores, so a few long folds need small ones.
    let workgroup = if lanes == 1 && limits.software { 16 } else { WORKGROUP };
    describe(&mut shader, anchor, fold, &axis);
    shader.size("results", results).constant("lanes", lanes).constant("workgroup", workgroup);
    shader.define("tree", lanes > 1).define("rows", axis.inner == 1).define("vectors", vectors);
    shader.define("indexed", fold.gives_index()).define("candidates", anchor.operands.len() > 1);
    shader.size("source_len", anchor.operands[0].view.numel() / (axis.outer * axis.inner));
    shader.load_hook(0, if vectors { Width::Four } else { Width::One }).load_hook(1, Width::One).store_hook(Width::One);
    let launch =
        Launch { name: "reduce", workgroups: results.div_ceil(workgroup / lanes), work: 8 * results * axis.chunk };
    shader.finish(&[include_str!("../../shaders/reduce.wgsl")], launch)
}

pub(super) fn build_scan(mut shader: Shader<'_>, anchor: &Anchor, &Scan { fold, axis }: &Scan) -> Kernel {
    describe(&mut shader, anchor, fold, &axis);
    shader.define("carries", anchor.operands.len() > 1).scalar_hooks();
    let chunks = axis.outer * axis.parts() * axis.inner;
    shader.for_each("scan", include_str!("../../shaders/scan.wgsl"), chunks, axis.chunk)
}
