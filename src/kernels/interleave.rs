//! The copy that puts each pixel's channels side by side.

use super::hooks::Width;
use super::shader::Shader;
use super::{Anchor, Heavy, Kernel};
use crate::graph::{Interleave, Size};

/// The quads of channels that neighbouring invocations take.
const RUN: usize = 4;

impl Heavy for Interleave {
    fn needs_stored(&self, _: usize) -> bool {
        false
    }

    fn longest_run(&self) -> Option<Size> {
        Some(16.into())
    }

    fn build(&self, mut shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        let shape = &anchor.operands[0].view.shape;
        let (plane, quads) = (shape[2] * shape[3], anchor.shape[3] / 4);
        let (blocks, run, by_four) = (plane.div_ceil(4), quads.min(RUN), plane.is_multiple_of(4));
        shader.stays_in_bounds().size("channels", shape[1]).size("quads", quads).size("plane", plane);
        shader.size("blocks", blocks).size("run", run).size("runs", quads.div_ceil(run)).flag("by_four", by_four);
        shader.load_hook(0, if by_four { Width::Four } else { Width::One }).store_hook(Width::Four);
        let count = shape[0] * quads.next_multiple_of(run) * blocks;
        shader.for_each("interleave", &[include_str!("../../shaders/interleave.wgsl")], count, 16.into())
    }

    fn takes_any_integers(&self) -> bool {
        true
    }
}
