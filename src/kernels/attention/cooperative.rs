//! Flash attention on cooperative matrices: when it is chosen, and its workgroup memory.

use super::schedule::Problem;
use crate::graph::{FlashOperand, FlashPass};
use crate::kernels::matrices::{Matrices, Room};
use crate::kernels::shader::Shader;
use crate::kernels::{Prologue, Variant};

/// The other rows that are taken at a time, and the columns of an output that are.
const OTHERS: usize = 32;
/// A tile has so many strips of own rows, each one matrix high, and each strip two shares.
const STRIPS: usize = 4;
/// Wider rows leave no registers for the own rows to stay in.
const MAX_WIDTH: usize = 128;
/// The chunks of own rows, in both halves together, that fit the registers of AMD's cards. Their matrices hold each factor
/// twice over.
const MOST_RESIDENT_CHUNKS: usize = 4;
/// Of what the gradients of keys keep for each query.
const SUMMARY_BYTES: usize = 16;
/// With fewer own rows, as when decoding, matrices would be mostly padding.
const LEAST_ROWS: usize = 9;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Cooperative {
    pub matrices: Matrices,
    widths: [usize; 2],
    by_key: bool,
    /// How many halves are multiplied, and how many summed.
    products: usize,
    sums: usize,
    /// The half of the own rows that stays in workgroup memory.
    parked: Option<usize>,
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
        let (matrices, by_key) = (Matrices::of(dtype, limits)?, problem.pass == FlashPass::KeyGradient);
        let own = Cooperative { matrices, widths: problem.widths, by_key, products, sums, parked: None };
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

    /// The rule's choice of parking the wider half or not, and then the other choice, if there is one.
    pub fn choices(self) -> (Cooperative, Option<Cooperative>) {
        let frugal = Cooperative { parked: Some(usize::from(self.widths[1] >= self.widths[0])), ..self };
        let chunks: usize = self.widths[..self.products].iter().map(|width| width.div_ceil(OTHERS)).sum();
        if chunks <= MOST_RESIDENT_CHUNKS || !self.matrices.fits(frugal.room()) {
            (self, None)
        } else if self.matrices.may_be_wide {
            (frugal, Some(self))
        } else {
            (self, Some(frugal))
        }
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

    /// The quads of `staged` before what is parked. The own rows pass through them before anything else is there.
    fn passing_quads(&self) -> usize {
        let [key, value] = self.pitches();
        let streamed = OTHERS * (key + value) + self.sums * self.tile() * self.matrices.pitch(OTHERS);
        streamed.max(self.tile() * key.max(value))
    }

    fn room(&self) -> Room {
        Room {
            shares: 2 * STRIPS,
            staged_quads: self.passing_quads() + self.parked.map_or(0, |half| self.tile() * self.pitches()[half]),
            summed_quads: self.products * self.tile() * (OTHERS / 4 + 1),
            other_bytes: if self.by_key { OTHERS * SUMMARY_BYTES } else { size_of::<u32>() },
        }
    }

    /// Gives its templates their names. `sums` are the halves that are summed.
    pub fn describe(&self, shader: &mut Shader<'_>, sums: &[&str]) {
        self.matrices.describe(shader, self.room());
        let (side, workgroup) = (self.matrices.side, 2 * STRIPS * self.matrices.width);
        shader.stays_in_bounds().constant("team", self.team()).constant("run", OTHERS / 4 / self.team());
        shader.constant("across", OTHERS / 2 / side).constant("other_matrices", OTHERS / side);
        shader.constant("factor_pitch", self.matrices.pitch(OTHERS)).flag("frugal", self.parked.is_some());
        for (index, half) in ["k", "v"].into_iter().enumerate() {
            let (chunks, pitch) = (self.widths[index].div_ceil(OTHERS), self.pitches()[index]);
            let is_parked = self.parked == Some(index);
            shader.flag(format!("parks_{half}"), is_parked);
            shader.constant(format!("{half}_own_start"), if is_parked { self.passing_quads() } else { 0 });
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
