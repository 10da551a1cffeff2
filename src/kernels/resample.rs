//! Interpolation and average pooling, and their gradients.

use super::Kernel;
use super::shader::Shader;
use crate::graph::{Filter, Resample};

/// The most terms along one axis that an invocation sums.
const MAX_TERMS: usize = 2048;

/// The number of partial sums into which `op` must be split.
pub(crate) fn parts(op: &Resample) -> usize {
    match &op.axes[..] {
        [axis] => op.terms(axis).div_ceil(MAX_TERMS),
        _ => 1,
    }
}

pub(super) fn build(mut shader: Shader<'_>, op: &Resample) -> Kernel {
    let count = shader.group.len;
    let (filter, option) = match op.filter {
        Filter::Nearest { exact } => ("nearest", exact.then_some("centred")),
        Filter::Linear { align_corners } => ("linear", (!align_corners).then_some("centred")),
        Filter::Cubic { align_corners } => ("cubic", (!align_corners).then_some("centred")),
        Filter::Antialiased { cubic } => ("antialiased", cubic.then_some("smooth")),
        Filter::Area => ("area", None),
        Filter::Box { count_padding } => ("box", count_padding.then_some("count_padding")),
    };
    for flag in [Some(filter), option].into_iter().flatten() {
        shader.define(flag, true);
    }
    let fixed = matches!(op.filter, Filter::Nearest { .. } | Filter::Linear { .. } | Filter::Cubic { .. });
    shader.define("fixed_taps", fixed).define("transposed", op.transposed).define("split", op.parts > 1);
    shader.constant("axes", op.axes.len()).size_or_one("inner", op.inner);
    shader.size("results", count / op.parts).constant("part_terms", MAX_TERMS);
    if fixed {
        shader.constant("taps", op.taps(&op.axes[0]));
    }

    let mut pitch = op.inner;
    for (index, axis) in op.axes.iter().enumerate().rev() {
        shader.size(format!("input_{index}"), axis.input).size(format!("output_{index}"), axis.output);
        shader.size_or_one(format!("pitch_{index}"), pitch).float(format!("scale_{index}"), axis.scale() as f32);
        shader.size(format!("kernel_{index}"), axis.kernel).size(format!("padding_{index}"), axis.padding);
        // The outputs that read input `i` lie within `margin` of `i / scale`.
        let inverse = if axis.scale() > 0.0 { axis.scale().recip() } else { 0.0 };
        shader.float(format!("inverse_{index}"), inverse as f32);
        shader.size(format!("margin_{index}"), (op.readers(axis) + inverse.ceil() as usize + 1).min(axis.output));
        pitch *= if op.transposed { axis.output } else { axis.input };
    }
    shader.size("plane", pitch).scalar_hooks();
    let terms: usize = op.axes.iter().map(|axis| op.terms(axis).min(MAX_TERMS)).product();
    shader.for_each("resample", include_str!("../../shaders/resample.wgsl"), count, 16 * terms)
}
