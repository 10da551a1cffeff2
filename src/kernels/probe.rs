//! The autotuner's own kernels, which make up inputs and compare results on the device.

use super::{Argument, Code, Kernel};
use crate::dtype::DType;

const FILL: &str =
    concat!(include_str!("../../shaders/probe/common.wgsl"), include_str!("../../shaders/probe/fill.wgsl"));
const COMPARE: &str =
    concat!(include_str!("../../shaders/probe/common.wgsl"), include_str!("../../shaders/probe/compare.wgsl"));

const WORKGROUP: usize = 64;
/// With this many, a comparison's loops stay short enough for a buffer of `MAX_BYTES`.
const COMPARING_WORKGROUPS: usize = 64;
const FILLING_WORKGROUPS: usize = 1024;

pub(crate) const MAX_BYTES: usize = 512 << 20;
/// The words that a comparison writes: triples, whose sums are a [`Tally`].
pub(crate) const COUNTS: usize = 3 * WORKGROUP * COMPARING_WORKGROUPS;

/// Made-up contents for a buffer.
#[derive(Clone, Copy)]
pub(crate) struct Filling {
    pub dtype: DType,
    pub bytes: usize,
    pub seed: u32,
    pub spread: Spread,
}

/// Which floats are made up.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spread {
    /// Near one, and of either sign.
    NearOne,
    /// Small and positive, which roots and exponentials survive.
    Gentle,
    /// Of any size, and NaN too. Many an `f32` lies halfway between two halves.
    Wide,
}

/// What a comparison found, in words.
#[derive(Default)]
pub(crate) struct Tally {
    pub wrong: u64,
    /// Those that the first kernel changed.
    pub written: u64,
    /// Those of them that are finite and unlike the word before, and so would show a mistake.
    pub telling: u64,
}

impl Tally {
    pub fn of(counts: &[u32]) -> Tally {
        let sum = |first: usize| counts.iter().skip(first).step_by(3).map(|&count| u64::from(count)).sum();
        Tally { wrong: sum(0), written: sum(1), telling: sum(2) }
    }
}

impl Filling {
    /// The kernel that writes it to its one buffer.
    pub fn fill(&self) -> Kernel {
        let workgroups = self.bytes.div_ceil(64 * WORKGROUP).clamp(1, FILLING_WORKGROUPS);
        self.kernel("fill", FILL, &[true], workgroups, [0, 0])
    }

    /// The kernel that compares two buffers that started with it, and writes counts to a third from `first_count` on.
    /// A float may be off by `tolerance` times one more than its magnitude. Anything else must have the same bits.
    pub fn compare(&self, tolerance: f32, first_count: usize) -> Kernel {
        let last = [tolerance.to_bits(), first_count as u32];
        self.kernel("compare", COMPARE, &[false, false, true], COMPARING_WORKGROUPS, last)
    }

    fn kernel(&self, name: &'static str, source: &str, writable: &[bool], workgroups: usize, last: [u32; 2]) -> Kernel {
        // A float has a random mantissa, so that sums in another order round differently, and one of four exponents.
        let (mask, base) = match (self.dtype, self.spread == Spread::Gentle) {
            (DType::F32, _) if self.spread == Spread::Wide => (0xffff_f001, 0),
            (DType::BF16 | DType::F16, _) if self.spread == Spread::Wide => (u32::MAX, 0),
            (DType::F32, false) => (0x81ff_ffff, 0x3e00_0000),
            (DType::F32, true) => (0x01ff_ffff, 0x3c00_0000),
            (DType::BF16, false) => (0x81ff_81ff, 0x3e00_3e00),
            (DType::BF16, true) => (0x01ff_01ff, 0x3c00_3c00),
            (DType::F16, false) => (0x8fff_8fff, 0x3000_3000),
            (DType::F16, true) => (0x0fff_0fff, 0x2000_2000),
            (DType::I32 | DType::I64, gentle) => (if gentle { 15 } else { 1023 }, 0),
            (DType::U8 | DType::I8, gentle) => (if gentle { 0x0f0f_0f0f } else { u32::MAX }, 0),
            (DType::Bool, _) => (0x0101_0101, 0),
        };
        let exponent = match self.dtype {
            DType::F32 => 0x7f80_0000,
            DType::BF16 => 0x7f80,
            DType::F16 => 0x7c00,
            DType::I64 | DType::I32 | DType::I8 | DType::U8 | DType::Bool => 0,
        };
        let words = self.bytes.div_ceil(4);
        let (chunk, tail) = (words.div_ceil(workgroups), u32::MAX >> (8 * (4 * words - self.bytes)));
        let first = [words as u32, chunk as u32, self.seed, mask, base, tail, exponent];
        let code = Code::new(source, writable.to_vec(), [workgroups, 1, 1].map(Into::into), (16 * words).into());
        let arguments = first.into_iter().chain(last).map(Argument::constant).collect();
        Kernel::of_shader(name, code, (0..writable.len()).collect(), arguments)
    }
}
