//! What the writes by indices share: sorting an index into runs of equal values, and putting one element for each run.
//!
//! That costs what is written, however large the target is, and gives the same bits every time. Nothing here is recorded.

use smallvec::smallvec;

use crate::error::Result;
use crate::graph::{Fold, Function, Op, Operand, Put, RunTotals};
use crate::layout::{Layout, around};
use crate::tensor::Tensor;

/// An index in its order along one dimension. In the others it has the sizes of the elements that it places, or 1.
pub(super) struct Runs {
    dim: usize,
    /// Where each key was, unless there is just one.
    order: Option<Tensor>,
    pub keys: Tensor,
}

impl Runs {
    pub fn of(index: &Tensor, dim: usize, bound: usize) -> Result<Runs> {
        let order = (index.shape()[dim] > 1).then(|| index.order_below(dim, bound)).transpose()?;
        let keys = order.as_ref().map_or(Ok(index.clone()), |order| index.pick(dim, order))?;
        Ok(Runs { dim, order, keys })
    }

    /// `elements` in the order of the keys.
    pub fn sorted(&self, elements: &Tensor) -> Result<Tensor> {
        self.order.as_ref().map_or(Ok(elements.clone()), |order| elements.pick(self.dim, order))
    }

    /// The keys, with -1 for all but the first of each run.
    pub fn firsts(&self) -> Result<Tensor> {
        self.differs_from(-1)?.choose(&self.keys, -1)
    }

    /// The keys, with -1 for all but the last of each run.
    pub fn lasts(&self) -> Result<Tensor> {
        self.differs_from(1)?.choose(&self.keys, -1)
    }

    /// Whether each element of the index, in its own order, is the last with its value.
    pub fn winners(&self) -> Result<Tensor> {
        let is_last = self.differs_from(1)?;
        self.order
            .as_ref()
            .map_or(Ok(is_last.clone()), |order| is_last.zeros_like()?.put(self.dim, order, &is_last, false))
    }

    /// At the first of each run, the fold of its `elements`, which are in the index's own order.
    pub fn totals(&self, elements: &Tensor, fold: Fold) -> Result<Tensor> {
        let (dtype, shape) = (elements.dtype().wide(), around(elements.shape(), self.dim));
        if self.order.is_none() {
            return elements.cast(dtype);
        }
        // Keys that whole rows share stay a vector.
        let keys =
            if self.keys.numel() == shape[1] { self.keys.reshape([1, shape[1], 1]) } else { self.keys.reshape(shape) };
        let rows = self.sorted(elements)?.into_shape(&shape)?;
        rows.apply(Op::RunTotals(RunTotals(fold)), &[&keys?.expand(shape)?], &shape, dtype)?
            .into_shape(elements.shape())
    }

    /// Whether the key that is `step` places on is another, or is not there.
    fn differs_from(&self, step: i32) -> Result<Tensor> {
        let (keys, len) = (&self.keys, self.keys.shape()[self.dim]);
        let other = (Tensor::iota(keys.device(), len)?.along(self.dim, keys.ndim())? + step)?;
        let inside = other.clamp(0, len - 1)?;
        inside.ne(other)?.logical_or(&keys.pick(self.dim, &inside)?.ne(keys)?)
    }
}

impl Tensor {
    /// This tensor, with each element of `values` written, or added, at its own place but with `index` along `dim`. No index may
    /// repeat, and one that is out of range writes nothing.
    pub(super) fn put(&self, dim: usize, index: &Tensor, values: &Tensor, adds: bool) -> Result<Tensor> {
        let (dtype, mut origins) = (self.dtype(), Layout::dense(self.shape()));
        let stride = std::mem::take(&mut origins.strides[dim]);
        origins.shape = values.shape().into();
        let is_inside = index.ge(0)?.logical_and(&index.lt(self.shape()[dim])?)?;
        let places = is_inside.choose(Tensor::positions(self.device(), origins)? + index * stride, -1)?;
        self.cast(dtype)?.apply(Op::Put(Put { adds }), &[&places, &values.cast(dtype)?], self.shape(), dtype)
    }

    /// Zeros with this tensor's dtype, in the form that the compiler recognises as the start of sparse sums.
    pub(super) fn evident_zeros(&self, shape: &[usize]) -> Result<Tensor> {
        let nowhere = Layout { strides: smallvec![0; shape.len()], ..Layout::dense(shape) };
        Tensor::generate(self.device(), Function::Cast, smallvec![Operand::Position(nowhere)], shape, self.dtype())
    }

    /// This private result in the shape of `other`.
    pub(super) fn shaped_as(self, other: &Tensor) -> Result<Tensor> {
        if self.shape() == other.shape() { Ok(self) } else { self.into_shape(other.shape()) }
    }

    /// This tensor, or as a vector if it is a scalar. As in PyTorch, a scalar has one dimension to index.
    pub(super) fn at_least_vector(&self) -> Result<Tensor> {
        if self.ndim() == 0 { self.unsqueeze(0) } else { Ok(self.clone()) }
    }
}
