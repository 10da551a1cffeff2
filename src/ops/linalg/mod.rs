//! Batched linear algebra, and sparse matrices.
