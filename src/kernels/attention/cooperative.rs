//! Flash attention on cooperative matrices: when it is chosen, and its workgroup memory.

use super::schedule::Problem;
use crate::graph::FlashOperand;
use crate::kernels::matrices::{Matrices, Room};
use crate::kernels::shader::Shader;
use crate::kernels::{Prologue, Variant};

/// The other rows that are taken at a time, and the columns of an output that are.
const OTHERS: usize = 32;
/// A tile has so many strips of own rows, each one matrix high, and each strip two shares.
const STRIPS: usize = 4;
/// Wider rows leave no registers for the own rows to stay in.
const MAX_WIDTH: usize = 128;
/// With fewer own rows, as when decoding, matrices would be mostly padding.
const LEAST_ROWS: usize = 9;

#[derive(Clone, Copy)]
pub(super) struct Cooperative {
    pub matrices: Matrices,
    widths: [usize; 2],
    /// How many halves are multiplied, and how many summed.
    products: usize,
    sums: usize,
}

impl Cooperative {
    /// `None` if the pass should take another schedule.
    pub fn of(
        shader: &Shader<'_>,
        problem: &Problem,
        operands: &[(FlashOperand, &Prologue)],
        [products, sums]: [usize; 2],
    ) -> Option<Cooperative> {
        use FlashOperand::{Gradient, Key, Query, Result, Value};
        let (limits, dtype) = (shader.limits, operands[0].1.dtype());
        let own = Cooperative { matrices: Matrices::of(dtype, limits)?, widths: problem.widths, products, sums };
        let is_alike = |(role, operand): &(FlashOperand, &Prologue)| {
            operand.dtype() == dtype || !matches!(role, Query | Key | Value | Gradient | Result)
        };
        let has_whole_quads = problem.widths.iter().all(|width| width % 4 == 0);
        let is_possible = sums > 0
            && operands.iter().all(is_alike)
            && problem.widths.iter().all(|&width| width <= MAX_WIDTH)
            && own.matrices.fits(own.room())
            && (1..=limits.subgroup_widths[0].min(OTHERS / 4)).contains(&own.team())
            && (limits.matrices.allow_atomics || has_whole_quads || !shader.stores_atomically());
        let is_wanted = || match Variant::among(Variant::ATTENTION, shader.group.forced) {
            Some(variant) => variant == Variant::AttentionCooperative,
            None => {
                problem.variant == Variant::AttentionWorkgroupTiled && !problem.decoding && problem.own >= LEAST_ROWS
            }
        };
        (is_possible && is_wanted()).then_some(own)
    }

    /// The own rows of one workgroup.
    pub fn tile(&self) -> usize {
        STRIPS * self.matrices.side
    }

    /// The invocations that share an own row.
    fn team(&self) -> usize {
        2 * STRIPS * self.matrices.width / self.tile()
    }

    fn pitches(&self) -> [usize; 2] {
        self.widths.map(|width| self.matrices.pitch(width.next_multiple_of(OTHERS)))
    }

    /// The own rows pass through `staged` before anything else is there.
    fn room(&self) -> Room {
        let [key, value] = self.pitches();
        let streamed = OTHERS * (key + value) + self.sums * self.tile() * self.matrices.pitch(OTHERS);
        Room {
            shares: 2 * STRIPS,
            staged_quads: streamed.max(self.tile() * key.max(value)),
            summed_quads: self.products * self.tile() * (OTHERS / 4 + 1),
        }
    }

    /// Gives its templates their names. `sums` are the halves that are summed.
    pub fn describe(&self, shader: &mut Shader<'_>, sums: &[&str]) {
        self.matrices.describe(shader, self.room());
        let (side, workgroup) = (self.matrices.side, 2 * STRIPS * self.matrices.width);
        shader.stays_in_bounds().constant("team", self.team()).constant("run", OTHERS / 4 / self.team());
        shader.constant("across", OTHERS / 2 / side).constant("other_matrices", OTHERS / side);
        shader.constant("factor_pitch", self.matrices.pitch(OTHERS));
        for ((half, width), pitch) in ["k", "v"].into_iter().zip(self.widths).zip(self.pitches()) {
            let chunks = width.div_ceil(OTHERS);
            shader.constant(format!("{half}_pitch"), pitch).constant(format!("{half}_chunks"), chunks);
            if chunks > 2 && self.matrices.may_be_wide {
                shader.word(format!("{half}_chunks_end"), chunks);
            } else {
                shader.constant(format!("{half}_chunks_end"), chunks);
            }
            shader.constant(format!("{half}_rounds"), (OTHERS * chunks * OTHERS / 4).div_ceil(workgroup));
            shader.constant(format!("{half}_sum"), sums.iter().position(|sum| *sum == half).unwrap_or(0));
        }
    }
}
