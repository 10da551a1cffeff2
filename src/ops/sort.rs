//! Sorting.

use crate::dtype::DType;
use crate::error::Result;
use crate::graph::Op;
use crate::tensor::Tensor;

/// A row this short is sorted in one pass. A longer one starts from short runs, and merges a few at a time.
const ONE_PASS: usize = 256;
const FIRST_RUN: usize = 32;
const WAYS: usize = 4;

impl Tensor {
    /// For `i32` keys of shape `[rows, len]`, the positions that sort each row, with equal keys in their own order.
    pub(super) fn sorting_order(&self) -> Result<Tensor> {
        let [_, len] = self.dims()?;
        let mut run = if len <= ONE_PASS { len } else { FIRST_RUN };
        let mut order = self.apply(Op::Merge { run: 1, ways: run }, &[], self.shape(), DType::I32)?;
        while run < len {
            order = self.apply(Op::Merge { run, ways: WAYS }, &[&order], self.shape(), DType::I32)?;
            run *= WAYS;
        }
        Ok(order)
    }
}
