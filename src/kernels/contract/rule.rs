//! Which schedule a contraction takes, and into how many parts its sums are split.

use super::depthwise::Depthwise;
use super::form::Problem;
use super::{cooperative, register, vector, workgroup};
use crate::backend::Limits;
use crate::dtype::DType;
use crate::graph::{Form, Size, count};
use crate::kernels::Variant::{self, *};
use crate::kernels::matrices::Matrices;

/// The longest sum that one invocation takes.
const MAX_DEPTH: usize = 8192;

pub(super) enum Schedule {
    Plain,
    Vector,
    Workgroup,
    Cooperative(Matrices),
    Register,
    Depthwise(Depthwise),
}

/// All that the rule goes by, beside the sizes.
#[derive(Clone, Copy)]
pub(super) struct Circumstances {
    pub form: Form,
    pub dtype: DType,
    pub limits: Limits,
    pub forced: u32,
}

fn forced_variant(form: &Form, forced: u32) -> Option<Variant> {
    Variant::among(if matches!(form, Form::Conv { .. }) { Variant::CONV } else { Variant::MATMUL }, forced)
}

pub(super) fn schedule(problem: &Problem, a: &[Size], result: &[Size], given: &Circumstances) -> Schedule {
    let &Circumstances { ref form, ref limits, forced, .. } = given;
    let variant = forced_variant(form, forced);
    // With one group, the channels share their input, and tiles put that to use.
    let wanted = variant == Some(ConvDepthwise) || variant.is_none() && matches!(form, Form::Conv { groups: 2.., .. });
    if wanted
        && given.dtype.is_float()
        && let Some(direct) = Depthwise::of(form, a, result, limits)
    {
        return Schedule::Depthwise(direct);
    }
    let Problem { rows, columns, depth, .. } = *problem;
    match variant {
        Some(MatmulPlain | ConvPlain) => Schedule::Plain,
        Some(MatmulVector) => Schedule::Vector,
        Some(ConvWorkgroupTiled) if Variant::among(Variant::MATMUL, forced) == Some(MatmulVector) => Schedule::Vector,
        Some(MatmulWorkgroupTiled | MatmulCooperative | ConvWorkgroupTiled) => tiled(problem, given),
        Some(MatmulRegisterTiled | ConvRegisterTiled) => Schedule::Register,
        _ if limits.needs_short_kernels => Schedule::Plain,
        // Tiles would be mostly padding.
        _ if rows.max(columns) < 8 && (limits.software || depth < 64) => Schedule::Plain,
        // They would cost more to compile than they save.
        _ if limits.software && problem.work() < 1 << 14 => Schedule::Plain,
        _ if limits.software => Schedule::Register,
        _ if rows.min(columns) <= vector::MOST_VECTORS => Schedule::Vector,
        _ => tiled(problem, given),
    }
}

/// Tiles in workgroup memory, which are multiplied as cooperative matrices where the device has them.
fn tiled(problem: &Problem, given: &Circumstances) -> Schedule {
    // Matrices of `f32` gain too little to make up for tiles that are mostly padding.
    let gains = || given.dtype != DType::F32 || problem.rows.min(problem.columns) > 32;
    let is_wanted = || given.is_forced_to_matrices() || forced_variant(&given.form, given.forced).is_none() && gains();
    match Matrices::of(given.dtype, &given.limits) {
        Some(matrices) if cooperative::is_possible(&matrices) && is_wanted() => Schedule::Cooperative(matrices),
        _ => Schedule::Workgroup,
    }
}

impl Circumstances {
    pub fn is_forced_to_matrices(&self) -> bool {
        Variant::among(Variant::MATMUL, self.forced) == Some(MatmulCooperative)
    }
}

/// The number of partial sums into which a contraction should be split: to keep loops short, and to fill the device
/// when there are few outputs, as there are for a weight's gradient.
pub(super) fn parts(shapes: [&[Size]; 3], given: Circumstances) -> Size {
    let ranks = shapes.map(<[Size]>::len);
    Size::by_rule(&shapes.concat(), move |sizes| {
        let (a, rest) = sizes.split_at(ranks[0]);
        let (b, result) = rest.split_at(ranks[1]);
        let problem = Problem::new(&given.form, a, b, result);
        let wanted = wanted_parts(&problem, schedule(&problem, a, result, &given), &given.limits);
        let room = Size::of_bytes(given.limits.binding_bytes) / (count(result) * 4);
        wanted.min(room.max(1))
    })
}

fn wanted_parts(problem: &Problem, schedule: Schedule, limits: &Limits) -> Size {
    // Joining the parts costs a dispatch, so each must have a good deal to do, and there must be several.
    let filling = |busy: usize, workgroups: Size, least_depth: usize| {
        Some((busy / workgroups).min(problem.depth / least_depth)).filter(|&parts| parts >= 4).unwrap_or(Size::ONE)
    };
    let (filling, longest) = match schedule {
        Schedule::Depthwise(direct) => return direct.parts(),
        Schedule::Plain => (filling(if limits.software { 16 } else { 256 }, problem.tiles([8, 16]), 512), MAX_DEPTH),
        Schedule::Vector => (filling(256, vector::workgroups(problem), 2048), 8 * MAX_DEPTH),
        Schedule::Workgroup => {
            (filling(4 * workgroup::ENOUGH_TILES - 1, workgroup::workgroups(problem), 256), MAX_DEPTH)
        }
        Schedule::Cooperative(matrices) => (cooperative::wanted_parts(problem, &matrices), 8 * MAX_DEPTH),
        Schedule::Register => (filling(16, register::workgroups(problem), 1024), MAX_DEPTH),
    };
    filling.max(problem.depth.div_ceil(longest))
}
