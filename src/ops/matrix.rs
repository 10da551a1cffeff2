//! Diagonals, triangles and products of vectors.

use crate::autograd::{unrecorded, without_autocast};
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::layout::check_shape;
use crate::tensor::{Tensor, TensorOptions, op};

impl Tensor {
    /// The identity matrix with `n` rows, `f32` by default.
    #[track_caller]
    pub fn eye<'a>(n: usize, options: impl Into<TensorOptions<'a>>) -> Result<Tensor> {
        op("eye", || {
            let options = options.into();
            check_shape(&[n, n])?;
            let places = Tensor::iota(options.device, n)?;
            places.unsqueeze(1)?.eq(&places)?.to_dtype(options.dtype.unwrap_or(DType::F32))
        })
    }

    /// Each matrix, with zeros above `diagonal`. The main diagonal is 0, and those above it are positive.
    #[track_caller]
    pub fn tril(&self, diagonal: isize) -> Result<Tensor> {
        op("tril", || self.above_diagonal(diagonal)?.choose(false, self))
    }

    /// Each matrix, with zeros below `diagonal`. The main diagonal is 0, and those above it are positive.
    #[track_caller]
    pub fn triu(&self, diagonal: isize) -> Result<Tensor> {
        op("triu", || self.above_diagonal(diagonal.saturating_sub(1))?.choose(self, false))
    }

    /// Which places of this tensor's matrices lie above `diagonal`.
    pub(super) fn above_diagonal(&self, diagonal: isize) -> Result<Tensor> {
        let &[.., rows, columns] = self.shape() else {
            return Err(invalid!("a matrix or a batch of them is needed, not shape {:?}", self.shape()));
        };
        let diagonals = (Tensor::iota(self.device(), columns)? - Tensor::iota(self.device(), rows)?.unsqueeze(1))?;
        diagonals.gt(diagonal.clamp(-(rows as isize), columns as isize))
    }

    /// The matrix with this vector on diagonal `offset`, or a copy of that diagonal of this matrix.
    #[track_caller]
    pub fn diag(&self, offset: isize) -> Result<Tensor> {
        op("diag", || {
            ensure!(matches!(self.ndim(), 1 | 2), "a vector or a matrix is needed, not shape {:?}", self.shape());
            if self.ndim() == 1 { self.diag_embed(offset) } else { self.diagonal(offset, 0, 1)?.copy() }
        })
    }

    /// Square matrices that have the last dimension on diagonal `offset`, and zeros elsewhere.
    #[track_caller]
    pub fn diag_embed(&self, offset: isize) -> Result<Tensor> {
        op("diag_embed", || {
            let side = self.size(-1)?.saturating_add(offset.unsigned_abs());
            let shape = [&self.shape()[..self.ndim() - 1], &[side, side]].concat();
            let result = unrecorded(|| {
                let matrices = Tensor::zeros(&shape, self)?;
                matrices.diagonal(offset, -2, -1)?.copy_(self)?;
                Ok(matrices)
            })?;
            result.gradient_for(self, [], move |grad, []| grad.diagonal(offset, -2, -1));
            Ok(result)
        })
    }

    /// [`diag_embed`](Tensor::diag_embed), with the rows and columns as these two dimensions of the result.
    #[track_caller]
    pub fn diag_embed_with(&self, offset: isize, dims: [isize; 2]) -> Result<Tensor> {
        op("diag_embed", || self.diag_embed(offset)?.movedim([-2, -1], dims)?.copy())
    }

    /// The sum of the main diagonal of a matrix.
    #[track_caller]
    pub fn trace(&self) -> Result<Tensor> {
        op("trace", || {
            ensure!(self.ndim() == 2, "a matrix is needed, not shape {:?}", self.shape());
            self.diagonal(0, 0, 1)?.sum(..)
        })
    }

    /// The inner product of two vectors.
    #[track_caller]
    pub fn dot(&self, other: &Tensor) -> Result<Tensor> {
        op("dot", || {
            self.check_vectors(other)?;
            let [a, b] = self.matched(other)?;
            without_autocast(|| a.matmul(&b))
        })
    }

    /// The matrix of the products of each element of this vector with each of `other`.
    #[track_caller]
    pub fn outer(&self, other: &Tensor) -> Result<Tensor> {
        op("outer", || self.check_vectors(other).and_then(|()| self.unsqueeze(1)? * other))
    }

    fn check_vectors(&self, other: &Tensor) -> Result<()> {
        let (a, b) = (self.shape(), other.shape());
        ensure!(a.len() == 1 && b.len() == 1, "two vectors are needed, not shapes {a:?} and {b:?}");
        Ok(())
    }
}

in_place! {
    tril_ = tril(diagonal: isize);
    triu_ = triu(diagonal: isize);
}
