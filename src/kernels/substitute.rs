//! Small triangular systems, one right-hand side an invocation.

use super::shader::Shader;
use super::{Anchor, Heavy, Kernel};
use crate::graph::Substitute;

impl Heavy for Substitute {
    fn needs_stored(&self, operand: usize) -> bool {
        operand == 0
    }

    fn build(&self, mut shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        let (n, columns) = (anchor.shape[anchor.shape.len() - 2].fixed(), anchor.shape[anchor.shape.len() - 1]);
        let count = shader.group.len / n;
        shader.constant("n", n).size_or_one("columns", columns);
        shader.flag("upper", self.upper).flag("unit", self.unit).scalar_hooks();
        shader.for_each(
            "substitute",
            &[include_str!("../../shaders/linalg/substitute.wgsl")],
            count,
            (4 * n * n).into(),
        )
    }
}
