//! A matrix product as a vendor's library takes it.

use crate::dtype::DType;

/// What a device's library of products does, and when it is used.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Library {
    /// Whether it takes every product that it can, and not only the large ones.
    pub always: bool,
    pub has_bf16: bool,
}

/// `batch` products of `[rows, depth]` by `[depth, columns]`, summed in `f32`, into a dense row-major result.
///
/// Its pipeline is launched with the buffers of `a`, `b`, the result and any bias, and a word for the first element of `a`
/// and of `b`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Product<N = usize> {
    pub batch: N,
    pub rows: N,
    pub columns: N,
    pub depth: N,
    pub a: Matrices<N>,
    pub b: Matrices<N>,
    pub dtype: DType,
    /// Whether a number is added to each column before the result is rounded. There is then no batch.
    pub has_bias: bool,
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
        let Product { batch, rows, columns, depth, a, b, dtype, has_bias } = *self;
        let [batch, rows, columns, depth] = [batch, rows, columns, depth].map(&convert);
        let [a, b] = [a, b].map(|Matrices { transposed, pitch, stride }| Matrices {
            transposed,
            pitch: convert(pitch),
            stride: convert(stride),
        });
        Product { batch, rows, columns, depth, a, b, dtype, has_bias }
    }
}
