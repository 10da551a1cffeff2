//! Batched linear algebra, and sparse matrices.
//!
//! The last two dimensions of a tensor are a matrix, and the others a batch. Everything is computed in `f32`. Where
//! PyTorch raises for a matrix's values, the next read returns `Error::Factorization` and the results stay unreadable.

mod cholesky;
mod determinant;
mod exponential;
mod factor;
mod least_squares;
mod matrix;
mod qr;
mod solve;
mod sparse;
mod spectral;

pub use matrix::{Basis, Triangle};
pub use solve::{Side, TriangularOptions};
pub use sparse::SparseCoo;
