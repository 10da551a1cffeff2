//! The schedule for a matrix times a few vectors, on a GPU: the size of its teams.

use super::form::{Along, Problem, Side};
use super::{SIDES, Scheduled};
use crate::graph::Size;
use crate::kernels::shader::Shader;

/// The most vectors for which it beats tiles.
pub(super) const MOST_VECTORS: usize = 2 * VECTORS;
/// The most vectors that one workgroup takes.
const VECTORS: usize = 4;
const WORKGROUP: usize = 256;

/// Which operand is the matrix.
fn matrix(problem: &Problem) -> usize {
    usize::from(problem.rows <= problem.columns)
}

/// How many invocations share each sum: many, unless the sum is short or the outputs alone fill the device.
fn team(problem: &Problem) -> usize {
    if problem.depth < 32 {
        1
    } else if problem.depth < 256 || problem.batch * problem.counts()[matrix(problem)] >= 1 << 14 {
        16
    } else {
        64
    }
}

fn tile(problem: &Problem, vectors: usize, workgroup: usize) -> [usize; 2] {
    let mut tile = [vectors; 2];
    tile[matrix(problem)] = 4 * workgroup / team(problem);
    tile
}

pub(super) fn workgroups(problem: &Problem) -> Size {
    problem.tiles(tile(problem, VECTORS, WORKGROUP))
}

pub(super) fn schedule(shader: &mut Shader<'_>, problem: &Problem, sides: &[Side; 2]) -> Scheduled {
    let (matrix, team) = (matrix(problem), team(problem));
    let vectors = if shader.is_for_these_sizes { problem.counts()[1 - matrix].fixed().min(VECTORS) } else { VECTORS };
    // A small matrix leaves most of a large workgroup idle.
    let chosen = if problem.counts()[matrix] * team <= WORKGROUP { 64 } else { WORKGROUP };
    let workgroup = shader.candidate(chosen, [64, 128, WORKGROUP]);
    shader.define("matrix", SIDES[matrix]).define("vector", SIDES[1 - matrix]).flag("vectors_are_rows", matrix == 1);
    shader.flag("depth_fastest", sides[matrix].fastest == Along::Depth);
    shader.constant("workgroup", workgroup).constant("team", team).constant("vectors", vectors);
    let mut quads = sides.each_ref().map(Side::by_four);
    quads[1 - matrix].take_if(|along| *along == Along::Outer);
    Scheduled {
        name: "contract_vector",
        sources: &[include_str!("../../../shaders/schedules/vector.wgsl")],
        tile: tile(problem, vectors, workgroup),
        jobs_per_workgroup: 1,
        quads,
        four_columns: matrix == 1,
    }
}
