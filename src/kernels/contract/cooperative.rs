//! The schedule that multiplies `f16` as cooperative matrices: the shapes of its tiles.

use super::form::{Along, Problem, Side};
use super::{SIDES, Scheduled, workgroup};
use crate::kernels::Feature;
use crate::kernels::shader::Shader;

/// The most invocations in a workgroup that every device allows.
const MAX_WORKGROUP: usize = 256;
/// The halves after each row of a slab. They spread the rows over the memory banks, and keep them aligned to 16 bytes.
const PADDING: usize = 8;

/// Sizes, counted in matrices.
#[derive(Clone, Copy, PartialEq)]
struct Tiling {
    tile: [usize; 2],
    slab: usize,
}

const SHAPES: [Tiling; 5] = [
    Tiling { tile: [8, 8], slab: 2 },
    Tiling { tile: [8, 8], slab: 1 },
    Tiling { tile: [8, 4], slab: 2 },
    Tiling { tile: [4, 4], slab: 2 },
    Tiling { tile: [4, 4], slab: 1 },
];

/// `None` if the device has no matrices, or no room for them.
pub(super) fn schedule(shader: &mut Shader<'_>, problem: &Problem, sides: &[Side; 2]) -> Option<Scheduled> {
    let limits = shader.limits;
    let side = limits.matrix_side?;
    // The workgroup has a subgroup for each share of the tile, at the narrower of two widths. If the driver picks the
    // wider, each takes two shares. If it picks a narrower still, those that are left over only help to load.
    let [narrowest, widest] = limits.subgroup_widths;
    let width = narrowest.max(widest / 2);
    let (shares, may_be_wide) = (MAX_WORKGROUP.checked_div(width).filter(|&count| count >= 4)?.min(8), widest > width);
    let grid = [2, shares / 2];
    // The rows of an operand's slab, and the distance between them.
    let layout = |shape: &Tiling, index: usize| match sides[index].fastest {
        Along::Depth => (shape.tile[index] * side, shape.slab * side + PADDING),
        Along::Outer => (shape.slab * side, shape.tile[index] * side + PADDING),
    };
    let fits = |shape: &Tiling| {
        let halves: usize = [0, 1].map(|index| layout(shape, index)).iter().map(|(rows, pitch)| rows * pitch).sum();
        let sums = shape.tile[0] * shape.tile[1] / shares;
        sums <= 16 && 2 * 2 * halves + 4 * shares * side * side <= limits.workgroup_bytes
    };
    let large = workgroup::is_large(problem);
    let chosen = SHAPES.into_iter().filter(fits).find(|shape| large || shape.tile == [4, 4])?;
    let shape = shader.candidate(chosen, SHAPES.into_iter().filter(fits));

    let tile = shape.tile.map(|matrices| matrices * side);
    workgroup::stage(shader, tile, shape.slab * side, shares * width, sides);
    shader.rely_on(Feature::Matrices).define("matrix", format_args!("coop_mat{side}x{side}")).constant("side", side);
    shader.constant("shares", shares).constant("width", width).flag("may_be_wide", may_be_wide);
    shader.define("sets", if may_be_wide { 2 } else { 1 });
    for (index, name) in SIDES.into_iter().enumerate() {
        let (rows, pitch) = layout(&shape, index);
        shader.constant(format!("{name}_pitch"), pitch).constant(format!("{name}_slab_halves"), rows * pitch);
        shader.constant(format!("{name}_shares"), grid[index]);
        shader.constant(format!("{name}_matrices"), shape.tile[index] / grid[index]);
        // `a` is row-major if it runs along the sum, and `b` if it doesn't.
        let row_major = (sides[index].fastest == Along::Depth) == (index == 0);
        shader.define(format!("{name}_loader"), if row_major { "coopLoadT" } else { "coopLoad" });
    }
    Some(Scheduled {
        name: "contract_cooperative",
        sources: &[
            include_str!("../../../shaders/schedules/staging.wgsl"),
            include_str!("../../../shaders/schedules/cooperative.wgsl"),
        ],
        tile,
        jobs_per_workgroup: 1,
        quads: sides.each_ref().map(Side::by_four),
        four_columns: true,
    })
}
