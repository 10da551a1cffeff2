//! The forms: how the operands of a matrix product or a convolution are seen as matrices.

use crate::graph::{ConvPass, Dim, Form, Size, View, Window, coalesce, count};
use crate::kernels::Offset;
use crate::kernels::shader::Shader;

/// `batch` products of `[rows, depth]` by `[depth, columns]`.
#[derive(Clone, Copy)]
pub(super) struct Problem {
    pub batch: Size,
    pub rows: Size,
    pub columns: Size,
    pub depth: Size,
}

impl Problem {
    pub fn new(form: &Form, a: &[Size], b: &[Size], result: &[Size]) -> Problem {
        let Form::Conv { pass, window, groups } = *form else {
            let (batch, matrix) = a.split_at(a.len() - 2);
            return Problem { batch: count(batch), rows: matrix[0], depth: matrix[1], columns: b[b.len() - 1] };
        };
        let pixels = |shape: &[Size]| shape[0] * shape[2] * shape[3];
        let taps = |weight: &[Size]| count(&weight[1..]);
        match pass {
            ConvPass::Forward => {
                Problem { batch: groups.into(), rows: a[0] / groups, columns: pixels(result), depth: taps(a) }
            }
            ConvPass::WeightGradient => {
                let columns = b[1] / groups * result[2] * result[3];
                Problem { batch: groups.into(), rows: result[0] / groups, columns, depth: pixels(a) }
            }
            ConvPass::InputGradient => {
                let cells = [0, 1].map(|axis| result[2 + axis].div_ceil(window.stride[axis]));
                let taps = [0, 1].map(|axis| window.kernel[axis].div_ceil(tap_step(&window, axis)));
                let (batch, depth) = (groups * window.stride[0] * window.stride[1], a[0] / groups * taps[0] * taps[1]);
                Problem { batch: batch.into(), rows: a[1], columns: result[0] * cells[0] * cells[1], depth }
            }
        }
    }

    /// Its multiplications.
    pub fn work(&self) -> Size {
        self.batch * self.rows * self.columns * self.depth
    }

    pub fn tiles(&self, tile: [usize; 2]) -> Size {
        self.batch * self.rows.div_ceil(tile[0]) * self.columns.div_ceil(tile[1])
    }

    /// The rows of `a` and the columns of `b`.
    pub fn counts(&self) -> [Size; 2] {
        [self.rows, self.columns]
    }
}

/// The second operand, which is `b` itself unless that is quantized. It is then a view of the weights that `b` stands for.
pub(super) fn second_operand(form: &Form, a: &View, b: &View, result: &[Size]) -> View {
    let Form::Quantized { transposed, .. } = *form else { return b.clone() };
    let (depth, columns) = (a.shape[1], result[1]);
    let strides = if transposed { [Size::ONE, depth] } else { [columns, Size::ONE] };
    View { shape: [depth, columns][..].into(), strides: strides[..].into(), offset: None, aligned: true }
}

/// The distance between the taps of a strided window that fall on one input.
fn tap_step(window: &Window, axis: usize) -> usize {
    let (stride, dilation) = (window.stride[axis], window.dilation[axis]);
    (1..stride).find(|step| (step * dilation).is_multiple_of(stride)).unwrap_or(stride)
}

/// A form, once its template has been given its names.
pub(super) struct Presented {
    pub source: &'static str,
    pub sides: [Side; 2],
    /// How many neighbouring columns are neighbours in the result.
    pub result_run: Size,
    /// Whether the sums of every product in the batch are as long as `Problem::depth`.
    pub one_depth: bool,
}

pub(super) fn present(shader: &mut Shader<'_>, form: &Form, [a, b]: [&View; 2], result: &[Size]) -> Presented {
    for (side, view) in [("a", a), ("b", b)] {
        let offset = shader.offset(&Offset::of(view));
        shader.define(format!("{side}_offset"), offset);
    }
    match form {
        Form::Matmul | Form::Quantized { .. } => matmul(shader, a, b),
        Form::Conv { pass, window, groups } => conv(shader, [a, b], result, *pass, window, *groups),
    }
}

/// A direction within an operand: its rows or columns, or the axis that is summed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Along {
    Outer,
    Depth,
}

/// How an operand lies in memory.
pub(super) struct Side {
    /// The direction in which neighbours are closest.
    pub fastest: Along,
    /// Whether it can be read four at a time in that direction.
    pub quads: bool,
}

impl Side {
    /// An operand that is a strided matrix, with `others` as the strides of its batch.
    fn strided(view: &View, outer: Dim, depth: Dim, others: &[Size]) -> Side {
        let (fastest, run, across) =
            if depth.1 == 1 || outer.1 == 0 { (Along::Depth, depth, outer) } else { (Along::Outer, outer, depth) };
        let is_aligned = || view.aligned && others.iter().chain([&across.1]).all(|stride| stride.is_multiple_of(4));
        Side { fastest, quads: run.1 == 1 && run.0 % 4 == 0 && is_aligned() }
    }

    /// The direction in which it can be read four at a time, if there is one.
    pub fn by_four(&self) -> Option<Along> {
        self.quads.then_some(self.fastest)
    }
}

fn stride(shader: &mut Shader<'_>, name: String, stride: Size) {
    // A dimension of size 1 has stride 0, which must not give a batch of one a source of its own.
    let text = if stride == 1 { "1u".into() } else { shader.number(stride) };
    shader.define(name, text);
}

fn matmul(shader: &mut Shader<'_>, a: &View, b: &View) -> Presented {
    let rank = a.shape.len();
    let sides = [("a", a, rank - 2, rank - 1), ("b", b, rank - 1, rank - 2)].map(|(side, view, outer, depth)| {
        let batch = coalesce(view.dims().take(rank - 2));
        shader.constant(format!("{side}_batch_rank"), batch.len());
        for (index, &(size, step)) in batch.iter().rev().enumerate() {
            shader.size(format!("{side}_batch_size_{index}"), size);
            stride(shader, format!("{side}_batch_stride_{index}"), step);
        }
        stride(shader, format!("{side}_outer_stride"), view.strides[outer]);
        stride(shader, format!("{side}_depth_stride"), view.strides[depth]);
        let dim = |d: usize| (view.shape[d], view.strides[d]);
        Side::strided(view, dim(outer), dim(depth), &view.strides[..rank - 2])
    });
    Presented {
        source: include_str!("../../../shaders/forms/matmul.wgsl"),
        sides,
        result_run: b.shape[rank - 1],
        one_depth: true,
    }
}

fn conv(
    shader: &mut Shader<'_>,
    [a, b]: [&View; 2],
    result: &[Size],
    pass: ConvPass,
    window: &Window,
    groups: usize,
) -> Presented {
    let (input, weight, output) = match pass {
        ConvPass::Forward => (&b.shape[..], &a.shape[..], result),
        ConvPass::InputGradient => (result, &a.shape[..], &b.shape[..]),
        ConvPass::WeightGradient => (&b.shape[..], result, &a.shape[..]),
    };
    shader.window(window, input, output).size_or_one("groups", groups);
    shader.size("inputs", weight[1]).size("outputs", weight[0] / groups);
    for (side, view) in [("a", a), ("b", b)] {
        for (name, &step) in ["n", "c", "y", "x"].into_iter().zip(&view.strides) {
            stride(shader, format!("{side}_{name}"), step);
        }
    }
    let (channels, channels_last) = (b.shape[1] / groups, has_channel_quads(b, 1, groups));
    // Such a convolution is a plain product, of the weights and each image.
    let pointwise = window.kernel == [1, 1] && window.stride == [1, 1] && window.padding == [0, 0];
    let has_digits = pass == ConvPass::WeightGradient || channels_last || window.kernel != [1, 1];
    shader.size("channels", channels).flag("channels_last", channels_last).flag("has_digits", has_digits);
    // `b`, given the direction in which its pixels lie, and that of its channels.
    let image = |pixels: Along, channels: Along| match channels_last {
        true => Side { fastest: channels, quads: true },
        false => Side { fastest: pixels, quads: pointwise && ends_in_quads(b, 2) },
    };
    let along_depth = |quads: bool| Side { fastest: Along::Depth, quads };
    let (source, sides, result_run) = match pass {
        ConvPass::Forward => {
            let source = include_str!("../../../shaders/forms/conv_forward.wgsl");
            let weights = along_depth(if channels_last { has_channel_quads(a, 1, 1) } else { ends_in_quads(a, 1) });
            (source, [weights, image(Along::Outer, Along::Depth)], result[2] * result[3])
        }
        ConvPass::WeightGradient => {
            let source = include_str!("../../../shaders/forms/conv_weight_gradient.wgsl");
            let sides = [along_depth(ends_in_quads(a, 2)), image(Along::Depth, Along::Outer)];
            (source, sides, if channels_last { Size::ONE } else { count(&weight[1..]) })
        }
        ConvPass::InputGradient => {
            let strided = window.stride != [1, 1];
            shader.flag("strided", strided).flag("pointwise", pointwise);
            shader.constant("step_y", tap_step(window, 0)).constant("step_x", tap_step(window, 1));
            shader.size("cells_y", input[2].div_ceil(window.stride[0]));
            shader.size("cells_x", input[3].div_ceil(window.stride[1]));
            let source = include_str!("../../../shaders/forms/conv_input_gradient.wgsl");
            let weights = if has_channel_quads(a, 1, 1) {
                Side { fastest: Along::Outer, quads: true }
            } else {
                along_depth(channels_last && has_channel_quads(a, 0, groups))
            };
            (
                source,
                [weights, image(Along::Outer, Along::Depth)],
                if strided { Size::ONE } else { input[2] * input[3] },
            )
        }
    };
    Presented { source, sides, result_run, one_depth: pass != ConvPass::InputGradient || window.stride == [1, 1] }
}

/// Whether the dimensions of a view from `first` on form whole, aligned quads.
fn ends_in_quads(view: &View, first: usize) -> bool {
    view.aligned
        && view.strides[..first].iter().all(|stride| stride.is_multiple_of(4))
        && matches!(coalesce(view.dims().skip(first))[..], [(len, step)] if step == 1 && len % 4 == 0)
}

/// Whether dimension `dim` of a view holds channels, of which each of `groups` has whole, aligned quads.
pub(super) fn has_channel_quads(view: &View, dim: usize, groups: usize) -> bool {
    let is_aligned = |(other, stride): (usize, &Size)| other == dim || stride.is_multiple_of(4);
    view.strides[dim] == 1
        && view.shape[dim].is_multiple_of(4 * groups)
        && view.aligned
        && view.strides.iter().enumerate().all(is_aligned)
}
