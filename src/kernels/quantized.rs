//! Kernels that read a quantized matrix: its rows as floats, and its product with a vector. For more vectors, the schedules
//! of `contract/` load its weights through the same decoding functions.
//!
//! The matrix is the operands from 1 on: its codes, and the rest of its blocks if there is any.

use super::binding::Touch;
use super::hooks::Width;
use super::shader::{Extent, Shader};
use super::{Anchor, Heavy, Kernel, Offset, Variant};
use crate::backend::Limits;
use crate::blocks::BlockType;
use crate::dtype::DType;
use crate::graph::{Dequantize, Size, View};

pub(super) const BLOCKS: &str = include_str!("../../shaders/quantized/blocks.wgsl");

/// With more vectors than this, tiles decode each weight less often.
const MOST_VECTORS: usize = 4;
const MAX_DEPTH: usize = 1 << 20;
const RUN: usize = 32;

/// The codes are read as words. The rest is too, unless it is floats, which may be computed as they are read.
pub(super) fn needs_stored(block: BlockType, operand: usize) -> bool {
    operand == 1 || operand == 2 && !matches!(block, BlockType::Affine4 | BlockType::Affine8)
}

impl Shader<'_> {
    /// Gives `BLOCKS` its names.
    pub(super) fn name_blocks(&mut self, block: BlockType, anchor: &Anchor) {
        self.flag(format!("is_{block}").to_lowercase(), true).constant("apart", block.layout().apart);
        self.flag("has_rest", anchor.operands.len() > 2);
        for (index, name, touch) in [(1, "codes", Touch::ReadFour), (2, "rest", Touch::Read)] {
            let Some(operand) = anchor.operands.get(index) else { continue };
            let read = match operand.stored() {
                Some(value) if operand.dtype() == DType::U8 => self.word_accessor(value, touch),
                _ => self.raw_load_hook(index, operand, Width::One, false),
            };
            self.define(name, read);
        }
    }
}

impl Heavy for Dequantize {
    fn needs_stored(&self, operand: usize) -> bool {
        needs_stored(self.0, operand)
    }

    fn build(&self, mut shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        let (rows, row_quads) = (anchor.operands[1].view.shape[0], anchor.shape[1] / 4);
        shader.stays_in_bounds().name_blocks(self.0, anchor);
        shader.size("row_quads", row_quads).size("last_row", rows - 1).load_hook(0, Width::One);
        if shader.can_store_four() {
            shader.store_hook(Width::Four);
        } else {
            shader.store_hook(Width::One).flag("by_one", true);
        }
        let templates = [BLOCKS, include_str!("../../shaders/quantized/rows.wgsl")];
        let kernel = shader.for_each("dequantize", &templates, anchor.shape[0] * row_quads, 48.into());
        // It reads only the rows that it gives.
        Kernel { bytes_read: anchor.shape[0] * (anchor.shape[1] / self.0.weights() * self.0.bytes() + 4), ..kernel }
    }
}

/// Whether the product of the rows of `a` with a transposed matrix should take the kernel for vectors.
pub(super) fn is_by_vectors(a: &View, forced: u32) -> bool {
    let is_wanted = match Variant::among(Variant::MATMUL, forced) {
        Some(variant) => variant == Variant::MatmulVector,
        None => a.shape[0] <= MOST_VECTORS,
    };
    is_wanted && a.aligned && a.strides[1] == 1 && a.strides[0].is_multiple_of(4) && a.shape[1] <= MAX_DEPTH
}

/// The invocations that share a sum, and those of a workgroup.
fn team(runs: Size, limits: &Limits, forced: u32) -> (usize, usize) {
    if limits.software && Variant::among(Variant::MATMUL, forced).is_none() {
        return (1, 8);
    }
    ([8, 16].into_iter().find(|&team| runs <= team).unwrap_or(32), 128)
}

pub(super) fn by_vectors(mut shader: Shader<'_>, block: BlockType, anchor: &Anchor) -> Kernel {
    let (a, rows) = (&anchor.operands[0], anchor.shape[1]);
    let (vectors, depth) = (a.view.shape[0], a.view.shape[1]);
    let (team, workgroup) = team(depth / RUN, shader.limits, shader.group.forced);
    let workgroup = shader.candidate(workgroup, [64, 256].into_iter().filter(|_| team > 1));
    shader.stays_in_bounds().name_blocks(block, anchor);
    let (read, offset) = (shader.raw_load_hook(0, a, Width::Four, false), shader.offset(&Offset::of(&a.view)));
    shader.define("a_read", read).define("a_offset", offset).size("a_stride", a.view.strides[0]);
    shader.size_or_one("vectors", vectors).size("rows", rows).size("runs", depth / RUN);
    shader.constant("team", team).constant("workgroup", workgroup).flag("has_teams", team > 1).store_hook(Width::One);
    let workgroups = vectors * rows.div_ceil(4 * workgroup / team);
    let extent = Extent { name: "quantized_vector", workgroups, work: vectors * rows * depth * 4 };
    shader.finish(&[BLOCKS, include_str!("../../shaders/quantized/vector.wgsl")], extent)
}
