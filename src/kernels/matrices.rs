//! Cooperative matrices, as products and attention use them. `shaders/matrices.wgsl` explains shares and sets.

use super::Feature;
use super::shader::Shader;
use crate::backend::Limits;
use crate::dtype::DType;
use crate::graph::Size;

pub(super) const SOURCE: &str = include_str!("../../shaders/matrices.wgsl");

/// The most invocations in a workgroup that every device allows.
const MAX_WORKGROUP: usize = 256;

/// A device's matrices of one dtype.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Matrices {
    pub dtype: DType,
    pub side: usize,
    /// The invocations for each share: the narrower of the two widths at which subgroups are all busy.
    pub width: usize,
    pub may_be_wide: bool,
    workgroup_bytes: usize,
}

/// What a kernel asks of its workgroup.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub shares: usize,
    pub staged_quads: usize,
    pub summed_quads: usize,
    /// Of workgroup memory that the kernel declares itself.
    pub other_bytes: usize,
}

impl Matrices {
    pub fn of(dtype: DType, limits: &Limits) -> Option<Matrices> {
        let [narrowest, widest] = limits.subgroup_widths;
        let (side, width, workgroup_bytes) = (limits.matrices.side, narrowest.max(widest / 2), limits.workgroup_bytes);
        let matrices = Matrices { dtype, side, width, may_be_wide: widest > width, workgroup_bytes };
        (limits.matrices.dtypes.contains(dtype) && width > 0).then_some(matrices)
    }

    /// The quads from one staged row of `len` factors to the next. The 16 bytes between them spread the rows over the
    /// memory banks.
    pub fn pitch(&self, len: usize) -> usize {
        len / 4 + 4 / self.dtype.size()
    }

    /// What so many multiplications count for beside other kernels' work. Matrices of 16 have hardware of their own.
    pub fn work(&self, multiplications: Size) -> Size {
        if self.side == 16 { multiplications / 4 } else { multiplications }
    }

    pub fn fits(&self, room: Room) -> bool {
        let bytes = 4 * self.dtype.size() * room.staged_quads + 16 * room.summed_quads + room.other_bytes;
        room.shares * self.width <= MAX_WORKGROUP && bytes <= self.workgroup_bytes
    }

    /// Gives `matrices.wgsl` its names, and `$F` the factors' type. It must come before any hook is written.
    pub fn describe(&self, shader: &mut Shader<'_>, room: Room) {
        let Matrices { dtype, side, width, may_be_wide, .. } = *self;
        let factor = if dtype.size() == 2 && shader.claim_half(dtype) { "f16" } else { "f32" };
        shader.rely_on(Feature::Matrices(dtype)).define("F", factor);
        shader.define("matrix", format_args!("coop_mat{side}x{side}")).constant("side", side);
        shader.constant("shares", room.shares).constant("width", width).constant("workgroup", room.shares * width);
        shader.flag("may_be_wide", may_be_wide).constant("sets", if may_be_wide { 2 } else { 1 });
        shader.constant("staged_quads", room.staged_quads).constant("summed_quads", room.summed_quads);
        shader.flag("vectors", shader.limits.matrices.load_vectors);
    }
}
