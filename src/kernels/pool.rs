//! Max pooling: where each window's maximum is, and the gradient's way back there.

use super::hooks::Width;
use super::shader::{Shader, wgsl_type};
use super::{Anchor, Heavy, Kernel};
use crate::graph::{Size, Unpool, Window, WindowArgmax};

impl Heavy for WindowArgmax {
    fn needs_stored(&self, _: usize) -> bool {
        self.0.kernel != self.0.stride
    }

    fn picks_an_element(&self) -> bool {
        true
    }

    fn build(&self, shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        build_argmax(shader, anchor, &self.0)
    }
}

impl Heavy for Unpool {
    fn needs_stored(&self, _: usize) -> bool {
        self.0.kernel != self.0.stride
    }

    fn build(&self, shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        build_unpool(shader, anchor, &self.0)
    }
}

impl Shader<'_> {
    /// Names a window, and the planes that it slides over and gives. A model has few windows, so they are constants.
    pub(super) fn window(&mut self, window: &Window, input: &[Size], output: &[Size]) -> &mut Self {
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

/// Defines the hooks, and returns how many results an invocation takes: four, if its `places` are few and `wanted`.
fn hooks(shader: &mut Shader<'_>, places: usize, wanted: bool) -> usize {
    let store_quads = wanted && places <= 16 && shader.group.len.is_multiple_of(4) && shader.can_store_four();
    shader.load_hook(0, Width::One).load_hook(1, Width::One).flag("store_quads", store_quads);
    shader.store_hook(if store_quads { Width::Four } else { Width::One });
    if store_quads { 4 } else { 1 }
}

fn build_argmax(mut shader: Shader<'_>, anchor: &Anchor, window: &Window) -> Kernel {
    let (count, operand) = (shader.group.len, &anchor.operands[0]);
    let (input, output) = (&operand.view.shape, &anchor.shape);
    let ty = wgsl_type(operand.dtype());
    // On a GPU, neighbouring invocations should read neighbouring windows.
    let (places, software) = (window.kernel[0] * window.kernel[1], shader.limits.software);
    let width = hooks(&mut shader, places, software);
    let inside = |axis: usize| {
        let last = (output[output.len() - 2 + axis] - 1) * window.stride[axis];
        let end = last + (window.kernel[axis] - 1) * window.dilation[axis];
        window.padding[axis] == 0 && end < input[input.len() - 2 + axis]
    };
    shader.window(window, input, output).constant("width", width).define("all_inside", inside(0) && inside(1));
    shader.define("displaces", format!("displaces_{ty}")).define("lowest", format!("lowest_{ty}"));
    let template = include_str!("../../shaders/window_argmax.wgsl");
    shader.for_each("window_argmax", &[template], count / width, (8 * places * width).into())
}

fn build_unpool(mut shader: Shader<'_>, anchor: &Anchor, window: &Window) -> Kernel {
    let count = shader.group.len;
    shader.window(window, &anchor.shape, &anchor.operands[0].view.shape);
    // Along an axis, the windows that hold one input start at these many places.
    let [rows, columns] = [0, 1].map(|axis| match window.dilation[axis] {
        1 => (window.kernel[axis].div_ceil(window.stride[axis]), window.stride[axis]),
        dilation => (window.kernel[axis], dilation),
    });
    let width = hooks(&mut shader, rows.0 * columns.0, true);
    // The most neighbours that always lie in the same windows.
    let sizes = [width.into(), window.stride[1].into(), window.padding[1].into(), anchor.shape[anchor.shape.len() - 1]];
    let together =
        |&bunch: &usize| window.dilation[1] == 1 && sizes.iter().all(|size: &Size| size.is_multiple_of(bunch));
    let bunch = [4, 2].into_iter().find(together).unwrap_or(1);
    shader.constant("bunch", bunch).constant("looks", width / bunch);
    shader.constant("covers_y", rows.0).constant("hop_y", rows.1);
    shader.constant("covers_x", columns.0).constant("hop_x", columns.1);
    let template = include_str!("../../shaders/unpool.wgsl");
    shader.for_each("unpool", &[template], count / width, (8 * rows.0 * columns.0 * width).into())
}
