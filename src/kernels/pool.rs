//! Max pooling: where each window's maximum is, and the gradient's way back there.

use super::shader::Shader;
use super::{Anchor, Kernel};
use crate::graph::Window;

impl Shader<'_> {
    /// Names a window, and the planes that it slides over and gives. A model has few windows, so they are constants.
    pub(super) fn window(&mut self, window: &Window, input: &[usize], output: &[usize]) -> &mut Self {
        for (axis, suffix) in ["y", "x"].into_iter().enumerate() {
            self.constant(format!("kernel_{suffix}"), window.kernel[axis]);
            self.constant(format!("stride_{suffix}"), window.stride[axis]);
            self.constant(format!("padding_{suffix}"), window.padding[axis]);
            self.constant(format!("dilation_{suffix}"), window.dilation[axis]);
            self.size(format!("input_{suffix}"), input[input.len() - 2 + axis]);
            self.size(format!("output_{suffix}"), output[output.len() - 2 + axis]);
        }
        self
    }
}

pub(super) fn build_argmax(mut shader: Shader<'_>, anchor: &Anchor, window: &Window) -> Kernel {
    let (count, operand) = (shader.group.len, &anchor.operands[0]);
    let ty = super::shader::wgsl_type(operand.expr.steps()[operand.expr.result].1);
    shader.window(window, &operand.view.shape, &anchor.shape).define("T", ty).scalar_hooks();
    shader.define("displaces", format!("displaces_{ty}")).define("lowest", format!("lowest_{ty}"));
    let cost = 8 * window.kernel[0] * window.kernel[1];
    shader.for_each("window_argmax", include_str!("../../shaders/window_argmax.wgsl"), count, cost)
}

pub(super) fn build_unpool(mut shader: Shader<'_>, anchor: &Anchor, window: &Window) -> Kernel {
    let count = shader.group.len;
    shader.window(window, &anchor.shape, &anchor.operands[0].view.shape).scalar_hooks();
    // Along an axis, the windows that hold one input start at these many places.
    let [rows, columns] = [0, 1].map(|axis| match window.dilation[axis] {
        1 => (window.kernel[axis].div_ceil(window.stride[axis]), window.stride[axis]),
        dilation => (window.kernel[axis], dilation),
    });
    shader
        .constant("covers_y", rows.0)
        .constant("hop_y", rows.1)
        .constant("covers_x", columns.0)
        .constant("hop_x", columns.1);
    shader.for_each("unpool", include_str!("../../shaders/unpool.wgsl"), count, 8 * rows.0 * columns.0)
}
