//! Flash attention. `shaders/attention/job.wgsl` explains own and other rows, halves, products and sums.
//!
//! Only the widths are part of a source. Every other size is read at run time even in a specialised plan, so that
//! sequences and batches of any length share their kernels.

mod schedule;

pub(crate) use self::schedule::Problem;
use super::binding::Touch;
use super::hooks::Width;
use super::shader::{Launch, Shader};
use super::{Anchor, Argument, Kernel, Offset, Prologue};
use crate::graph::{Flash, FlashOperand, FlashPart, FlashPass, Id, Op};
use crate::layout::numel;

/// The widest keys and values whose outputs fit an invocation's registers.
pub(crate) const MAX_WIDTH: usize = 256;
/// The queries of a workgroup that only summarises them.
const SUMMARY_TILE: usize = 64;
/// Batches with fewer dimensions are padded to this many, and so share their kernels.
const LEAST_RANK: usize = 3;

const SOFTMAX: &str = include_str!("../../../shaders/attention/softmax.wgsl");

pub(super) fn build(mut shader: Shader<'_>, anchor: &Anchor, flash: &Flash) -> Kernel {
    let operands: Vec<_> = flash.operands().zip(&anchor.operands).collect();
    let shape = |wanted| operands.iter().find(|(role, _)| *role == wanted).map_or(&[][..], |(_, x)| &x.view.shape);
    let outputs = shader.group.outputs.iter().map(|output| shader.context.program.insts[output.value].bytes() as u64);
    let bytes_written = outputs.sum();
    let kernel = if flash.pass == FlashPass::Merge {
        merge(shader, &operands, shape(FlashOperand::Result))
    } else {
        let [query, key, value, rows] =
            [FlashOperand::Query, FlashOperand::Key, FlashOperand::Value, FlashOperand::Rows].map(shape);
        let (batch, rank) = (&rows[..rows.len() - 2], rows.len());
        let problem = Problem {
            batch: numel(batch),
            own: rows[rank - 2],
            others: if flash.pass == FlashPass::KeyGradient { query[rank - 2] } else { key[rank - 2] },
            widths: [key[rank - 1], value[rank - 1]],
        };
        shader.constant("rank", batch.len().max(LEAST_RANK));
        for (index, size) in innermost_first(batch, 1).enumerate() {
            shader.word(format!("size_{index}"), size as isize);
        }
        shader.name_operands(&operands, flash.pass == FlashPass::KeyGradient);
        stream(shader, flash, &problem)
    };
    Kernel { bytes_written, ..kernel }
}

fn stream(mut shader: Shader<'_>, flash: &Flash, problem: &Problem) -> Kernel {
    let (forward, by_key) = (flash.pass == FlashPass::Forward, flash.pass == FlashPass::KeyGradient);
    shader.define("forward", forward).define("by_key", by_key).define("summarizes_v", !forward && !by_key);
    shader.define("causal", flash.causal).define("masked", flash.masked).define("dropout", flash.dropout);
    let sums = shader.name_results(problem.widths.map(|width| width % 4 == 0));
    // Only a sum of `k` halves needs the gradients of the weights.
    let multiplies_v = sums.contains(&"k");
    shader.define("products", if multiplies_v { "k v" } else { "k" }).define("sums", sums.join(" "));
    shader.define("multiplies_k", true).define("multiplies_v", multiplies_v);
    for ((half, width), quads) in ["k", "v"].into_iter().zip(problem.widths).zip(problem.quads()) {
        shader.constant(format!("{half}_width"), width).constant(format!("{half}_quads"), quads);
    }

    let (tile, (name, template)) = if sums.is_empty() {
        (SUMMARY_TILE, ("attention_summary", include_str!("../../../shaders/attention/summarize.wgsl")))
    } else {
        let (chosen, others) = problem.schedules(flash, shader.context.limits);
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
        shader.word(name.into(), size as isize);
    }
    shader.constant("tile", tile);
    let columns = problem.widths.iter().sum::<usize>();
    let work = (rows * columns).saturating_mul((sums.len() * problem.others).max(1));
    let launch = Launch { name, workgroups: flash.parts * problem.batch * tiles, work };
    shader.finish(&[SOFTMAX, include_str!("../../../shaders/attention/job.wgsl"), template], launch)
}

/// The partial results are all of a value of shape `[parts, rows, width]`, and so are their totals.
fn merge(mut shader: Shader<'_>, operands: &[(FlashOperand, &Prologue)], shape: &[usize]) -> Kernel {
    for ((_, operand), name) in operands.iter().zip(["result", "totals"]) {
        shader.name_reader(name, operand, Touch::Read);
    }
    shader.name_results([false; 2]);
    for (name, &size) in ["parts", "part_rows", "width"].into_iter().zip(shape) {
        shader.word(name.into(), size as isize);
    }
    let template = [SOFTMAX, include_str!("../../../shaders/attention/merge.wgsl")].concat();
    shader.for_each("attention_merge", &template, shape[1] * shape[2], 32 * shape[0])
}

impl Shader<'_> {
    /// Gives `$name` a size or a stride that is never part of the source.
    fn word(&mut self, name: String, number: isize) {
        let text = self.argument(Argument::Fixed(number as u32), "u32");
        self.define(name, text);
    }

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
            for (index, stride) in innermost_first(batch, 0).enumerate() {
                self.word(format!("{name}_stride_{index}"), stride);
            }
            self.word(format!("{name}_row"), *row);

            let aligned = view.aligned && batch.iter().chain([row]).all(|stride| stride % 4 == 0);
            let by_four = match role {
                FlashOperand::Rows | FlashOperand::Places | FlashOperand::Totals => false,
                FlashOperand::Summary => true,
                FlashOperand::Mask => {
                    let insts = &self.context.program.insts;
                    self.define("additive", stored_value(operand).is_some_and(|mask| insts[mask].dtype.is_float()));
                    self.word("mask_column".into(), *column);
                    false
                }
                _ => {
                    let by_four = aligned && *column == 1 && width % 4 == 0;
                    self.define(format!("{name}_aligned"), by_four).constant(format!("{name}_width"), width);
                    self.word(format!("{name}_column"), *column);
                    halves.push(name.clone());
                    by_four
                }
            };
            self.name_reader(&name, operand, if by_four { Touch::ReadFour } else { Touch::Read });
            strided.push(name);
        }
        self.define("operands", strided.join(" ")).define("halves", halves.join(" "));
    }

    /// Names the writer of each result that is wanted, and returns the halves among them.
    fn name_results(&mut self, whole_quads: [bool; 2]) -> Vec<&'static str> {
        let (group, insts, mut sums) = (self.group, &self.context.program.insts, Vec::new());
        for output in &group.outputs {
            let Op::Flash { part, .. } = insts[output.value].op else { continue };
            let (name, by_four) = match part {
                FlashPart::KeyWide => ("k", whole_quads[0]),
                FlashPart::ValueWide => ("v", whole_quads[1]),
                FlashPart::Totals => ("totals", false),
                FlashPart::Summary => ("summary", true),
            };
            let write = self.accessor(output.value, if by_four { Touch::WriteFour } else { Touch::Write });
            self.define(format!("{name}_write"), write).define(format!("{name}_whole_quads"), by_four);
            if let FlashPart::KeyWide | FlashPart::ValueWide = part {
                self.define(format!("sums_{name}"), true);
                sums.push(name);
            } else {
                self.define(format!("stores_{name}"), true);
            }
        }
        sums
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
