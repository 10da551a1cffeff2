//! A matrix product as a vendor's library takes it.

use crate::dtype::DType;

/// `batch` products of `[rows, depth]` by `[depth, columns]`, summed in `f32`, into a row-major result.
///
/// Its pipeline is launched with the buffers of `a`, `b` and the result, and two words: the first elements of `a` and `b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Product {
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub a: Strides,
    pub b: Strides,
    pub operands: DType,
    pub result: DType,
}

/// The distances, in elements, between an operand's matrices, its rows and its columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Strides {
    pub batch: usize,
    pub row: usize,
    pub column: usize,
}
