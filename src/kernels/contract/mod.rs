//! Matrix products, and convolutions as implicit matrix products.
//!
//! A *form* (`shaders/forms/`) presents its operands as batches of matrices `a` and `b`, and a *schedule*
//! (`shaders/schedules/`) multiplies them. Every form runs under every schedule.
//!
//! `rule.rs` picks a schedule, `form.rs` names a form's template, and each schedule has a file that names its own.
//!
//! The order of a sum depends on the sizes and the device alone: not on whether the kernel is specialised, nor on which
//! candidate is built. Where sizes come at run time, choices change at few of them, since each change is a new
//! pipeline.

mod channels_last;
mod cooperative;
mod depthwise;
mod form;
mod library;
mod register;
mod rule;
mod vector;
mod workgroup;

use self::form::{Along, Problem};
use self::rule::{Circumstances, Schedule};
use super::hooks::Width;
use super::shader::{Extent, Shader, wgsl_type};
use super::{Anchor, Heavy, Kernel, Rewriter, quantized};
use crate::graph::{Contract, ConvPass, Form, Id, Inst, Op, Size, count};

/// The templates' names for the two operands.
const SIDES: [&str; 2] = ["a", "b"];

impl Heavy for Contract {
    fn split(&self, mut inst: Inst, program: &mut Rewriter<'_>) -> Id {
        // A quantized product may sum halves into an `f32` result.
        let dtype = inst.reads().next().map_or(inst.dtype, |(_, a, _)| program.insts[a].dtype);
        let given = Circumstances { form: self.form, dtype, limits: *program.limits, forced: inst.forced };
        channels_last::rearrange(&mut inst, &given, program);
        let [Some(a), Some(b)] = [0, 1].map(|side| inst.sources[side].view()) else { return program.push(inst) };
        if matches!(self.form, Form::Quantized { transposed: true, .. }) && quantized::is_by_vectors(a, inst.forced) {
            return program.push(inst);
        }
        let b = &form::second_operand(&self.form, a, b, &inst.shape);
        // A library splits long sums by itself.
        let parts = match library::product([a, b], &given) {
            Some(_) => Size::ONE,
            None => rule::parts([&a.shape, &b.shape, &inst.shape], given),
        };
        if parts == 1 {
            return program.push(inst);
        }
        program.sum_parts(Inst { op: Op::Contract(Contract { parts, ..*self }), ..inst }, parts)
    }

    fn needs_stored(&self, operand: usize) -> bool {
        matches!(self.form, Form::Quantized { block, .. } if quantized::needs_stored(block, operand))
    }

    fn tile_loads(&self, inst: &Inst, operand: usize) -> Size {
        const TILE: usize = 64;
        let shape = &inst.shape[usize::from(self.parts > 1)..];
        match (self.form, operand) {
            // The kernel for vectors loads them again for every four outputs.
            (Form::Quantized { .. }, 0) => shape[1].div_ceil(if shape[0] < TILE { 4 } else { TILE }),
            (Form::Quantized { .. }, _) => shape[0] / TILE,
            (Form::Matmul, _) => shape[shape.len() - 1 - operand].div_ceil(TILE),
            (Form::Conv { pass: ConvPass::WeightGradient, .. }, 0) => count(&shape[1..]).div_ceil(TILE),
            (Form::Conv { .. }, 0) => (shape[0] * shape[2] * shape[3]).div_ceil(TILE),
            (Form::Conv { pass, window, groups }, _) => {
                let channels = shape[usize::from(pass != ConvPass::WeightGradient)] / groups;
                channels.div_ceil(TILE) * window.kernel[0] * window.kernel[1]
            }
        }
    }

    fn is_product(&self) -> bool {
        true
    }

    fn build(&self, shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        let (group, operands) = (shader.group, &anchor.operands);
        let given =
            Circumstances { form: self.form, dtype: operands[0].dtype(), limits: *shader.limits, forced: group.forced };
        if let Form::Quantized { block, transposed: true } = self.form
            && self.parts == 1
            && quantized::is_by_vectors(&operands[0].view, group.forced)
        {
            return quantized::by_vectors(shader, block, anchor);
        }
        let product = library::product([&operands[0].view, &operands[1].view], &given).filter(|_| self.parts == 1);
        let by_library = product.and_then(|product| library::build(group, operands, product, shader.context));
        by_library.unwrap_or_else(|| build(shader, anchor, self.parts, &given))
    }

    fn takes_any_integers(&self) -> bool {
        true
    }
}

/// A schedule, once its templates have been given their names.
struct Scheduled {
    name: &'static str,
    sources: &'static [&'static str],
    /// The rows and columns of one job.
    tile: [usize; 2],
    jobs_per_workgroup: usize,
    /// The direction in which each operand is read four at a time, if it is.
    quads: [Option<Along>; 2],
    /// Whether it hands over its results as quads of neighbouring columns.
    four_columns: bool,
}

fn build(mut shader: Shader<'_>, anchor: &Anchor, parts: Size, given: &Circumstances) -> Kernel {
    let Circumstances { form, dtype, limits, .. } = *given;
    let (a, result) = (&anchor.operands[0].view, &anchor.shape[usize::from(parts > 1)..]);
    let operands = [a, &form::second_operand(&form, a, &anchor.operands[1].view, result)];
    let problem = Problem::new(&form, &operands[0].shape, &operands[1].shape, result);
    shader.stays_in_bounds().define("T", wgsl_type(dtype)).define("F", wgsl_type(dtype));
    shader.define("add_product", if dtype.is_float() { "fma" } else { "add_product" });
    shader.size_or_one("parts", parts).size("results", count(result));

    let presented = form::present(&mut shader, &form, operands, result);
    let (sides, can_store_quads) =
        (&presented.sides, presented.result_run.is_multiple_of(4) && shader.can_store_four());
    let schedule = rule::schedule(&problem, &operands[0].shape, result, given);
    let on_matrices = matches!(schedule, Schedule::Cooperative(_))
        && (limits.matrices.allow_atomics || can_store_quads || !shader.stores_atomically());
    let mut work = problem.work();
    let scheduled = match schedule {
        Schedule::Depthwise(direct) => return direct.build(shader, parts, work),
        Schedule::Plain => plain(&mut shader),
        Schedule::Vector => vector::schedule(&mut shader, &problem, sides),
        Schedule::Register => register::schedule(&mut shader, &problem, &presented, parts),
        Schedule::Cooperative(matrices) if on_matrices => {
            work = matrices.work(work);
            cooperative::schedule(&mut shader, &problem, &presented, parts, &matrices)
        }
        Schedule::Workgroup | Schedule::Cooperative(_) => workgroup::schedule(&mut shader, &problem, sides),
    };

    let Scheduled { name, tile, .. } = scheduled;
    let mut sources = [&[include_str!("../../../shaders/contract.wgsl"), presented.source], scheduled.sources].concat();
    shader.flag("floats", dtype.is_float());
    shader.size_or_one("batch", problem.batch).size("depth", problem.depth);
    shader.size("part_depth", problem.depth.div_ceil(parts).next_multiple_of(32));
    for (index, side) in SIDES.into_iter().enumerate() {
        let (count, quads) = (problem.counts()[index], scheduled.quads[index]);
        shader.size(format!("{side}_count"), count).constant(format!("{side}_tile"), tile[index]);
        shader.size(format!("{side}_tiles"), count.div_ceil(tile[index]));
        shader.flag(format!("{side}_quads"), quads.is_some());
        shader.flag(format!("{side}_quads_outer"), quads == Some(Along::Outer));
        shader.flag(format!("{side}_quads_depth"), quads == Some(Along::Depth));
        let width = if quads.is_some() { Width::Four } else { Width::One };
        let read = match form {
            Form::Quantized { block, .. } if index == 1 => {
                shader.name_blocks(block, anchor);
                sources.push(quantized::BLOCKS);
                if quads.is_some() { "weight_quad" } else { "weight_one" }.into()
            }
            _ => shader.raw_load_hook(index, &anchor.operands[index], width, on_matrices),
        };
        shader.define(format!("{side}_read"), read);
    }
    let store_quads = scheduled.four_columns && can_store_quads;
    shader.flag("store_quads", store_quads).store_hook(if store_quads { Width::Four } else { Width::One });

    let workgroups = (parts * problem.tiles(tile)).div_ceil(scheduled.jobs_per_workgroup);
    shader.finish(&sources, Extent { name, workgroups, work })
}

fn plain(shader: &mut Shader<'_>) -> Scheduled {
    const WORKGROUP: usize = 128;
    shader.constant("workgroup", WORKGROUP);
    Scheduled {
        name: "contract_plain",
        sources: &[include_str!("../../../shaders/schedules/plain.wgsl")],
        tile: [1, 1],
        jobs_per_workgroup: WORKGROUP,
        quads: [None; 2],
        four_columns: false,
    }
}
