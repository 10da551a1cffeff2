//! The sums over paths that connectionist temporal classification needs.

use super::binding::Touch;
use super::hooks::Width;
use super::shader::{Extent, Shader};
use super::{Anchor, Heavy, Kernel};
use crate::graph::Lattice;

impl Heavy for Lattice {
    fn build(&self, mut shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        let (shape, result) = (&anchor.operands[0].view.shape, shader.group.outputs[0].value);
        let (read, write) = (shader.accessor(result, Touch::Read), shader.accessor(result, Touch::Write));
        shader.define("read", read).define("write", write).constant("workgroup", Lattice::WORKGROUP);
        shader.word("paths", shape[0]).word("steps", shape[1]).word("states", shape[2]);
        (0..3).for_each(|operand| _ = shader.load_hook(operand, Width::One));
        let extent = Extent { name: "lattice", workgroups: shape[0], work: anchor.operands[0].view.numel() * 128 };
        shader.finish(&[include_str!("../../shaders/lattice.wgsl")], extent)
    }
}
