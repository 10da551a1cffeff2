//! The options, checks and small pieces of algebra that the decompositions share.

use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::tensor::Tensor;

/// A triangle of a square matrix, with its diagonal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Triangle {
    /// The diagonal and what is below it.
    Lower,
    /// The diagonal and what is above it.
    Upper,
}

/// How many orthonormal vectors a decomposition of an `m` by `n` matrix gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Basis {
    /// `min(m, n)`, which is enough to rebuild the matrix: PyTorch's `full_matrices=False` and `mode="reduced"`.
    Reduced,
    /// All, so that the orthogonal factors are square: PyTorch's `full_matrices=True` and `mode="complete"`.
    Full,
}

impl Tensor {
    /// The batch, and the rows and columns of each matrix.
    pub(super) fn matrix_shape(&self) -> Result<(&[usize], [usize; 2])> {
        let split = self.shape().split_last_chunk().map(|(batch, matrix)| (batch, *matrix));
        split.ok_or_else(|| invalid!("a matrix or a batch of them is needed, not shape {:?}", self.shape()))
    }

    /// The side of each matrix, which must be square.
    pub(super) fn square_side(&self) -> Result<usize> {
        let (_, [m, n]) = self.matrix_shape()?;
        ensure!(m == n, "the matrices must be square, and shape {:?} has {m} rows and {n} columns", self.shape());
        Ok(n)
    }

    /// Runs `compute` on this tensor as `f32`, and gives its results this tensor's dtype, or `f32` under `autocast`.
    pub(super) fn through_f32<const N: usize>(
        &self,
        compute: impl FnOnce(&Tensor) -> Result<[Tensor; N]>,
    ) -> Result<[Tensor; N]> {
        self.check_float()?;
        let input = self.widened()?;
        let mut results = compute(&input.to_dtype(DType::F32)?)?;
        for result in &mut results {
            *result = result.to_dtype(input.dtype())?;
        }
        Ok(results)
    }

    /// A `bool` matrix on this tensor's device that is true on its diagonal.
    pub(super) fn diagonal_mask(&self, rows: usize, columns: usize) -> Result<Tensor> {
        Tensor::iota(self.device(), rows)?.unsqueeze(1)?.eq(Tensor::iota(self.device(), columns))
    }

    /// These matrices with zeros outside `triangle`, and if `strict` on the diagonal too.
    pub(super) fn within(&self, triangle: Triangle, strict: bool) -> Result<Tensor> {
        if triangle == Triangle::Upper { self.triu(strict.into()) } else { self.tril(-isize::from(strict)) }
    }

    /// The symmetric matrices that have the lower triangles of these.
    pub(super) fn mirrored(&self) -> Result<Tensor> {
        self.above_diagonal(0)?.choose(self.t(), self)
    }

    /// These matrices, or their transposes, such that `triangle` is the lower one.
    pub(super) fn as_lower(&self, triangle: Triangle) -> Result<Tensor> {
        if triangle == Triangle::Upper { self.t() } else { Ok(self.clone()) }
    }

    /// These matrices less their transposes.
    pub(super) fn skew(&self) -> Result<Tensor> {
        self - self.t()
    }
}
