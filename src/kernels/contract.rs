//! Matrix products, and convolutions as implicit matrix products.
//!
//! A *form* (`shaders/forms/`) presents its operands as batches of matrices `a` and `b`, and a *schedule*
//! (`shaders/schedules/`) multiplies them. Every form runs under every schedule.

use super::hooks::Width;
use super::shader::{Launch, Shader, wgsl_type};
use super::{Anchor, Kernel, Offset, Variant};
use crate::backend::Limits;
use crate::graph::{Contract, ConvPass, Form, View, Window};
use crate::layout::coalesce;

/// The longest sum that one invocation takes.
const MAX_DEPTH: usize = 8192;
/// The invocations of a register-tiled workgroup: one SIMD vector of a software adapter.
const REGISTER_LANES: usize = 8;

/// `batch` products of `[rows, depth]` by `[depth, columns]`.
#[derive(Clone, Copy)]
struct Problem {
    batch: usize,
    rows: usize,
    columns: usize,
    depth: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Schedule {
    Plain,
    /// A workgroup computes a tile, and each invocation a patch of it; both are given as rows and columns.
    Workgroup {
        tile: [usize; 2],
        patch: [usize; 2],
    },
    /// Each invocation computes a patch, and a workgroup's patches lie side by side.
    Register {
        patch: [usize; 2],
    },
}

impl Problem {
    fn new(form: &Form, a: &[usize], b: &[usize], result: &[usize]) -> Problem {
        let Form::Conv { pass, window, groups } = *form else {
            let (batch, matrix) = a.split_at(a.len() - 2);
            return Problem {
                batch: batch.iter().product(),
                rows: matrix[0],
                depth: matrix[1],
                columns: b[b.len() - 1],
            };
        };
        let pixels = |shape: &[usize]| shape[0] * shape[2] * shape[3];
        let taps = |weight: &[usize]| weight[1..].iter().product();
        match pass {
            ConvPass::Forward => {
                Problem { batch: groups, rows: a[0] / groups, columns: pixels(result), depth: taps(a) }
            }
            ConvPass::WeightGradient => {
                Problem { batch: groups, rows: result[0] / groups, columns: taps(result), depth: pixels(a) }
            }
            ConvPass::InputGradient => {
                let cells = [0, 1].map(|axis| result[2 + axis].div_ceil(window.stride[axis]));
                let taps = [0, 1].map(|axis| window.kernel[axis].div_ceil(tap_step(&window, axis)));
                let (batch, depth) = (groups * window.stride[0] * window.stride[1], a[0] / groups * taps[0] * taps[1]);
                Problem { batch, rows: a[1], columns: result[0] * cells[0] * cells[1], depth }
            }
        }
    }

    fn schedule(&self, form: &Form, limits: &Limits, forced: u32) -> Schedule {
        let kind = if *form == Form::Matmul { Variant::MATMUL } else { Variant::CONV };
        let tiled = match Variant::among(kind, forced) {
            Some(Variant::MatmulPlain | Variant::ConvPlain) => return Schedule::Plain,
            Some(variant) => matches!(variant, Variant::MatmulWorkgroupTiled | Variant::ConvWorkgroupTiled),
            // Tiles would be mostly padding, or cost more to compile than they save.
            None if self.rows.min(self.columns) < 4 || self.rows * self.columns < 64 => return Schedule::Plain,
            None if self.work() < 1 << 17 => return Schedule::Plain,
            None => !limits.software,
        };
        if !tiled {
            // The largest patch takes up to a second to compile, which a small product would never win back.
            let rows = self.rows.next_power_of_two().clamp(4, if self.work() >= 1 << 22 { 16 } else { 8 });
            let columns = [8, 4, 2].into_iter().find(|n| self.fills(n * REGISTER_LANES)).unwrap_or(2);
            return Schedule::Register { patch: [rows, columns] };
        }
        // Larger patches do more arithmetic for each load, as long as there are tiles enough for a large GPU.
        let large = self.rows >= 96 && self.columns >= 96 && self.tiles([128, 128]) >= 96;
        let (tile, patch) = match (self.rows, self.columns) {
            _ if large => ([128, 128], [8, 8]),
            (..=16, ..=32) | (..=32, ..=16) => ([32, 32], [4, 4]),
            (..=16, _) => ([16, 128], [4, 4]),
            (..=32, _) => ([32, 128], [4, 4]),
            (_, ..=16) => ([128, 16], [4, 4]),
            _ => ([64, 64], [4, 4]),
        };
        Schedule::Workgroup { tile, patch }
    }

    /// Its multiplications.
    fn work(&self) -> usize {
        (self.batch * self.rows * self.columns).saturating_mul(self.depth)
    }

    /// Whether tiles of `width` columns waste at most a quarter.
    fn fills(&self, width: usize) -> bool {
        4 * self.columns >= 3 * self.columns.next_multiple_of(width)
    }

    fn tiles(&self, tile: [usize; 2]) -> usize {
        self.batch * self.rows.div_ceil(tile[0]) * self.columns.div_ceil(tile[1])
    }
}

impl Schedule {
    /// The outputs of one workgroup.
    fn tile(self) -> [usize; 2] {
        match self {
            Schedule::Plain => [8, 16],
            Schedule::Workgroup { tile, .. } => tile,
            Schedule::Register { patch } => [patch[0], patch[1] * REGISTER_LANES],
        }
    }
}

/// The distance between the taps of a strided window that fall on one input.
fn tap_step(window: &Window, axis: usize) -> usize {
    let (stride, dilation) = (window.stride[axis], window.dilation[axis]);
    (1..stride).find(|step| (step * dilation).is_multiple_of(stride)).unwrap_or(stride)
}

/// The number of partial sums into which a contraction should be split: to keep loops short, and to fill the device
/// when there are few outputs, as there are for a weight's gradient.
pub(crate) fn parts(form: &Form, operands: [&View; 2], result: &[usize], limits: &Limits, forced: u32) -> usize {
    let problem = Problem::new(form, &operands[0].shape, &operands[1].shape, result);
    let workgroups = problem.tiles(problem.schedule(form, limits, forced).tile());
    let (busy, least_depth) = if limits.software { (16, 512) } else { (256, 128) };
    let idle_parts = (busy / workgroups).min(problem.depth / least_depth);
    let room = limits.binding_bytes as usize / (4 * result.iter().product::<usize>());
    problem.depth.div_ceil(MAX_DEPTH).max(if idle_parts >= 4 { idle_parts } else { 1 }).min(room.max(1))
}

pub(super) fn build(mut shader: Shader<'_>, anchor: &Anchor, &Contract { form, parts }: &Contract) -> Kernel {
    let (a, b) = (&anchor.operands[0].view, &anchor.operands[1].view);
    let result = &anchor.shape[usize::from(parts > 1)..];
    let problem = Problem::new(&form, &a.shape, &b.shape, result);
    let schedule = problem.schedule(&form, shader.context.limits, shader.group.forced);
    let (tile, expr) = (schedule.tile(), &anchor.operands[0].expr);

    shader.define("T", wgsl_type(expr.steps()[expr.result].1));
    shader.size_or_one("batch", problem.batch).size("a_count", problem.rows).size("b_count", problem.columns);
    shader.size("depth", problem.depth).size_or_one("parts", parts).size("results", result.iter().product());
    shader.size("part_depth", problem.depth.div_ceil(parts).next_multiple_of(16));
    shader.constant("a_tile", tile[0]).constant("b_tile", tile[1]);
    shader.size("a_tiles", problem.rows.div_ceil(tile[0])).size("b_tiles", problem.columns.div_ceil(tile[1]));
    for (side, view) in [("a", a), ("b", b)] {
        let offset = shader.offset(&Offset::of(view));
        shader.define(format!("{side}_offset"), offset);
    }

    let (form_source, sides, result_run) = match form {
        Form::Matmul => (include_str!("../../shaders/forms/matmul.wgsl"), matmul(&mut shader, a, b), problem.columns),
        Form::Conv { pass, window, groups } => conv(&mut shader, [a, b], result, pass, &window, groups),
    };
    let (name, schedule_source, quads, four_columns) = match schedule {
        Schedule::Plain => ("contract_plain", include_str!("../../shaders/schedules/plain.wgsl"), [None; 2], false),
        Schedule::Workgroup { patch, .. } => {
            let quads = workgroup_tiled(&mut shader, tile, patch, &sides);
            ("contract_workgroup", include_str!("../../shaders/schedules/workgroup_tiled.wgsl"), quads, true)
        }
        Schedule::Register { patch } => {
            let quads = register_tiled(&mut shader, patch, &sides);
            ("contract_register", include_str!("../../shaders/schedules/register_tiled.wgsl"), quads, patch[1] >= 4)
        }
    };
    for (index, (side, quads)) in ["a", "b"].into_iter().zip(quads).enumerate() {
        shader.define(format!("{side}_quads"), quads.is_some());
        shader.define(format!("{side}_quads_outer"), quads == Some(Along::Outer));
        shader.define(format!("{side}_quads_depth"), quads == Some(Along::Depth));
        shader.load_hook(index, if quads.is_some() { Width::Four } else { Width::One });
    }
    let store_quads = four_columns && result_run % 4 == 0 && shader.can_store_four();
    shader.define("store_quads", store_quads).store_hook(if store_quads { Width::Four } else { Width::One });

    let launch = Launch { name, workgroups: parts * problem.tiles(tile), work: problem.work() };
    shader.finish(&[include_str!("../../shaders/contract.wgsl"), form_source, schedule_source], launch)
}

/// A direction within an operand: its rows or columns, or the axis that is summed.
#[derive(Clone, Copy, PartialEq)]
enum Along {
    Outer,
    Depth,
}

/// How an operand lies in memory.
struct Side {
    /// The direction in which neighbours are closest.
    fastest: Along,
    /// Whether it can be read four at a time in that direction.
    quads: bool,
}

impl Side {
    /// An operand that is a strided matrix, with `others` as the strides of its batch.
    fn strided(view: &View, outer: (usize, isize), depth: (usize, isize), others: &[isize]) -> Side {
        let (fastest, run, across) =
            if depth.1 == 1 || outer.1 == 0 { (Along::Depth, depth, outer) } else { (Along::Outer, outer, depth) };
        let aligned = view.aligned && others.iter().chain([&across.1]).all(|stride| stride % 4 == 0);
        Side { fastest, quads: aligned && run.1 == 1 && run.0 % 4 == 0 }
    }

    fn scattered(fastest: Along) -> Side {
        Side { fastest, quads: false }
    }
}

fn stride(shader: &mut Shader<'_>, name: String, stride: isize) {
    let text = if matches!(stride, 0 | 1) { format!("{stride}u") } else { shader.number(stride) };
    shader.define(name, text);
}

fn matmul(shader: &mut Shader<'_>, a: &View, b: &View) -> [Side; 2] {
    let rank = a.shape.len();
    [("a", a, rank - 2, rank - 1), ("b", b, rank - 1, rank - 2)].map(|(side, view, outer, depth)| {
        let batch = coalesce(view.dims().take(rank - 2));
        shader.constant(format!("{side}_batch_rank"), batch.len());
        for (index, &(size, step)) in batch.iter().rev().enumerate() {
            shader.size(format!("{side}_batch_size_{index}"), size);
            stride(shader, format!("{side}_batch_stride_{index}"), step);
        }
        stride(shader, format!("{side}_outer_stride"), view.strides[outer]);
        stride(shader, format!("{side}_depth_stride"), view.strides[depth]);
        let dim = |d: usize| (view.shape[d], view.strides[d]);
        Side::strided(view, dim(outer), dim(depth), &view.strides[..rank - 2])
    })
}

/// Returns the form's source, its operands, and how many neighbouring columns are neighbours in the result.
fn conv(
    shader: &mut Shader<'_>,
    [a, b]: [&View; 2],
    result: &[usize],
    pass: ConvPass,
    window: &Window,
    groups: usize,
) -> (&'static str, [Side; 2], usize) {
    let (input, weight, output) = match pass {
        ConvPass::Forward => (&b.shape[..], &a.shape[..], result),
        ConvPass::InputGradient => (result, &a.shape[..], &b.shape[..]),
        ConvPass::WeightGradient => (&b.shape[..], result, &a.shape[..]),
    };
    shader.window(window, input, output).size_or_one("groups", groups);
    shader.size("inputs", weight[1]).size("outputs", weight[0] / groups);
    for (side, view) in [("a", a), ("b", b)] {
        for (name, &step) in ["n", "c", "y", "x"].into_iter().zip(&view.strides) {
            stride(shader, format!("{side}_{name}"), step);
        }
    }
    // Whether the dimensions of `a` from `first` form whole, aligned quads.
    let runs = |first: usize| {
        let aligned = a.aligned && a.strides[..first].iter().all(|stride| stride % 4 == 0);
        Side {
            fastest: Along::Depth,
            quads: aligned && matches!(coalesce(a.dims().skip(first))[..], [(n, 1)] if n % 4 == 0),
        }
    };
    match pass {
        ConvPass::Forward => {
            let source = include_str!("../../shaders/forms/conv_forward.wgsl");
            (source, [runs(1), Side::scattered(Along::Outer)], result[2] * result[3])
        }
        ConvPass::WeightGradient => {
            let source = include_str!("../../shaders/forms/conv_weight_gradient.wgsl");
            (source, [runs(2), Side::scattered(Along::Depth)], weight[1..].iter().product())
        }
        ConvPass::InputGradient => {
            let strided = window.stride != [1, 1];
            shader
                .define("strided", strided)
                .constant("step_y", tap_step(window, 0))
                .constant("step_x", tap_step(window, 1));
            shader
                .size("cells_y", input[2].div_ceil(window.stride[0]))
                .size("cells_x", input[3].div_ceil(window.stride[1]));
            let source = include_str!("../../shaders/forms/conv_input_gradient.wgsl");
            (
                source,
                [Side::scattered(Along::Depth), Side::scattered(Along::Outer)],
                if strided { 1 } else { input[2] * input[3] },
            )
        }
    }
}

/// Returns the direction in which each operand is read four at a time, if it is.
fn workgroup_tiled(
    shader: &mut Shader<'_>,
    tile: [usize; 2],
    patch: [usize; 2],
    sides: &[Side; 2],
) -> [Option<Along>; 2] {
    let threads = [tile[0] / patch[0], tile[1] / patch[1]];
    let workgroup = threads[0] * threads[1];
    // Each slice of a tile is padded by one quad, which spreads a transposing store over the memory banks.
    let slab = if 16 * 4 * (tile[0] + tile[1] + 8) <= shader.context.limits.workgroup_bytes { 16 } else { 8 };
    shader.constant("workgroup", workgroup).constant("slab", slab);
    for (index, name) in ["a", "b"].into_iter().enumerate() {
        let side = &sides[index];
        let deep = if side.quads && side.fastest == Along::Depth { 4 } else { 1 };
        let units = tile[index] / 4 * slab / deep;
        shader.define(format!("{name}_depth_fastest"), side.fastest == Along::Depth);
        shader.constant(format!("{name}_unit_depth"), deep).constant(format!("{name}_units"), units);
        shader.constant(format!("{name}_rounds"), units.div_ceil(workgroup));
        shader
            .constant(format!("{name}_threads"), threads[index])
            .constant(format!("{name}_patch_quads"), patch[index] / 4);
    }
    sides.each_ref().map(|side| side.quads.then_some(side.fastest))
}

/// Returns the direction in which each operand is read four at a time, if it is.
fn register_tiled(shader: &mut Shader<'_>, patch: [usize; 2], sides: &[Side; 2]) -> [Option<Along>; 2] {
    let quads = [0, 1].map(|index| {
        let side = &sides[index];
        (side.quads && (side.fastest == Along::Depth || patch[index] >= 4)).then_some(side.fastest)
    });
    shader.constant("workgroup", REGISTER_LANES).constant("a_patch", patch[0]).constant("b_patch", patch[1]);
    shader.constant("a_patch_quads", patch[0] / 4).constant("b_patch_quads", patch[1] / 4);
    shader.constant("unroll", if quads.contains(&Some(Along::Depth)) { 4 } else { 1 });
    quads
}
