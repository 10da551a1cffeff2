//! Sorting.

use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::{Op, Primitive, Sort};
use crate::layout::around;
use crate::tensor::args::keepdim;
use crate::tensor::{Reduced, Tensor, map, op};

/// The direction in which elements are sorted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Order {
    /// From the smallest up.
    Ascending,
    /// From the largest down.
    Descending,
}

impl Tensor {
    /// The elements in ascending order along `dim`, and the index that each had. Equal elements keep their order, and NaN
    /// counts as the largest.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let (values, indices) = Tensor::new([5, 9, 5, 1], &device)?.sort_with(0, Order::Descending)?;
    /// assert_eq!((values.to_vec::<i32>()?, indices.to_vec::<i32>()?), (vec![9, 5, 5, 1], vec![1, 0, 2, 3]));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn sort(&self, dim: isize) -> Result<(Tensor, Tensor)> {
        self.sort_with(dim, Order::Ascending)
    }

    /// [`sort`](Tensor::sort), in either order.
    #[track_caller]
    pub fn sort_with(&self, dim: isize, order: Order) -> Result<(Tensor, Tensor)> {
        op("sort", || self.with_values(dim, self.argsort_with(dim, order)?))
    }

    /// The indices that [`sort`](Tensor::sort) gives.
    #[track_caller]
    pub fn argsort(&self, dim: isize) -> Result<Tensor> {
        self.argsort_with(dim, Order::Ascending)
    }

    /// [`argsort`](Tensor::argsort), in either order.
    #[track_caller]
    pub fn argsort_with(&self, dim: isize, order: Order) -> Result<Tensor> {
        op("argsort", || self.leading_indices(None, dim, order))
    }

    /// The first `count` of the indices that sort each row, or all of them.
    fn leading_indices(&self, count: Option<usize>, dim: isize, order: Order) -> Result<Tensor> {
        let [dim] = Reduced::new(&dim, self.shape())?.dims[..] else { return Tensor::full([], 0, self.device()) };
        unrecorded(|| {
            // A key is one word. Sorting is stable, so the high words can sort what the low ones have.
            if self.dtype() == DType::I64 {
                let low = self.cast(DType::I32)?.bitwise_xor(i32::MIN)?.leading_indices(None, dim as isize, order)?;
                let high = self.pick(dim, &low)?.bitwise_right_shift(32)?.cast(DType::I32)?;
                return low.pick(dim, &high.leading_indices(count, dim as isize, order)?);
            }
            let float = self.dtype().is_float();
            let keys = if float {
                map(Primitive::SortKey, &[self.into()], DType::F32, DType::I32)
            } else {
                self.cast(DType::I32)
            }?;
            // Unlike negation, this reverses the order of all integers.
            let keys = if order == Order::Descending { keys.rsub(-1)? } else { keys };
            keys.order_of_keys(dim, count, size_of::<i32>())
        })
    }

    /// For `i32` keys that differ only in their lowest `bytes`.
    fn order_of_keys(&self, dim: usize, count: Option<usize>, bytes: usize) -> Result<Tensor> {
        let ([outer, len, inner], mut shape) = (around(self.shape(), dim), self.shape().to_vec());
        shape[dim] = count.unwrap_or(len);
        let rows = self.reshape([outer, len, inner])?.t()?.reshape([outer * inner, len])?;
        let places = rows.apply(Op::Sort(Sort::Whole { bytes }), &[], &[outer * inner, shape[dim]], DType::I32)?;
        places.view([outer, inner, shape[dim]])?.t()?.into_shape(&shape)
    }

    /// The `k` largest elements along `dim`, from the largest down, and their indices. Of equals, the first comes first.
    #[track_caller]
    pub fn topk(&self, k: usize, dim: isize) -> Result<(Tensor, Tensor)> {
        op("topk", || self.topk_with(k, dim, Order::Descending))
    }

    /// [`topk`](Tensor::topk), or with [`Order::Ascending`] the `k` smallest elements, from the smallest up.
    #[track_caller]
    pub fn topk_with(&self, k: usize, dim: isize, order: Order) -> Result<(Tensor, Tensor)> {
        op("topk", || {
            if self.ndim() == 0 && k == 1 {
                return self.sort(dim);
            }
            ensure!(k <= self.size(dim)?, "dimension {dim} of shape {:?} doesn't have {k} elements", self.shape());
            let indices = match (k, order) {
                (1, Order::Descending) => self.argmax(keepdim(dim))?,
                _ => self.leading_indices(Some(k), dim, order)?,
            };
            self.with_values(dim, indices)
        })
    }

    fn with_values(&self, dim: isize, indices: Tensor) -> Result<(Tensor, Tensor)> {
        Ok((if self.ndim() == 0 { self.copy()? } else { self.pick(self.resolve(dim)?, &indices)? }, indices))
    }

    /// The positions that sort these `i32` indices along `dim`, with equal ones in their own order. The lower their `bound`,
    /// the fewer passes that takes.
    pub(super) fn order_below(&self, dim: usize, bound: usize) -> Result<Tensor> {
        self.order_of_keys(dim, None, (bound.max(2) - 1).ilog(256) as usize + 1)
    }
}
