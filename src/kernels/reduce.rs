//! Reductions along one axis. `sweep.rs` writes their hooks.

use smallvec::smallvec;

use super::access::Quad;
use super::hooks::Width;
use super::shader::{Extent, Shader, wgsl_type};
use super::sweep::Sweep;
use super::{Anchor, Feature, Heavy, Kernel, Output, Rewriter, Step, Variant};
use crate::backend::Limits;
use crate::dtype::DType;
use crate::graph::{Axis, Fold, Function, Id, Inst, Op, Primitive, Reduce, Size, Source, View};

const WORKGROUP: usize = 256;
/// The most elements that one invocation folds. Longer runs would lose accuracy in a sum.
const MAX_RUN: usize = 2048;
/// An invocation keeps its share of a row in registers between passes, if that takes at most so many rounds and words.
const MAX_ROUNDS: usize = 8;
const MAX_HELD: usize = 64;
/// From so many elements on, a reduction is bound by memory, and needs so many workgroups to keep a large GPU's busy.
const LARGE: usize = 1 << 20;
const ENOUGH_WORKGROUPS: usize = 256;
const MAX_INLINE_PARTS: usize = 16;
/// Any device has workgroup memory for a quad of totals of so many folds.
const MAX_COLUMN_FOLDS: usize = 4;

impl Heavy for Reduce {
    /// A second pass reads the results of the first as well.
    fn bindings(&self, result: usize, _: usize) -> usize {
        result + 1
    }

    fn split(&self, mut inst: Inst, program: &mut Rewriter<'_>) -> Id {
        let Reduce { fold, axis } = *self;
        let chunk = ask(chunk, &axis, program.limits, inst.forced);
        if chunk >= axis.len {
            return program.push(inst);
        }
        if fold == Fold::SumExp {
            return sum_exp_by_chunks(inst, Axis { chunk, ..axis }, program);
        }
        let (chunks, axis) = fold_chunks(&inst, fold, Axis { chunk, ..axis }, program);
        // As elementwise work, a short sum can share its dispatch. Each number of parts is another kernel.
        let is_short = || axis.len <= MAX_INLINE_PARTS && axis.len == axis.len.next_power_of_two();
        if fold == Fold::Sum && is_for_gpu(program.limits, inst.forced) && is_short() {
            let (shape, strides) =
                (smallvec![axis.len, axis.outer, axis.inner], smallvec![axis.inner, axis.len * axis.inner, Size::ONE]);
            let sources = smallvec![Source::Read(chunks, View { shape, strides, offset: None, aligned: true })];
            return program.push(Inst { op: Op::Map(Function::SumParts), sources, ..inst });
        }
        inst.sources.truncate(usize::from(fold.gives_index()));
        inst.sources.push(program.whole(chunks));
        program.add(Inst { op: Op::Reduce(Reduce { fold, axis }), ..inst })
    }

    fn needs_stored(&self, _: usize) -> bool {
        false
    }

    fn longest_run(&self) -> Option<Size> {
        Some(self.axis.chunk)
    }

    fn picks_an_element(&self) -> bool {
        self.fold.picks_an_element()
    }

    fn build(&self, shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        build(shader, anchor, self.axis)
    }

    fn takes_any_integers(&self) -> bool {
        !self.fold.gives_index()
    }
}

/// Adds the fold of each chunk of what `inst` reads, and returns it with the axis that runs over those chunks.
pub(super) fn fold_chunks(inst: &Inst, fold: Fold, axis: Axis, program: &mut Rewriter<'_>) -> (Id, Axis) {
    let shape = smallvec![axis.outer, axis.parts(), axis.inner];
    let dtype = if fold.gives_index() { DType::I32 } else { inst.dtype.wide() };
    let chunks =
        program.push(Inst { op: Op::Reduce(Reduce { fold, axis }), shape, dtype, live: false, ..inst.clone() });
    (chunks, Axis::of(&program.insts[chunks].shape, 1..2))
}

/// Each chunk's sum is relative to its own maximum, and is scaled to the overall one before they are added.
fn sum_exp_by_chunks(inst: Inst, axis: Axis, program: &mut Rewriter<'_>) -> Id {
    let [(peaks, across), (sums, _)] = [Fold::Max, Fold::SumExp].map(|fold| fold_chunks(&inst, fold, axis, program));
    let join = |fold, id, live, program: &mut Rewriter<'_>| {
        let (op, sources) = (Op::Reduce(Reduce { fold, axis: across }), smallvec![program.whole(id)]);
        program.add(Inst { op, sources, live, ..inst.clone() })
    };
    let apply = |primitive, sources: &[Source], program: &mut Rewriter<'_>| {
        let op = Op::Map(Function::Apply(primitive));
        program.push(Inst { op, sources: sources.into(), ..program.insts[sums].clone() })
    };
    let peak = join(Fold::Max, peaks, false, program);
    let spread =
        View { strides: smallvec![axis.inner, Size::ZERO, Size::ONE], ..View::dense(&program.insts[sums].shape) };
    let below = apply(Primitive::Sub, &[program.whole(peaks), Source::Read(peak, spread)], program);
    let scales = apply(Primitive::Exp, &[program.whole(below)], program);
    let scaled = apply(Primitive::Mul, &[program.whole(sums), program.whole(scales)], program);
    join(Fold::Sum, scaled, inst.live, program)
}

/// An axis whose sizes are known.
struct Extents {
    results: usize,
    len: usize,
    inner: usize,
    chunk: usize,
}

/// What `rule` says of an axis, whose sizes may vary.
fn ask(rule: fn(&Extents, &Limits, u32) -> usize, axis: &Axis, &limits: &Limits, forced: u32) -> Size {
    Size::by_rule(&[axis.outer, axis.len, axis.inner, axis.chunk], move |sizes| {
        let [outer, len, inner, chunk] = std::array::from_fn(|index| sizes[index].fixed());
        rule(&Extents { results: outer * inner, len, inner, chunk }, &limits, forced).into()
    })
}

pub(super) fn is_for_gpu(limits: &Limits, forced: u32) -> bool {
    !limits.software || Variant::among(Variant::REDUCE, forced).is_some_and(|variant| variant != Variant::ReduceSerial)
}

/// How many invocations share each chunk. The usual batch sizes all get the same answer, and so the same kernel.
fn lanes(&Extents { results, inner, chunk, .. }: &Extents, limits: &Limits, forced: u32) -> usize {
    // Neighbouring invocations should read neighbouring elements: along the axis if it is the innermost, else across.
    let team = match chunk.div_ceil(4) {
        _ if results == 1 => WORKGROUP,
        _ if inner > 1 => WORKGROUP / inner.next_power_of_two().min(if results <= 2048 { 8 } else { 32 }),
        quads @ ..=128 => quads.next_power_of_two().clamp(2, 32),
        quads => (quads.next_power_of_two() / 4).min(WORKGROUP),
    };
    let crowded = inner >= 32 && results >= 1 << 17;
    let short = chunk <= 16 && results > 2048;
    match Variant::among(Variant::REDUCE, forced) {
        Some(Variant::ReduceSerial) => 1,
        None if limits.software || short || crowded => 1,
        _ => team,
    }
}

/// Whether an invocation may take four neighbouring results, so that it loads quads. On a GPU, that must leave invocations
/// enough, unless each result has a team.
fn has_column_quads(axis: &Extents, limits: &Limits, forced: u32) -> bool {
    let is_busy = !is_for_gpu(limits, forced) || lanes(axis, limits, forced) > 1 || axis.results >= 1 << 18;
    axis.inner >= 32 && axis.inner.is_multiple_of(4) && is_busy
}

/// The chunk to which `axis` should be cut: short enough for one loop, and numerous enough to fill the device.
fn chunk(axis: &Extents, limits: &Limits, forced: u32) -> usize {
    let lanes = lanes(axis, limits, forced);
    // A second dispatch pays only when the first would run long on a mostly idle device.
    let (busy, least_run) = if is_for_gpu(limits, forced) { (1 << 16, 32) } else { (256, 256) };
    let idle_parts = (busy / axis.results.saturating_mul(lanes)).min(axis.len / (lanes * least_run));
    let mut parts = axis.len.div_ceil(lanes * MAX_RUN).max(if idle_parts >= 8 { idle_parts } else { 1 });
    if is_for_gpu(limits, forced) && (parts > 1 || axis.results.saturating_mul(axis.len) >= LARGE) {
        let teams = if has_column_quads(axis, limits, forced) { axis.results / 4 } else { axis.results };
        let filling = ENOUGH_WORKGROUPS.div_ceil(teams.div_ceil(WORKGROUP / lanes));
        parts = parts.max(filling.next_power_of_two().min(axis.len / (4 * lanes)));
    }
    if parts == 1 { axis.len } else { axis.len.div_ceil(parts).next_multiple_of(4) }
}

/// Whether a reduction has invocations enough to take on elementwise work over all of its elements.
pub(crate) fn can_sweep(axis: &Axis, limits: &Limits, forced: u32) -> bool {
    let rule = |axis: &Extents, limits: &Limits, forced| {
        // On a software adapter, a dispatch costs as much as one invocation's pass over a few thousand elements.
        let (short, busy) = if is_for_gpu(limits, forced) { (256, 1 << 15) } else { (2048, 32) };
        let lanes = lanes(axis, limits, forced);
        usize::from(axis.chunk >= axis.len && (axis.len <= short * lanes || axis.results.saturating_mul(lanes) >= busy))
    };
    ask(rule, axis, limits, forced) == 1
}

/// Names a fold's functions, with `suffix`, for elements of `dtype`.
pub(super) fn describe_fold(shader: &mut Shader<'_>, suffix: &str, fold: Fold, dtype: DType) {
    let ty = dtype.wide();
    let (combine, identity) = match fold {
        Fold::Sum | Fold::SumExp => ("add", "zero"),
        Fold::Prod => ("mul", "one"),
        Fold::LogSumExp => ("logaddexp", "lowest"),
        Fold::Max => ("maximum", "lowest"),
        Fold::Min => ("minimum", "highest"),
        Fold::ArgMax => ("outranks_max", "lowest"),
        Fold::ArgMin => ("outranks_min", "highest"),
    };
    shader.define(format!("T{suffix}"), wgsl_type(dtype));
    shader.define(format!("combine{suffix}"), format!("{combine}_{ty}"));
    shader.define(format!("identity{suffix}"), format!("{identity}_{ty}"));
}

pub(super) fn describe_axis(shader: &mut Shader<'_>, axis: &Axis) {
    shader.size("len", axis.len).size("chunk", axis.chunk);
    shader.size_or_one("inner", axis.inner).size_or_one("parts", axis.parts());
}

fn build(mut shader: Shader<'_>, anchor: &Anchor, axis: Axis) -> Kernel {
    let (group, limits, expr) = (shader.group, shader.limits, &anchor.operands[0].expr);
    let (lanes, rows) = (ask(lanes, &axis, limits, group.forced).fixed(), axis.inner == 1);
    let tree = Variant::among(Variant::REDUCE, group.forced) == Some(Variant::ReduceTree);
    let sweep = Sweep::new(group, expr);
    let passes = sweep.folds().len();
    let takes_quads = || {
        let is_one_word = |term: usize| expr.steps()[term].1 != DType::I64;
        let stores_quads = |output: &Output| is_one_word(output.term) && output.access.quad() == Quad::Adjacent;
        group.folds.iter().all(|&(fold, term)| !fold.gives_index() && is_one_word(term))
            && group.outputs.iter().all(|output| !output.swept || stores_quads(output))
    };
    // One short row is too little work to deserve a second kernel for the lengths that four divides.
    let vectors = rows && axis.len % 4 == 0 && (axis.outer > 1 || axis.len >= 1 << 13) && takes_quads();
    let columns = !rows
        && group.folds.len() <= MAX_COLUMN_FOLDS
        && group.folds.iter().all(|(fold, _)| *fold != Fold::SumExp)
        && expr.steps().iter().all(|(step, _)| !matches!(step, Step::Row(_)))
        && ask(|axis, limits, forced| has_column_quads(axis, limits, forced).into(), &axis, limits, group.forced) == 1
        && takes_quads();
    let width = if vectors { 4 } else { 1 };
    let workgroup = match lanes {
        // A software adapter spreads workgroups over its cores, so a few long folds need small ones.
        1 if limits.software => 16,
        1 if !rows => WORKGROUP / 2,
        _ if rows => shader.candidate(WORKGROUP, [128].into_iter().filter(|&size| size >= lanes)),
        _ => WORKGROUP,
    };

    describe_axis(&mut shader, &axis);
    shader.size("results", group.len).constant("lanes", lanes).constant("workgroup", workgroup);
    let spread = if columns { 4 } else { 1 };
    shader.flag("team", lanes > 1).flag("columns", columns).constant("spread", spread);
    if lanes > 1 && limits.subgroups && !tree {
        shader.rely_on(Feature::Subgroups).flag("subgroups", true);
    }
    shader.flag("rows", rows).flag("vectors", vectors).constant("width", width).constant("folds", group.folds.len());
    for (index, &(fold, term)) in group.folds.iter().enumerate() {
        describe_fold(&mut shader, &format!("_{index}"), fold, expr.steps()[term].1);
        shader.flag(format!("indexed_{index}"), fold.gives_index());
        shader.flag(format!("shifted_{index}"), fold == Fold::SumExp);
    }
    shader.constant("passes", passes);
    for (pass, folds) in sweep.folds().enumerate() {
        shader.define(format!("folds_{pass}"), folds.iter().map(usize::to_string).collect::<Vec<_>>().join(" "));
        shader.flag(format!("merges_{pass}"), lanes > 1 && !folds.is_empty());
        shader.flag(format!("last_{pass}"), pass + 1 == passes);
    }

    if anchor.operands.len() > 1 {
        shader.flag("candidates", true).size("source_len", anchor.operands[0].view.numel() / (axis.outer * axis.inner));
        shader.load_hook(0, Width::One).load_hook(1, Width::One);
    } else {
        let mut held = if lanes > 1 { sweep.carried() } else { Vec::new() };
        let rounds = axis.chunk.div_ceil(width * lanes).next_power_of_two();
        if !held.is_empty() && (rounds > MAX_ROUNDS || rounds * width * held.len() > MAX_HELD) {
            held.clear();
        }
        let rounds = if held.is_empty() { 0 } else { rounds.fixed() };
        shader.stays_in_bounds().flag("unrolled", !held.is_empty()).constant("rounds", rounds);
        sweep.write(&mut shader, if vectors || columns { Width::Four } else { Width::One }, &held, rounds);
    }
    shader.store_hook(Width::One);
    let work = (8 + expr.size()) * passes * group.len * axis.chunk;
    let name = if passes > 1 { "reduce_rows" } else { "reduce" };
    let launch = Extent { name, workgroups: group.len.div_ceil(spread * workgroup / lanes), work };
    shader.finish(&[include_str!("../../shaders/reduce.wgsl")], launch)
}
