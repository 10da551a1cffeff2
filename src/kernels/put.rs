//! Writes at places that data decides. The store hook knows the target, and whether it adds or is conditional.

use super::shader::Shader;
use super::{Anchor, Heavy, Kernel};
use crate::graph::{Put, Size};

impl Heavy for Put {
    fn needs_stored(&self, operand: usize) -> bool {
        !matches!(operand, 1 | 2)
    }

    fn build(&self, mut shader: Shader<'_>, _: &Anchor) -> Kernel {
        let count = shader.group.len;
        shader.scalar_hooks();
        shader.for_each("put", &[include_str!("../../shaders/put.wgsl")], count, Size::ONE)
    }
}
