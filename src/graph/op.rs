//! The primitives. Each reads its operands in row-major order of their layouts, and gives a row-major result.
//!
//! The front end records an op whole. The compiler may split it, and only then has it several `parts`.

use super::{Custom, Flash, Fourier, Method, Primitive, Resample, Size, count};
use crate::blocks::BlockType;
use crate::dtype::DType;
use crate::layout::Shape;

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
    /// The result with this number of the call that is operand 0.
    Result(usize),

    // The heavy ops. Each has a module in `kernels`.
    Reduce(Reduce),
    Scan(Scan),
    Contract(Contract),
    Interleave(Interleave),
    Resample(Resample),
    WindowArgmax(WindowArgmax),
    Unpool(Unpool),
    Sort(Sort),
    Bounds(Bounds),
    SegmentSum(SegmentSum),
    RunTotals(RunTotals),
    Put(Put),
    Substitute(Substitute),
    Fourier(Fourier),
    Dequantize(Dequantize),

    // The heavy ops that are calls: they have a list of results, and no elements of their own.
    Factor(Method),
    Flash(Flash),
    Custom(Custom),
    Lattice(Lattice),
    Reinterpret(Reinterpret),
}

/// One of the results of a call.
#[derive(Clone)]
pub(crate) struct ResultSpec {
    pub number: usize,
    pub shape: Shape,
    pub dtype: DType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Function {
    /// The operand, as the result's dtype.
    Cast,
    /// The element of operand 0's value at the position in operand 1, which is clamped.
    Take,
    Apply(Primitive),
    /// The sum over the first dimension of the operand, which the result lacks. Splitting joins a few partial sums by it.
    SumParts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fold {
    Sum,
    Prod,
    Max,
    Min,
    ArgMax,
    ArgMin,
    /// The sum of `exp(x - max)`, in one pass.
    SumExp,
    /// `log(sum(exp(x)))`, for scans.
    LogSumExp,
}

impl Fold {
    pub fn gives_index(self) -> bool {
        matches!(self, Fold::ArgMax | Fold::ArgMin)
    }

    pub fn picks_an_element(self) -> bool {
        !matches!(self, Fold::Sum | Fold::Prod | Fold::SumExp | Fold::LogSumExp)
    }
}

/// Elements seen as `[outer, len, inner]`, with the middle axis cut into chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Axis {
    pub outer: Size,
    pub len: Size,
    pub inner: Size,
    pub chunk: Size,
}

impl Axis {
    /// The axis that the dimensions `dims` of `shape` form, in one chunk.
    pub fn of(shape: &[Size], dims: std::ops::Range<usize>) -> Axis {
        let len = count(&shape[dims.clone()]);
        Axis { outer: count(&shape[..dims.start]), len, inner: count(&shape[dims.end..]), chunk: len }
    }

    pub fn parts(&self) -> Size {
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
    pub parts: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    /// `[.., m, k]` by `[.., k, n]`, with equal leading dimensions.
    Matmul,
    /// `[m, k]` by a quantized matrix, or by its transpose. The other operands are its codes and, if it has any, its rest.
    Quantized {
        block: BlockType,
        transposed: bool,
    },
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

/// Turns `[images, channels, height, width]` into `[images, height, width, channels]`, with zeros added to make the channels
/// a multiple of four. Only splitting makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Interleave;

/// A window that slides over the last two dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
}

/// For each window of `[planes, height, width]`, the position of its maximum in its plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WindowArgmax(pub Window);

/// Sums operand 0 into the positions that a `WindowArgmax` gave as operand 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Unpool(pub Window);

/// The positions that sort each row of the `i32` keys `[rows, len]`, with equal keys in their own order. A result with fewer
/// columns has the first of them. The front end records `Whole`, and splitting makes the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Sort {
    /// The keys differ only in so many of their lowest `bytes`.
    Whole { bytes: usize },
    /// Merges `ways` runs of `run` sorted positions. They are operand 1, or without one all positions.
    Merge { run: usize, ways: Size },
    /// Of each chunk of positions, which are given likewise, keeps those of the `keep` lowest keys, in their order.
    Select { keep: Size },
    /// For each value of byte number `digit`, and each tile, how many keys have it: `[rows, 256, tiles]`.
    Count { digit: usize },
    /// Moves the keys into the order of that byte, given the running sum of the counts. Until the last byte, the result is
    /// `[2, rows, len]`: the keys, and then their positions. The next pass takes that for its keys.
    Scatter { digit: usize },
}

/// For keys `[rows, len]` and the positions that sort them, how many keys are below each of `0..=bins`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Bounds;

/// Sums the rows of `[rows, len, width]` between neighbouring `Bounds` (operand 1). Operand 2, if splitting has added
/// one, holds the sum of each block of rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SegmentSum;

/// For elements `[outer, len, inner]`, and keys of that shape that are sorted along the middle axis (operand 1): at the first
/// of each run of equal keys, the fold of that run. Operand 2, if splitting has added one, holds the fold of each block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RunTotals(pub Fold);

/// A write at places that data decides. It gives the value that operand 0 reads, with each element of operand 2 put at the
/// index in operand 1. That counts along what operand 0 reads, is negative for no write, and otherwise never repeats.
///
/// Any further operands are conditions with operand 0's shape. Where one of them holds, the old element stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Put {
    /// Whether the elements are added to the old ones.
    pub adds: bool,
}

/// For the log-probabilities `[paths, steps, states]` of being in each state, those of all ways to get there. A way begins as
/// `[paths, states]` (operand 1) has it, and at each step stays, moves on by one, or by two where operand 2 allows arriving so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lattice;

impl Lattice {
    /// The most steps of one op.
    pub fn longest(states: usize) -> usize {
        (30_000 / (states.div_ceil(Lattice::WORKGROUP) + 1)).max(1)
    }

    pub const WORKGROUP: usize = 128;
}

/// The rows of a quantized matrix that operand 0 names. The other operands are its codes and, if it has any, its rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Dequantize(pub BlockType);

/// The bytes of all of a value, as another dtype.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reinterpret;

/// Solves the small triangular systems `[.., n, n]` for the right-hand sides `[.., n, k]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Substitute {
    pub upper: bool,
    /// Whether the diagonal counts as ones.
    pub unit: bool,
}

impl Substitute {
    /// The largest `n`.
    pub const MAX_SIDE: usize = 32;
}

impl Op {
    pub fn is_call(&self) -> bool {
        matches!(self, Op::Factor(_) | Op::Flash(_) | Op::Custom(_) | Op::Lattice(_) | Op::Reinterpret(_))
    }

    /// Visits the sizes that the front end gives it. Its hash leaves them out, so a capture lists them by this.
    pub(super) fn for_each_size(&mut self, mut visit: impl FnMut(&mut Size)) {
        match self {
            Op::Reduce(Reduce { axis, .. }) | Op::Scan(Scan { axis, .. }) => {
                [&mut axis.outer, &mut axis.len, &mut axis.inner, &mut axis.chunk].into_iter().for_each(visit);
            }
            Op::Resample(Resample { axes, inner, .. }) => {
                visit(inner);
                for axis in axes {
                    let all = [&mut axis.input, &mut axis.output, &mut axis.scale, &mut axis.kernel, &mut axis.padding];
                    all.into_iter().for_each(&mut visit);
                }
            }
            Op::Custom(custom) => custom.grid.iter_mut().for_each(visit),
            Op::Input | Op::Empty | Op::Map(_) | Op::Write | Op::Result(_) => {}
            Op::Contract(_) | Op::Interleave(_) | Op::WindowArgmax(_) | Op::Unpool(_) | Op::Substitute(_) => {}
            Op::Sort(_) | Op::Bounds(_) | Op::SegmentSum(_) | Op::Factor(_) | Op::Flash(_) => {}
            Op::RunTotals(_) | Op::Put(_) | Op::Fourier(_) | Op::Lattice(_) | Op::Reinterpret(_) => {}
            Op::Dequantize(_) => {}
        }
    }
}
