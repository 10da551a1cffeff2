//! Flash attention. `shaders/attention/job.wgsl` explains own and other rows, halves, products and sums.
//!
//! Only the widths are part of a source. Every other size is read at run time even in a specialised plan, so that
//! sequences and batches of any length share their kernels.

mod cooperative;
mod schedule;
mod split;

use self::cooperative::Cooperative;
use self::schedule::Problem;
use super::binding::Touch;
use super::hooks::Width;
use super::shader::{Extent, Shader};
use super::{Anchor, Argument, Heavy, Kernel, Offset, Prologue, Proposal, Rewriter, matrices};
use crate::graph::{Flash, FlashOperand, FlashPass, Id, Inst, Size, Sizes};

/// The queries of a workgroup that only summarises them.
const SUMMARY_TILE: usize = 64;
/// Batches with fewer dimensions are padded to this many, and so share their kernels.
const LEAST_RANK: usize = 3;

const SOFTMAX: &str = include_str!("../../../shaders/attention/softmax.wgsl");

impl Heavy for Flash {
    fn is_offered(&self, proposal: &Proposal<'_>) -> bool {
        split::is_offered(self, proposal)
    }

    /// A pass stores up to three results, none much larger than another or than an operand.
    fn bindings(&self, result: usize, largest: usize) -> usize {
        3 * result.max(largest)
    }

    fn split_call(&self, call: Inst, results: Vec<Inst>, program: &mut Rewriter<'_>) -> Vec<Id> {
        match self.pass {
            FlashPass::Forward => split::forward(self, call, results, program),
            _ => split::backward(self, &call, results, program),
        }
    }

    fn overwrites(&self, _: usize) -> Option<usize> {
        self.operands().position(|role| role == FlashOperand::Joined)
    }

    fn build(&self, mut shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        let operands: Vec<_> = self.operands().zip(&anchor.operands).collect();
        let shape = |wanted| {
            let operand = operands.iter().find(|(role, _)| *role == wanted);
            operand.map_or_else(Sizes::new, |(_, operand)| operand.view.shape.clone())
        };
        if self.pass == FlashPass::Merge {
            return merge(shader, self, &operands, &shape(FlashOperand::Result));
        }
        let rows = shape(Problem::own_rows(self.pass));
        let batch = &rows[..rows.len() - 2];
        shader.constant("rank", batch.len().max(LEAST_RANK));
        for (index, size) in innermost_first(batch, Size::ONE).enumerate() {
            shader.word(format!("size_{index}"), size);
        }
        let problem =
            Problem { decoding: self.decoding, ..Problem::new(self.pass, shape, shader.limits, shader.group.forced) };
        stream(shader, self, &problem, &operands)
    }
}

/// What the templates call the results of a pass. `k` is as wide as a key, and `v` as a value.
fn result_names(pass: FlashPass) -> [&'static str; 2] {
    match pass {
        FlashPass::QueryGradient => ["k", "summary"],
        FlashPass::KeyGradient => ["k", "v"],
        _ => ["v", "totals"],
    }
}

fn stream(mut shader: Shader<'_>, flash: &Flash, problem: &Problem, operands: &[(FlashOperand, &Prologue)]) -> Kernel {
    let (forward, by_key) = (flash.pass == FlashPass::Forward, flash.pass == FlashPass::KeyGradient);
    shader.flag("forward", forward).flag("by_key", by_key);
    shader
        .flag("causal", flash.causal)
        .flag("banded", flash.banded)
        .flag("masked", flash.masked)
        .flag("dropout", flash.dropout);
    shader.flag("joined", flash.joined && by_key);
    let sums: Vec<_> = shader.results(flash).map(|(name, _)| name).filter(|name| ["k", "v"].contains(name)).collect();
    // Only a sum of `k` halves needs the gradients of the weights.
    let products = if sums.contains(&"k") { &["k", "v"][..] } else { &["k"] };
    let cooperative = Cooperative::of(&shader, problem, operands, [products.len(), sums.len()]);
    let cooperative = cooperative.map(Cooperative::choices).map(|(chosen, other)| shader.candidate(chosen, other));
    match cooperative {
        Some(cooperative) => cooperative.describe(&mut shader, &sums),
        None => _ = shader.define("F", "f32"),
    }
    shader.name_operands(operands, by_key);
    shader.name_results(flash, problem.widths.map(|width| width % 4 == 0));
    for (half, width) in ["k", "v"].into_iter().zip(problem.widths) {
        shader.flag(format!("{half}_whole_quads"), width % 4 == 0);
    }
    shader.define("products", products.join(" ")).define("sums", sums.join(" "));
    shader
        .flag("multiplies_k", true)
        .flag("multiplies_v", products.len() > 1)
        .flag("summarizes_v", !forward && !by_key);
    for ((half, width), quads) in ["k", "v"].into_iter().zip(problem.widths).zip(problem.quads()) {
        shader.constant(format!("{half}_width"), width).constant(format!("{half}_quads"), quads);
    }

    let mut templates = vec![SOFTMAX, include_str!("../../../shaders/attention/job.wgsl")];
    let (tile, (name, template)) = if let Some(cooperative) = cooperative {
        templates.push(matrices::SOURCE);
        (cooperative.tile(), ("attention_cooperative", include_str!("../../../shaders/attention/cooperative.wgsl")))
    } else if sums.is_empty() {
        (SUMMARY_TILE, ("attention_summary", include_str!("../../../shaders/attention/summarize.wgsl")))
    } else {
        let (chosen, others) = problem.schedules(shader.limits);
        let schedule = shader.candidate(chosen, others);
        (schedule.tile(), schedule.describe(&mut shader, problem))
    };
    let (tiles, rows) = (problem.own.div_ceil(tile), problem.batch * problem.own);
    let sizes = [
        ("tiles", tiles),
        ("own_count", problem.own),
        ("other_count", problem.others),
        ("parts", flash.parts),
        ("part_rows", rows),
        ("span", problem.span(flash.parts)),
    ];
    for (name, size) in sizes {
        shader.word(name, size);
    }
    shader.constant("tile", tile);
    let columns = problem.widths.iter().sum::<usize>();
    let work = rows * columns * (problem.others * sums.len()).max(1);
    let work = cooperative.map_or(work, |cooperative| cooperative.matrices.work(work));
    templates.push(template);
    // It writes only its own rows of a joined result.
    let row_bytes = |(name, value): (&str, Id)| {
        let columns = match name {
            "k" => problem.widths[0],
            "v" => problem.widths[1],
            "totals" => split::TOTALS,
            _ => split::SUMMARY,
        };
        columns * shader.context.inst(value).dtype.size()
    };
    let bytes_written = flash.parts * rows * shader.results(flash).map(row_bytes).sum::<usize>();
    Kernel {
        bytes_written,
        ..shader.finish(&templates, Extent { name, workgroups: flash.parts * problem.batch * tiles, work })
    }
}

/// The partial results are all of a value of shape `[parts, rows, width]`, and so are their totals.
fn merge(mut shader: Shader<'_>, flash: &Flash, operands: &[(FlashOperand, &Prologue)], shape: &[Size]) -> Kernel {
    for ((_, operand), name) in operands.iter().zip(["result", "totals"]) {
        shader.name_reader(name, operand, Touch::Read);
    }
    shader.name_results(flash, [false; 2]);
    for (name, &size) in ["parts", "part_rows", "width"].into_iter().zip(shape) {
        shader.word(name, size);
    }
    let templates = [SOFTMAX, include_str!("../../../shaders/attention/merge.wgsl")];
    shader.for_each("attention_merge", &templates, shape[1] * shape[2], shape[0] * 32)
}

impl Shader<'_> {
    fn name_reader(&mut self, name: &str, operand: &Prologue, touch: Touch) {
        if let Some(value) = stored_value(operand) {
            let read = self.accessor(value, touch);
            self.define(format!("{name}_read"), read);
        }
    }

    /// Names the scalars, and the strides and the reader of every other operand.
    fn name_operands(&mut self, operands: &[(FlashOperand, &Prologue)], by_key: bool) {
        let (of_query, of_key) = if by_key { ("other", "own") } else { ("own", "other") };
        let (mut strided, mut halves) = (Vec::new(), Vec::new());
        for (index, &(role, operand)) in operands.iter().enumerate() {
            let name = match role {
                FlashOperand::Query => format!("{of_query}_k"),
                FlashOperand::Gradient => format!("{of_query}_v"),
                FlashOperand::Key => format!("{of_key}_k"),
                FlashOperand::Value => format!("{of_key}_v"),
                FlashOperand::QueryRows | FlashOperand::KeyRows => "rows".into(),
                FlashOperand::Draw(word) => format!("draw_{word}"),
                _ => format!("{role:?}").to_lowercase(),
            };
            let view = &operand.view;
            let (Some(&width), [batch @ .., row, column]) = (view.shape.last(), &view.strides[..]) else {
                self.load_hook(index, Width::One).define(name, format_args!("load{index}(0u)"));
                continue;
            };
            let offset = self.argument(Argument::Offset(Offset::of(view)), "u32");
            self.define(format!("{name}_offset"), offset);
            for (index, stride) in innermost_first(batch, Size::ZERO).enumerate() {
                self.word(format!("{name}_stride_{index}"), stride);
            }
            self.word(format!("{name}_row"), *row);

            let by_four = match role {
                FlashOperand::QueryRows | FlashOperand::KeyRows | FlashOperand::Places | FlashOperand::Totals => false,
                FlashOperand::Summary => true,
                FlashOperand::Mask => {
                    let insts = &self.context.program.insts;
                    self.flag("additive", stored_value(operand).is_some_and(|mask| insts[mask].dtype.is_float()));
                    self.word("mask_column", *column);
                    false
                }
                _ => {
                    let is_aligned =
                        || view.aligned && batch.iter().chain([row]).all(|stride| stride.is_multiple_of(4));
                    let by_four = *column == 1 && width % 4 == 0 && is_aligned();
                    self.flag(format!("{name}_aligned"), by_four).constant(format!("{name}_width"), width.fixed());
                    self.word(format!("{name}_column"), *column);
                    halves.push(name.clone());
                    by_four
                }
            };
            let touch = if by_four { Touch::ReadFour } else { Touch::Read };
            match stored_value(operand) {
                Some(value) if halves.contains(&name) => {
                    let read = self.raw_reader(value, touch);
                    self.define(format!("{name}_read"), read);
                }
                _ => self.name_reader(&name, operand, touch),
            }
            strided.push(name);
        }
        self.define("operands", strided.join(" ")).define("halves", halves.join(" "));
    }

    /// Each result that is wanted, by its name in the templates, with the value that holds it.
    fn results(&self, flash: &Flash) -> impl Iterator<Item = (&'static str, Id)> + use<> {
        let mut named = Vec::new();
        for output in &self.group.outputs {
            let names = result_names(flash.pass);
            match self.context.inst(output.value).result_of() {
                Some(_) if output.base.is_some() => named.extend(names.map(|name| (name, output.value))),
                Some((_, number)) => named.push((names[number], output.value)),
                None => {}
            }
        }
        named.into_iter()
    }

    /// Names the writer of each of those.
    fn name_results(&mut self, flash: &Flash, whole_quads: [bool; 2]) {
        for (name, value) in self.results(flash) {
            let half = ["k", "v"].into_iter().position(|half| half == name);
            let by_four = half.map_or(name == "summary", |half| whole_quads[half]);
            let write = self.accessor(value, if by_four { Touch::WriteFour } else { Touch::Write });
            self.define(format!("{name}_write"), write);
            self.flag(format!("{}_{name}", if half.is_some() { "sums" } else { "stores" }), true);
        }
    }
}

/// The sizes or the strides of a batch, padded.
fn innermost_first<T: Copy>(batch: &[T], padding: T) -> impl Iterator<Item = T> {
    batch.iter().rev().copied().chain(std::iter::repeat(padding)).take(batch.len().max(LEAST_RANK))
}

/// The value that an operand reads. Nothing is fused into it.
fn stored_value(operand: &Prologue) -> Option<Id> {
    operand.expr.reads().next().map(|(value, _)| value)
}
