//! A copy of a value's words, as the elements of another dtype. No element passes through a float, so a NaN keeps its bits.

use super::binding::Touch;
use super::shader::Shader;
use super::{Anchor, Heavy, Kernel};
use crate::graph::{Reinterpret, Size};

impl Heavy for Reinterpret {
    fn build(&self, mut shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        let result = shader.group.outputs[0].value;
        for (source, _) in anchor.operands[0].expr.reads() {
            let read = shader.word_accessor(source, Touch::Read);
            shader.define("read", read);
        }
        let (write, words) =
            (shader.word_accessor(result, Touch::Write), shader.context.inst(result).bytes().div_ceil(4));
        shader.define("write", write);
        shader.for_each("reinterpret", &[include_str!("../../shaders/reinterpret.wgsl")], words, Size::ONE)
    }
}
