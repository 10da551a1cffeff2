//! The schedule that multiplies cooperative matrices: the shapes of its tiles.

use super::form::{Along, Presented, Problem, Side};
use super::{SIDES, Scheduled};
use crate::graph::Size;
use crate::kernels::matrices::{self, Matrices, Room};
use crate::kernels::shader::Shader;

/// How far along the sum one staged slab reaches. The order of a sum depends on it.
const SLAB: usize = 32;
/// With fewer workgroups than this, a large GPU has idle cores.
const ENOUGH_TILES: usize = 256;
/// The most matrices of sums that a subgroup keeps in registers.
const MAX_SUMS: usize = 16;
/// Operands with so many elements take longer to read than a second dispatch takes to start.
const LARGE: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
struct Tiling {
    /// The rows and columns that a workgroup computes.
    tile: [usize; 2],
    /// The shares along each.
    grid: [usize; 2],
}

/// Larger tiles do more arithmetic for each load.
const SHAPES: [Tiling; 4] = [
    Tiling { tile: [128, 128], grid: [2, 4] },
    Tiling { tile: [128, 64], grid: [2, 2] },
    Tiling { tile: [64, 128], grid: [1, 4] },
    Tiling { tile: [64, 64], grid: [2, 2] },
];

impl Tiling {
    fn room(&self, matrices: &Matrices) -> Room {
        let shares = self.grid[0] * self.grid[1];
        let staged_quads = (self.tile[0] + self.tile[1]) * matrices.pitch(SLAB);
        Room { shares, staged_quads, summed_quads: shares * matrices.side * matrices.side / 4, other_bytes: 0 }
    }

    /// The matrices along each side of a share.
    fn share(&self, matrices: &Matrices) -> [usize; 2] {
        [0, 1].map(|index| self.tile[index] / self.grid[index] / matrices.side)
    }

    /// Whether the problem is too large for a smaller tile to cover one of its sides.
    fn is_filled_by(&self, problem: &Problem) -> bool {
        self.tile.into_iter().zip(problem.counts()).all(|(side, count)| side == 64 || count > 64)
    }
}

fn shapes(matrices: &Matrices) -> impl Iterator<Item = Tiling> + Clone {
    SHAPES.into_iter().filter(|shape| {
        let [rows, columns] = shape.share(matrices);
        matrices.fits(shape.room(matrices)) && rows * columns <= MAX_SUMS
    })
}

/// Whether the device has room for any tile.
pub(super) fn is_possible(matrices: &Matrices) -> bool {
    shapes(matrices).next().is_some()
}

/// One if the smallest tiles fill a GPU, and else as many as it takes the largest to, as long as each has a good deal to do.
pub(super) fn wanted_parts(problem: &Problem, matrices: &Matrices) -> Size {
    match shapes(matrices).find(|shape| shape.is_filled_by(problem)) {
        Some(largest) if problem.tiles([64, 64]) < ENOUGH_TILES => {
            let filling = Size::from(ENOUGH_TILES).div_ceil(problem.tiles(largest.tile));
            if problem.batch * (problem.rows + problem.columns) * problem.depth >= LARGE {
                return filling.min(problem.depth.div_ceil(4 * SLAB));
            }
            Some(filling.min(problem.depth / (8 * SLAB))).filter(|&parts| parts >= 4).unwrap_or(Size::ONE)
        }
        _ => Size::ONE,
    }
}

pub(super) fn schedule(
    shader: &mut Shader<'_>,
    problem: &Problem,
    Presented { sides, one_depth, .. }: &Presented,
    parts: Size,
    matrices: &Matrices,
) -> Scheduled {
    let suits = |shape: &Tiling| shape.is_filled_by(problem) && parts * problem.tiles(shape.tile) >= ENOUGH_TILES;
    let chosen = shapes(matrices).find(suits).unwrap_or(SHAPES[SHAPES.len() - 1]);
    let shape = shader.candidate(chosen, shapes(matrices));

    let room = shape.room(matrices);
    matrices.describe(shader, room);
    shader.constant("slab", SLAB).constant("slab_matrices", SLAB / matrices.side);
    shader.constant("pitch", matrices.pitch(SLAB)).flag("has_four_steps", *one_depth && problem.depth >= 4);
    for (index, name) in SIDES.into_iter().enumerate() {
        let blocks = shape.tile[index] * SLAB / 16;
        shader.flag(format!("{name}_depth_fastest"), sides[index].fastest == Along::Depth);
        shader.constant(format!("{name}_rounds"), blocks.div_ceil(room.shares * matrices.width));
        shader.constant(format!("{name}_shares"), shape.grid[index]);
        shader.constant(format!("{name}_matrices"), shape.share(matrices)[index]);
    }
    Scheduled {
        name: "contract_cooperative",
        sources: &[matrices::SOURCE, include_str!("../../../shaders/schedules/cooperative.wgsl")],
        tile: shape.tile,
        jobs_per_workgroup: 1,
        quads: sides.each_ref().map(Side::by_four),
        four_columns: true,
    }
}
