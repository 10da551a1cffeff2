//! The workgroup-tiled schedule, for GPUs: the shapes of its tiles.

use super::form::{Along, Problem, Side};
use super::{SIDES, Scheduled};
use crate::graph::Size;
use crate::kernels::shader::Shader;

/// With fewer workgroups than this, a large GPU has idle cores.
pub(super) const ENOUGH_TILES: usize = 96;

#[derive(Clone, Copy, PartialEq)]
struct Tiling {
    /// The rows and columns that a workgroup computes.
    tile: [usize; 2],
    /// Those that an invocation computes.
    patch: [usize; 2],
    /// How far along the sum one staged slab reaches.
    slab: usize,
    /// Among how many invocations each patch's sum is shared. Unlike the rest, this changes the order of the sum.
    slices: usize,
}

const fn whole(tile: [usize; 2], patch: [usize; 2], slab: usize) -> Tiling {
    Tiling { tile, patch, slab, slices: 1 }
}

const fn sliced(tile: [usize; 2], slab: usize) -> Tiling {
    Tiling { tile, patch: [4, 4], slab, slices: 4 }
}

// The rule takes the first of a list that fits the device. The last fits any.
const LARGE: &[Tiling] = &[whole([128, 128], [8, 8], 16), whole([128, 128], [8, 8], 8), whole([128, 64], [8, 8], 8)];
const MEDIUM: &[Tiling] = &[whole([64, 64], [8, 4], 16), whole([64, 64], [4, 4], 16), whole([64, 64], [8, 4], 8)];
const FLAT: &[Tiling] = &[whole([32, 128], [8, 4], 16), whole([32, 128], [8, 4], 8)];
const FLATTEST: &[Tiling] = &[whole([16, 128], [4, 4], 16), whole([16, 128], [4, 4], 8)];
const NARROW: &[Tiling] = &[whole([128, 32], [8, 4], 16), whole([128, 32], [8, 4], 8)];
const SMALL: &[Tiling] = &[sliced([32, 32], 32), sliced([16, 32], 32), sliced([32, 32], 16)];

impl Tiling {
    fn threads(&self) -> [usize; 2] {
        [0, 1].map(|index| self.tile[index] / self.patch[index])
    }

    fn workgroup(&self) -> usize {
        self.threads()[0] * self.threads()[1] * self.slices
    }

    /// The quads of one operand's slab, with the padding that `workgroup_tiled.wgsl` explains.
    fn slab_quads(&self, index: usize, side: &Side) -> usize {
        self.tile[index] / 4 * (self.slab + usize::from(side.fastest == Along::Depth))
    }

    /// The quads of workgroup memory: two slabs of each operand, and later the slices' sums.
    fn memory(&self, sides: &[Side; 2]) -> usize {
        let sums = if self.slices > 1 { 4 * self.workgroup() } else { 0 };
        sums.max(2 * (self.slab_quads(0, &sides[0]) + self.slab_quads(1, &sides[1])))
    }
}

/// Whether there is work for enough of the largest tiles, counting the parts into which a long sum is split.
fn is_large(problem: &Problem) -> bool {
    let (tiles, parts) = (problem.tiles([128, 128]), (problem.depth / 1024).min(8));
    problem.rows.min(problem.columns) >= 96 && tiles * if parts >= 4 { parts } else { Size::ONE } >= ENOUGH_TILES
}

/// Larger patches do more arithmetic for each load, as long as there are tiles enough.
fn shapes(problem: &Problem) -> &'static [Tiling] {
    let shapes = match (problem.rows <= 32, problem.columns <= 32) {
        _ if is_large(problem) => return LARGE,
        (true, true) => return SMALL,
        (true, false) if problem.rows <= 16 => FLATTEST,
        (true, false) => FLAT,
        (false, true) => NARROW,
        (false, false) => MEDIUM,
    };
    if problem.tiles(shapes[0].tile) >= ENOUGH_TILES { shapes } else { SMALL }
}

pub(super) fn workgroups(problem: &Problem) -> Size {
    problem.tiles(shapes(problem)[0].tile)
}

pub(super) fn schedule(shader: &mut Shader<'_>, problem: &Problem, sides: &[Side; 2]) -> Scheduled {
    let (shapes, bytes) = (shapes(problem), shader.limits.workgroup_bytes);
    let fits = |shape: &Tiling| 16 * shape.memory(sides) <= bytes;
    let chosen = shapes.iter().copied().find(fits).unwrap_or(shapes[shapes.len() - 1]);
    let neighbours = match shapes {
        LARGE => &MEDIUM[..1],
        MEDIUM => &LARGE[1..],
        SMALL => &[],
        _ => &MEDIUM[..2],
    };
    let shape = shader.candidate(chosen, shapes.iter().chain(neighbours).copied().filter(fits));

    shader.constant("workgroup", shape.workgroup()).constant("slab", shape.slab);
    shader.constant("memory", shape.memory(sides)).constant("slices", shape.slices).flag("sliced", shape.slices > 1);
    for (index, name) in SIDES.into_iter().enumerate() {
        shader.flag(format!("{name}_depth_fastest"), sides[index].fastest == Along::Depth);
        shader.constant(format!("{name}_rounds"), (shape.tile[index] * shape.slab / 4).div_ceil(shape.workgroup()));
        shader.constant(format!("{name}_slab_quads"), shape.slab_quads(index, &sides[index]));
        shader.constant(format!("{name}_threads"), shape.threads()[index]);
        shader.constant(format!("{name}_patch"), shape.patch[index]);
        shader.constant(format!("{name}_patch_quads"), shape.patch[index] / 4);
    }
    Scheduled {
        name: "contract_workgroup",
        sources: &[
            include_str!("../../../shaders/schedules/staging.wgsl"),
            include_str!("../../../shaders/schedules/workgroup_tiled.wgsl"),
        ],
        tile: shape.tile,
        jobs_per_workgroup: 1,
        quads: sides.each_ref().map(Side::by_four),
        four_columns: true,
    }
}
