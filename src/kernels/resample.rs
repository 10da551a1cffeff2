//! Interpolation and average pooling, and their gradients.

use super::hooks::Width;
use super::shader::Shader;
use super::{Anchor, Argument, Heavy, Kernel, Rewriter, Variant};
use crate::graph::{Filter, Id, Inst, Op, Resample, ResampleAxis, Size};

/// The most terms along one axis that an invocation sums.
const MAX_TERMS: usize = 2048;
/// Below this many elements, the tiled kernel takes longer to compile than it will ever save.
const WORTH_TILES: usize = 1 << 13;
/// The most terms of one element in the tiled kernel, whose invocations take up to `4 * MAX_BAND` elements.
const MAX_TILED_TERMS: usize = 512;
const MAX_BAND: usize = 32;
/// Along a longer axis, an `f32` estimate of a position may be off by more than one.
const MAX_TILED_AXIS: usize = 1 << 20;
/// The most elements of a row whose weights an invocation keeps in registers.
const MAX_WINDOW: usize = 20;

const FILTERS: &str = include_str!("../../shaders/resample/filters.wgsl");

impl Heavy for Resample {
    fn split(&self, inst: Inst, program: &mut Rewriter<'_>) -> Id {
        match &self.axes[..] {
            [axis] if self.terms(axis) > MAX_TERMS => {
                let parts = self.terms(axis).div_ceil(MAX_TERMS);
                program.sum_parts(Inst { op: Op::Resample(Resample { parts, ..self.clone() }), ..inst }, parts)
            }
            _ => program.push(inst),
        }
    }

    fn needs_stored(&self, _: usize) -> bool {
        self.axes.iter().any(|axis| (axis.output > axis.input) != self.transposed)
    }

    fn build(&self, shader: Shader<'_>, _: &Anchor) -> Kernel {
        build(shader, self)
    }

    fn takes_any_integers(&self) -> bool {
        true
    }
}

/// One over the distance between outputs, or zero if they have none.
fn inverse(scale: i64) -> f64 {
    if scale > 0 { ResampleAxis::distance(scale).recip() } else { 0.0 }
}

fn build(mut shader: Shader<'_>, op: &Resample) -> Kernel {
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
        shader.flag(flag, true);
    }
    let fixed = matches!(op.filter, Filter::Nearest { .. } | Filter::Linear { .. } | Filter::Cubic { .. });
    shader.flag("fixed_taps", fixed).flag("transposed", op.transposed);
    shader.constant("axes", op.axes.len()).size_or_one("inner", op.inner);
    shader.size("results", count / op.parts).constant("part_terms", MAX_TERMS);
    if fixed {
        shader.constant("taps", op.taps(&op.axes[0]).fixed());
    }

    let mut pitch = op.inner;
    for (index, axis) in op.axes.iter().enumerate().rev() {
        shader.size(format!("input_{index}"), axis.input).size(format!("output_{index}"), axis.output);
        shader.size_or_one(format!("pitch_{index}"), pitch).float(format!("scale_{index}"), axis.scale);
        shader.size(format!("kernel_{index}"), axis.kernel).size(format!("padding_{index}"), axis.padding);
        // The outputs that read input `i` lie within `margin` of `i / scale`, or of the last output if that is further on.
        shader
            .float(format!("inverse_{index}"), axis.scale.with(0, |scale, _| (inverse(scale) as f32).to_bits().into()));
        let apart = axis.scale.with(0, |scale, _| inverse(scale).ceil() as i64);
        shader.size(format!("margin_{index}"), (op.readers(axis) + apart + 1).min(axis.output));
        pitch = pitch * if op.transposed { axis.output } else { axis.input };
    }
    shader.size("plane", pitch);

    let terms = op.axes.iter().map(|axis| op.terms(axis).min(MAX_TERMS)).product::<Size>();
    let invertible = |axis: &ResampleAxis| axis.scale > 0 && axis.input.max(axis.output) <= MAX_TILED_AXIS;
    let wanted = Variant::among(Variant::RESAMPLE, shader.group.forced)
        .map_or_else(|| fixed && count * terms >= WORTH_TILES, |variant| variant == Variant::ResampleTiled);
    if wanted && fixed && op.inner == 1 && terms <= MAX_TILED_TERMS && op.axes.iter().all(invertible) {
        return build_tiled(shader, op, terms);
    }
    shader.flag("split", op.parts > 1).scalar_hooks();
    shader.for_each("resample", &[FILTERS, include_str!("../../shaders/resample/plain.wgsl")], count, terms * 16)
}

fn build_tiled(mut shader: Shader<'_>, op: &Resample, terms: Size) -> Kernel {
    let (count, rank) = (shader.group.len, op.axes.len());
    // The lengths of an axis in the operand and in the result.
    let lengths =
        |axis: &ResampleAxis| if op.transposed { (axis.output, axis.input) } else { (axis.input, axis.output) };
    let (last, (line, width)) = (&op.axes[rank - 1], lengths(&op.axes[rank - 1]));
    let height = if rank == 1 { count / width } else { lengths(&op.axes[rank - 2]).1 };
    for (name, index) in ["x", "y", "z"].into_iter().zip((0..rank).rev()) {
        shader.define(name, index);
    }
    shader.flag("signals", rank == 1).flag("volume", rank == 3).size("depth", lengths(&op.axes[0]).1);
    shader.size("line", line).size("width", width).size("height", height);

    // A window pays if it is shorter than the taps of four outputs together, or if it can be loaded by fours.
    let (needed, taps) = (window(op, last).min(2 * MAX_WINDOW).fixed(), op.taps(last).fixed());
    let quads = (needed + 3).div_ceil(4);
    let loads_quads =
        line % 4 == 0 && 2 * quads < needed && 4 * quads <= MAX_WINDOW && (op.transposed || quads < 2 * taps);
    let windowed = loads_quads || (needed <= MAX_WINDOW && (op.transposed || needed < 4 * taps));
    shader.flag("windowed", windowed).flag("loads_quads", loads_quads).constant("window_quads", quads);
    // Similar scales share a length, and so a pipeline.
    shader.constant("window", if loads_quads { 4 * quads } else { needed.next_multiple_of(2) });
    shader.constant("alignment", if loads_quads { 4 } else { 1 });
    // Beside a window the taps are seldom taken one by one, and their loop is better left rolled up.
    let turns = if windowed { shader.argument(Argument::Number(taps.into()), "u32") } else { taps.to_string() };
    shader.define("tap_turns", turns).load_hook(0, if loads_quads { Width::Four } else { Width::One });
    let stores_quads = width % 4 == 0 && shader.can_store_four();
    shader.flag("stores_quads", stores_quads).store_hook(if stores_quads { Width::Four } else { Width::One });

    // Taller bands share more, as long as there are invocations enough to fill the device.
    let strips = count / width / height * width.div_ceil(4);
    let invocations = |band: usize| strips * height.div_ceil(band);
    let (tallest, busy) = if shader.limits.software { (MAX_BAND, 1 << 9) } else { (8, 1 << 17) };
    let bands = [MAX_BAND, 16, 8, 4, 2];
    let chosen = bands.into_iter().find(|&band| band <= tallest && invocations(band) >= busy).unwrap_or(2);
    let band = shader.candidate(chosen, bands.into_iter().filter(|&band| height * 2 > band));
    shader.size("band", band).size("bands", height.div_ceil(band)).size("quads", width.div_ceil(4));
    let templates = [FILTERS, include_str!("../../shaders/resample/tiled.wgsl")];
    shader.for_each("resample_tiled", &templates, invocations(band), terms * 16 * band)
}

/// The most neighbouring elements of the operand that four neighbours in the result need along `axis`.
fn window(op: &Resample, axis: &ResampleAxis) -> Size {
    let transposed = op.transposed;
    Size::by_rule(&[op.taps(axis), axis.input, axis.scale], move |sizes| {
        let (taps, scale) = (sizes[0].fixed() as f64, ResampleAxis::distance(sizes[2].sample()));
        let rounding = sizes[1].fixed() as f64 / f64::from(1 << 21);
        let window =
            if transposed { (3.0 + taps + rounding) / scale + 1.0 } else { 3.0 * scale + rounding + (1.0 + taps) };
        Size::signed(window as i64)
    })
}
