//! The passes that attention takes, and whether a device can run them.
//!
//! Forward is one pass, or one in parts and a merge. Backward is a pass for the queries, which also summarises them, and
//! one for the keys and values.

use smallvec::smallvec;

use super::schedule::Problem;
use crate::dtype::DType;
use crate::graph::{Flash, FlashOperand, FlashPass, Id, Inst, Op, Operand, Size, Sizes, Source, View, sizes};
use crate::kernels::{Proposal, Rewriter, Variant};
use crate::layout::{MAX_ELEMENTS, numel};

/// The buffers that the queries' gradient and their summaries take in one kernel, with a mask.
const MASKED_BINDINGS: usize = 9;
/// The columns of a query's totals, and of its summary.
pub(super) const TOTALS: usize = 2;
pub(super) const SUMMARY: usize = 4;

/// Whether it has a variant for these widths, and one binding holds each result in all the parts that it must have.
pub(super) fn is_offered(flash: &Flash, &Proposal { operands, results, limits, forced }: &Proposal<'_>) -> bool {
    let shape = |role| match flash.operands().zip(operands).find(|(own, _)| *own == role) {
        Some((_, Operand::Read(_, layout) | Operand::Position(layout))) => sizes(&layout.shape),
        Some((_, Operand::Scalar(..))) | None => Sizes::new(),
    };
    let fits = |elements: Size, dtype: DType| {
        elements <= MAX_ELEMENTS && elements * dtype.size() <= Size::of_bytes(limits.binding_bytes)
    };
    let pass_of = |result: usize| match (flash.pass, result) {
        (FlashPass::Forward, _) => FlashPass::Forward,
        (_, 0) => FlashPass::QueryGradient,
        _ => FlashPass::KeyGradient,
    };
    let first = Problem::new(pass_of(0), shape, limits, forced);
    // Partial sums couldn't lie among other results.
    let is_whole = |pass| Problem::new(pass, shape, limits, forced).parts(*limits) == 1;
    let summaries = first.batch * first.own * if flash.joined { 3 * SUMMARY } else { SUMMARY };
    first.variant != Variant::AttentionPlain
        && (!flash.joined || is_whole(FlashPass::QueryGradient) && is_whole(FlashPass::KeyGradient))
        && (flash.pass == FlashPass::Forward || fits(summaries, DType::F32))
        && results.iter().all(|result| {
            let parts = Problem::new(pass_of(result.number), shape, limits, forced).least_parts(limits);
            fits(parts * numel(&result.shape), if parts > 1 { DType::F32 } else { result.dtype })
        })
}

pub(super) fn forward(flash: &Flash, mut call: Inst, results: Vec<Inst>, program: &mut Rewriter<'_>) -> Vec<Id> {
    let decoding = problem(flash, &call, program).own == 1;
    if decoding && !flash.causal && !flash.banded {
        fold_heads(flash, &mut call);
    }
    let flash = &Flash { decoding, ..*flash };
    call.op = Op::Flash(*flash);
    let problem = problem(flash, &call, program);
    let parts = problem.parts(*program.limits);
    if parts == 1 {
        return program.push_call(call, results);
    }
    let partial = |(number, width): (usize, usize)| {
        Inst::leaf(Op::Result(number), smallvec![parts, problem.batch * problem.own, width.into()], DType::F32)
    };
    let partials = [problem.widths[1], TOTALS].into_iter().enumerate().map(partial).collect();
    let partials = program.push_call(Inst { op: Op::Flash(Flash { parts, ..*flash }), ..call.clone() }, partials);
    let merge = Flash { pass: FlashPass::Merge, banded: false, masked: false, dropout: false, ..*flash };
    let sources = partials.into_iter().map(|id| program.whole(id)).collect();
    program.push_call(Inst { op: Op::Flash(merge), sources, ..call }, results)
}

/// Makes the lone queries of heads that share their keys the rows of one problem, which reads those keys once.
fn fold_heads(flash: &Flash, call: &mut Inst) {
    let is_by_key = |role| matches!(role, FlashOperand::Key | FlashOperand::Value);
    let is_shared =
        |source: &Source| source.view().is_some_and(|view| matches!(view.shape[..], [.., n, _, _] if n == 1));
    if !flash.operands().zip(&call.sources).all(|(role, source)| !is_by_key(role) || is_shared(source)) {
        return;
    }
    for (_, source) in flash.operands().zip(&mut call.sources).filter(|(role, _)| !is_by_key(*role)) {
        if let Source::Read(_, view) | Source::Position(view) = source {
            let heads = view.shape.len() - 3;
            view.shape.swap(heads, heads + 1);
            view.strides.swap(heads, heads + 1);
        }
    }
}

pub(super) fn backward(flash: &Flash, call: &Inst, results: Vec<Inst>, program: &mut Rewriter<'_>) -> Vec<Id> {
    let mut operands: Vec<_> = flash.operands().zip(call.sources.iter().cloned()).collect();
    let by_query = Flash { pass: FlashPass::QueryGradient, ..*flash };
    let query_pass = Pass::push(by_query, &operands, call, program);
    // What no wanted result needs is dropped later.
    let summarizing = if flash.masked && program.limits.bindings < MASKED_BINDINGS {
        Pass::push(Flash { masked: false, ..by_query }, &operands, call, program)
    } else {
        query_pass
    };
    let Some(rows) = view_of(FlashOperand::QueryRows, flash, call) else { return Vec::new() };
    let summary = Inst::leaf(
        Op::Result(1),
        smallvec![rows.numel() * if flash.joined { 3 } else { 1 }, SUMMARY.into()],
        DType::F32,
    );
    let summary = program.push(program.result(summarizing.id, summary));
    operands.push((FlashOperand::Summary, Source::Read(summary, with_columns(rows, SUMMARY))));
    if let (true, [whole]) = (flash.joined, &results[..]) {
        let started = query_pass.push_total(0, Inst { live: false, ..whole.clone() }, program);
        operands.push((FlashOperand::Joined, program.whole(started)));
        let key_pass = Pass::push(Flash { pass: FlashPass::KeyGradient, ..*flash }, &operands, call, program);
        return vec![key_pass.push_total(0, whole.clone(), program)];
    }

    // The results come in order, so the parts of the queries' gradient are summed and freed before the keys' are made.
    let mut key_pass = None;
    let mut add = |result: Inst| match result.op {
        Op::Result(number @ 1..) => {
            let by_key = Flash { pass: FlashPass::KeyGradient, ..*flash };
            let pass = *key_pass.get_or_insert_with(|| Pass::push(by_key, &operands, call, program));
            pass.push_total(number - 1, result, program)
        }
        _ => query_pass.push_total(0, result, program),
    };
    results.into_iter().map(&mut add).collect()
}

/// A backward pass that is in the program.
#[derive(Clone, Copy)]
struct Pass {
    id: Id,
    parts: Size,
}

impl Pass {
    /// Adds one that takes the `operands` that it needs.
    fn push(flash: Flash, operands: &[(FlashOperand, Source)], like: &Inst, program: &mut Rewriter<'_>) -> Pass {
        let source = |role| operands.iter().find(|(own, _)| *own == role).map(|(_, source)| source.clone());
        let call = Inst { sources: flash.operands().filter_map(source).collect(), ..like.clone() };
        let parts = if flash.joined { Size::ONE } else { problem(&flash, &call, program).parts(*program.limits) };
        Pass { id: program.push(Inst { op: Op::Flash(Flash { parts, ..flash }), ..call }), parts }
    }

    /// Adds one of its results, summed over its parts.
    fn push_total(self, number: usize, like: Inst, program: &mut Rewriter<'_>) -> Id {
        let result = program.result(self.id, Inst { op: Op::Result(number), ..like });
        if self.parts == 1 { program.push(result) } else { program.sum_parts(result, self.parts) }
    }
}

fn view_of<'a>(role: FlashOperand, flash: &Flash, call: &'a Inst) -> Option<&'a View> {
    call.sources[flash.operands().position(|own| own == role)?].view()
}

fn problem(flash: &Flash, call: &Inst, program: &Rewriter<'_>) -> Problem {
    let shape = |role| view_of(role, flash, call).map_or_else(Sizes::new, |view| view.shape.clone());
    Problem { decoding: flash.decoding, ..Problem::new(flash.pass, shape, program.limits, call.forced) }
}

/// The view of a result that has `columns` for each of the positions `rows`.
fn with_columns(rows: &View, columns: usize) -> View {
    let mut view = View { strides: rows.strides.iter().map(|&stride| stride * columns).collect(), ..rows.clone() };
    let last = view.shape.len() - 1;
    (view.shape[last], view.strides[last]) = (columns.into(), Size::ONE);
    view
}
