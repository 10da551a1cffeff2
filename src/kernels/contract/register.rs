//! The register-tiled schedule, for software adapters: the shapes of its patches.

use super::form::{Along, Presented, Problem, Side};
use super::{SIDES, Scheduled};
use crate::graph::Size;
use crate::kernels::shader::Shader;

/// The invocations of a workgroup: one SIMD vector of a software adapter.
const LANES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
struct Tiling {
    /// The operand whose rows the lanes share.
    shared: usize,
    /// How many of those rows a patch has, and how many of the other operand's.
    rows: usize,
    own: usize,
    /// The steps of the sum in one turn of the loop.
    unroll: usize,
}

impl Tiling {
    fn patch(&self) -> [usize; 2] {
        if self.shared == 0 { [self.rows, self.own] } else { [self.own, self.rows] }
    }

    fn tile(&self) -> [usize; 2] {
        let mut tile = self.patch();
        tile[1 - self.shared] *= LANES;
        tile
    }

    fn quads(&self, sides: &[Side; 2]) -> [Option<Along>; 2] {
        let run = |index: usize, along| if along == Along::Depth { self.unroll } else { self.patch()[index] };
        [0, 1].map(|index| sides[index].by_four().filter(|&along| run(index, along).is_multiple_of(4)))
    }

    /// Roughly, the instructions that lavapipe runs for `problem`.
    fn cost(&self, problem: &Problem, sides: &[Side; 2]) -> usize {
        let quads = self.quads(sides);
        let (shared_load, own_load) =
            (if quads[self.shared].is_some() { 6 } else { 14 }, if quads[1 - self.shared].is_some() { 28 } else { 60 });
        let [count, own_count] = [self.shared, 1 - self.shared].map(|side| problem.counts()[side].fixed());
        let (tiles, columns) = (count.div_ceil(self.rows), own_count.div_ceil(self.own * LANES));
        let row = 4 + self.unroll * (shared_load + self.own) + 3 * self.own;
        let turn = tiles * (50 + self.unroll * self.own * own_load) + count * row;
        let store = if self.patch()[1].is_multiple_of(4) { 50 } else { 90 };
        columns * (problem.depth.fixed().div_ceil(self.unroll) * turn + tiles * (400 + self.rows * self.own * store))
    }
}

/// The most sums in a patch. Compiling takes longer than in proportion, which a small product would never win back.
/// One that loads its columns an element at a time has more to gain.
fn most_sums(problem: &Problem, sides: &[Side; 2]) -> usize {
    if problem.work() >= if sides[1].quads { 1 << 26 } else { 1 << 25 } { 128 } else { 64 }
}

/// The cheapest shapes for sizes that are constants, the best first.
fn fitted(problem: &Problem, sides: &[Side; 2]) -> Vec<Tiling> {
    let unroll = if !problem.depth.is_multiple_of(4) && problem.depth.is_multiple_of(3) { 3 } else { 4 };
    let mut shapes = Vec::new();
    for shared in [0, 1] {
        let count = problem.counts()[shared].fixed();
        for (most_rows, own) in [(32, 4), (16, 4), (32, 2), (16, 2), (16, 1)] {
            let rows = count.div_ceil(count.div_ceil(most_rows));
            let rows = if count.is_multiple_of(4) { rows.next_multiple_of(4) } else { rows };
            let shape = Tiling { shared, rows, own, unroll };
            if !shapes.contains(&shape) {
                shapes.push(shape);
            }
        }
    }
    shapes.sort_by_key(|shape| shape.cost(problem, sides));
    shapes
}

/// A shape that suits most sizes, for those that come at run time.
fn general(problem: &Problem, sides: &[Side; 2]) -> Tiling {
    let shared = usize::from(problem.columns < LANES);
    let own = if problem.counts()[1 - shared] <= 2 * LANES && shared == 0 { 2 } else { 4 };
    // One row is every step of a language model's decoding, and deserves its own source.
    let rows = if problem.counts()[shared] == 1 { 1 } else { most_sums(problem, sides) / 4 };
    Tiling { shared, rows, own, unroll: 4 }
}

pub(super) fn workgroups(problem: &Problem) -> Size {
    problem.tiles([16, 4 * LANES])
}

pub(super) fn schedule(shader: &mut Shader<'_>, problem: &Problem, form: &Presented, parts: Size) -> Scheduled {
    let (sides, specialize) = (&form.sides, shader.is_for_these_sizes);
    let shape = if specialize {
        let shapes = fitted(problem, sides);
        let chosen = shapes.iter().copied().find(|shape| shape.rows * shape.own <= most_sums(problem, sides));
        shader.candidate(chosen.unwrap_or(general(problem, sides)), shapes.into_iter().take(2))
    } else {
        general(problem, sides)
    };

    let (patch, quads) = (shape.patch(), shape.quads(sides));
    for (name, size) in SIDES.into_iter().zip(patch) {
        shader.constant(format!("{name}_patch"), size).constant(format!("{name}_patch_quads"), size / 4);
    }
    shader.define("shared", SIDES[shape.shared]).define("own", SIDES[1 - shape.shared]);
    shader.flag("rows_shared", shape.shared == 0).constant("workgroup", LANES).constant("unroll", shape.unroll);
    let bunch = [4, 5, 3, 2].into_iter().find(|&bunch| shape.rows.is_multiple_of(bunch)).unwrap_or(1);
    shader.constant("bunch", bunch).constant("bunches", shape.rows / bunch);
    // The length of a part is a multiple of four, and not of three.
    let even = specialize && form.one_depth && problem.depth.is_multiple_of(shape.unroll);
    let even = even && (parts == 1 || shape.unroll == 4);
    shader.flag("ragged", !even && !quads.contains(&Some(Along::Depth)));
    // Never a constant, with which the driver would remove the bunches' `if`s.
    shader.word("shared_count", problem.counts()[shape.shared]);
    Scheduled {
        name: "contract_register",
        sources: &[include_str!("../../../shaders/schedules/register_tiled.wgsl")],
        tile: shape.tile(),
        jobs_per_workgroup: 1,
        quads,
        four_columns: patch[1].is_multiple_of(4),
    }
}
