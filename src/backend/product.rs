//! A matrix product as a vendor's library takes it.

use crate::dtype::DType;

/// What a device's library of products does, and when it is used.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Library {
    /// Whether it takes every product that it can, and not only those at which the autotuner finds it faster.
    pub always: bool,
    pub has_bf16: bool,
    /// The bits of mantissa that it keeps of `f32` operands.
    pub mantissa: i32,
}

/// `batch` products of `[rows, depth]` by `[depth, columns]`, summed in `f32`, into a dense row-major result.
///
/// Its pipeline is launched with the buffers of `a`, `b` and the result, and a word for the first element of each.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Product<N = usize> {
    pub batch: N,
    pub rows: N,
    pub columns: N,
    pub depth: N,
    pub a: Matrices<N>,
    pub b: Matrices<N>,
    pub operands: DType,
    /// That of the operands, or `f32`.
    pub result: DType,
}

/// How an operand lies in memory: in runs of neighbouring elements, which don't overlap within a matrix.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrices<N = usize> {
    /// Whether the runs are its columns, and not its rows.
    pub transposed: bool,
    /// The elements from one run to the next, and from one matrix to the next.
    pub pitch: N,
    pub stride: N,
}

impl<N: Copy> Product<N> {
    /// With each size in another form.
    pub fn map<M>(&self, convert: impl Fn(N) -> M) -> Product<M> {
        let Product { batch, rows, columns, depth, a, b, operands, result } = *self;
        let [batch, rows, columns, depth] = [batch, rows, columns, depth].map(&convert);
        let [a, b] = [a, b].map(|Matrices { transposed, pitch, stride }| Matrices {
            transposed,
            pitch: convert(pitch),
            stride: convert(stride),
        });
        Product { batch, rows, columns, depth, a, b, operands, result }
    }
}
