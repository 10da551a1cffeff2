//! The primitives. Each reads its operands in row-major order of their layouts, and gives a row-major result.

use std::sync::Arc;

use super::{Custom, Flash, FlashPart, Method, Primitive};
use crate::layout::numel;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    /// A value that is already computed.
    Input,
    /// Memory with no contents, every element of which will be written before it is read.
    Empty,
    /// A function of operands that all have the result's shape.
    Map(Function),
    /// The value that operand 0 reads, with the elements that it reads replaced by those of operand 1.
    Write,
    Reduce(Reduce),
    Scan(Scan),
    Contract(Contract),
    Resample(Resample),
    /// For each window of `[planes, height, width]`, the position of its maximum in its plane.
    WindowArgmax(Window),
    /// Sums operand 0 into the positions that a `WindowArgmax` gave as operand 1.
    Unpool(Window),
    /// One pass of a stable sort of the `i32` keys `[rows, len]`: merges `ways` runs of `run` sorted positions. The
    /// positions are operand 1, which the first pass lacks.
    Merge {
        run: usize,
        ways: usize,
    },
    /// For keys `[rows, len]` and the positions that sort them, how many keys are below each of `0..=bins`.
    Bounds,
    /// Sums the rows of `[rows, len, width]` between neighbouring `Bounds` (operand 1). Operand 2, if there is one,
    /// holds the sum of each `block` rows.
    SegmentSum {
        block: usize,
    },
    /// One of the results of factoring the `f32` matrices `[.., m, n]`. Those that follow one another with the same
    /// operands are one kernel. Operand 1, if there is one, is an `Empty` of their own, which the kernel works in.
    Factor {
        method: Method,
        part: usize,
    },
    /// One of the results of a pass of flash attention. Those that follow one another and read the same values are one
    /// kernel, which takes the first one's scalars: a forward pass's totals never outlive its result, and a backward
    /// pass reads those totals.
    Flash {
        flash: Flash,
        part: FlashPart,
    },
    /// Solves the small triangular systems `[.., n, n]` for the right-hand sides `[.., n, k]`. With `unit`, the
    /// diagonal counts as ones.
    Substitute {
        upper: bool,
        unit: bool,
    },
    /// Operand `part` after a user's kernel has written to it. The parts of one call are one launch.
    Custom {
        call: Arc<Custom>,
        part: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Function {
    /// The operand, as the result's dtype.
    Cast,
    /// The element of operand 0's value at the position in operand 1, which is clamped.
    Take,
    Apply(Primitive),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fold {
    Sum,
    Prod,
    Max,
    Min,
    ArgMax,
    ArgMin,
}

impl Fold {
    pub fn gives_index(self) -> bool {
        matches!(self, Fold::ArgMax | Fold::ArgMin)
    }

    pub fn picks_an_element(self) -> bool {
        !matches!(self, Fold::Sum | Fold::Prod)
    }
}

/// Elements seen as `[outer, len, inner]`, with the middle axis cut into chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Axis {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
    pub chunk: usize,
}

impl Axis {
    /// The axis that the dimensions `dims` of `shape` form, in one chunk.
    pub fn of(shape: &[usize], dims: std::ops::Range<usize>) -> Axis {
        let len = numel(&shape[dims.clone()]);
        Axis { outer: numel(&shape[..dims.start]), len, inner: numel(&shape[dims.end..]), chunk: len }
    }

    pub fn parts(&self) -> usize {
        self.len.div_ceil(self.chunk)
    }
}

/// Folds each chunk, giving `[outer, parts, inner]`. A fold that gives an index may have a second operand: the axis
/// then runs over those candidates, which are indices along operand 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reduce {
    pub fold: Fold,
    pub axis: Axis,
}

/// The running fold along each chunk. With several chunks, operand 1 is the running fold of their totals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scan {
    pub fold: Fold,
    pub axis: Axis,
}

/// A sum of products. With several `parts`, the result gains a leading dimension of partial sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Contract {
    pub form: Form,
    pub parts: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    /// `[.., m, k]` by `[.., k, n]`, with equal leading dimensions.
    Matmul,
    Conv {
        pass: ConvPass,
        window: Window,
        groups: usize,
    },
}

/// Which of a convolution's three tensors is computed from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ConvPass {
    /// The output, from the weight and the input.
    Forward,
    /// The input's gradient, from the weight and the output's gradient.
    InputGradient,
    /// The weight's gradient, from the output's gradient and the input.
    WeightGradient,
}

/// A window that slides over the last two dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
}

/// A separable linear map over adjacent dimensions, or its transpose. With several `parts`, which needs a single axis,
/// the result gains a leading dimension of partial sums.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Resample {
    pub filter: Filter,
    pub axes: Vec<ResampleAxis>,
    /// The elements in the dimensions after the axes.
    pub inner: usize,
    pub transposed: bool,
    pub parts: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Filter {
    Nearest {
        exact: bool,
    },
    Linear {
        align_corners: bool,
    },
    Cubic {
        align_corners: bool,
    },
    Antialiased {
        cubic: bool,
    },
    /// The mean of the inputs that an output's share of the axis touches.
    Area,
    /// The mean of a sliding window.
    Box {
        count_padding: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ResampleAxis {
    pub input: usize,
    pub output: usize,
    /// The bits of the `f32` distance between neighbouring outputs, measured in inputs. For a box, its stride.
    pub scale: u32,
    /// A box's length and padding.
    pub kernel: usize,
    pub padding: usize,
}

impl ResampleAxis {
    pub fn scale(&self) -> f64 {
        f32::from_bits(self.scale).into()
    }
}

impl Resample {
    /// The most inputs that one output reads along `axis`.
    pub fn taps(&self, axis: &ResampleAxis) -> usize {
        match self.filter {
            Filter::Nearest { .. } => 1,
            Filter::Linear { .. } => 2,
            Filter::Cubic { .. } => 4,
            Filter::Antialiased { cubic } => (axis.scale().max(1.0) * if cubic { 4.0 } else { 2.0 }) as usize + 2,
            Filter::Area => axis.input / axis.output + 2,
            Filter::Box { .. } => axis.kernel,
        }
    }

    /// The most outputs that read one input along `axis`.
    pub fn readers(&self, axis: &ResampleAxis) -> usize {
        let rounding = (axis.output >> 21) + 1;
        let estimate = (self.taps(axis) + 1) as f64 / axis.scale();
        (estimate as usize).saturating_add(rounding).min(axis.output)
    }

    /// The most terms in one element of the result along `axis`.
    pub fn terms(&self, axis: &ResampleAxis) -> usize {
        if self.transposed { self.readers(axis) } else { self.taps(axis) }
    }
}

impl Op {
    /// Whether operand `index` must be read from memory, because it is read at random or many times over.
    pub fn needs_stored(&self, index: usize) -> bool {
        match self {
            Op::Map(Function::Take) | Op::Write | Op::Substitute { .. } => index == 0,
            Op::Map(_) | Op::Reduce(_) | Op::Scan(_) | Op::Contract(_) => false,
            Op::WindowArgmax(window) | Op::Unpool(window) => window.kernel != window.stride,
            Op::Resample(resample) => {
                resample.axes.iter().any(|axis| (axis.output > axis.input) != resample.transposed)
            }
            Op::SegmentSum { .. } => index > 0,
            Op::Input | Op::Empty | Op::Merge { .. } | Op::Bounds | Op::Factor { .. } | Op::Flash { .. } => true,
            Op::Custom { .. } => true,
        }
    }

    /// Whether the two are different results of an op that has several.
    pub fn is_sibling_of(&self, other: &Op) -> bool {
        self != other
            && match (self, other) {
                (Op::Factor { method: ours, .. }, Op::Factor { method: theirs, .. }) => ours == theirs,
                (Op::Flash { flash: ours, .. }, Op::Flash { flash: theirs, .. }) => ours == theirs,
                _ => false,
            }
    }

    /// Whether its result is one of the elements that it reads, or where that element is.
    pub fn picks_an_element(&self) -> bool {
        matches!(self, Op::Reduce(reduce) if reduce.fold.picks_an_element()) || matches!(self, Op::WindowArgmax(_))
    }
}
