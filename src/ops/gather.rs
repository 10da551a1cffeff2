//! Reading at indices that are themselves a tensor.

use smallvec::smallvec;

use crate::autograd::{no_grad, unrecorded};
use crate::dtype::DType;
use crate::error::{Error, Result, ensure};
use crate::graph::{Check, CheckSet, Fold, Function, Op, Operand};
use crate::layout::{Layout, Shape, check_shape};
use crate::options::setters;
use crate::site::Site;
use crate::tensor::{Reduced, Tensor, op};

/// Options for [`Tensor::embedding_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EmbeddingOptions {
    pub(crate) padding_idx: Option<usize>,
}

impl EmbeddingOptions {
    /// Every row gets its gradient.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// A row that gets no gradient.
        padding_idx: usize;
    }
}

impl Tensor {
    /// For each element of `index`, this tensor's element at the same place, but with that index along `dim`.
    ///
    /// An index out of range is reported by the next read, and the result stays unreadable.
    #[track_caller]
    pub fn gather(&self, dim: isize, index: &Tensor) -> Result<Tensor> {
        op("gather", || {
            if self.ndim() == 0 || self.ndim() == 1 && index.ndim() == 0 {
                return self.at_least_vector()?.gather(dim, &index.at_least_vector()?)?.shaped_as(index);
            }
            let dim = self.resolve(dim)?;
            self.check_index_shape(dim, index)?;
            let (checked, source) = (self.checked_index(dim, index)?, self.cropped_to(index.shape(), Some(dim))?);
            let result = no_grad(|| source.pick(dim, &checked))?;
            result.gradient_for(&source, [&source, index, &checked], move |grad, [x, _, index]| {
                grad.deposit(dim, index, x.shape()[dim])
            });
            Ok(result)
        })
    }

    /// The elements of `dim` at the positions in the vector `index`.
    ///
    /// An index out of range is reported by the next read, and the result stays unreadable.
    #[track_caller]
    pub fn index_select(&self, dim: isize, index: &Tensor) -> Result<Tensor> {
        op("index_select", || {
            if self.ndim() == 0 {
                ensure!(index.numel() == 1, "a scalar takes one index, not shape {:?}", index.shape());
                return self.unsqueeze(0)?.index_select(dim, index)?.shaped_as(self);
            }
            let dim = self.resolve(dim)?;
            let checked = self.checked_index(dim, index)?.along(dim, self.ndim())?;
            let result = no_grad(|| self.pick(dim, &checked))?;
            let size = self.shape()[dim];
            result.gradient_for(self, [index, &checked], move |grad, [_, index]| grad.deposit(dim, index, size));
            Ok(result)
        })
    }

    /// The rows of `table` at these ids, in a tensor with their shape and one more dimension.
    ///
    /// An id out of range is reported by the next read, and the result stays unreadable.
    #[track_caller]
    pub fn embedding(&self, table: &Tensor) -> Result<Tensor> {
        self.embedding_with(table, EmbeddingOptions::new())
    }

    /// [`embedding`](Tensor::embedding), with options.
    #[track_caller]
    pub fn embedding_with(&self, table: &Tensor, options: EmbeddingOptions) -> Result<Tensor> {
        op("embedding", || {
            let ([rows, width], padding_idx) = (table.dims()?, options.padding_idx);
            if let Some(padding) = padding_idx {
                ensure!(padding < rows, "the padding index {padding} is not one of the table's {rows} rows");
            }
            let (count, shape) = (self.numel(), [self.shape(), &[width]].concat());
            check_shape(&shape)?;
            let checked = table.checked_index(0, self)?.into_shape(&[count, 1])?;
            let result = unrecorded(|| table.pick(0, &checked)?.into_shape(&shape))?;
            result.gradient_for(table, [self, &checked], move |grad, [_, index]| {
                let grad = grad.reshape([count, width])?;
                let counted = padding_idx.map_or(Ok(grad.clone()), |padding| index.eq(padding)?.choose(0.0, &grad));
                counted?.deposit(0, index, rows)
            });
            Ok(result)
        })
    }

    /// For each of these class indices, `classes` elements of `i32`: 1 at the index and 0 elsewhere.
    ///
    /// A class out of range is reported by the next read, and the result stays unreadable.
    #[track_caller]
    pub fn one_hot(&self, classes: usize) -> Result<Tensor> {
        op("one_hot", || {
            let all = Tensor::iota(self.device(), classes)?;
            self.checked_below(classes)?.unsqueeze(-1)?.eq(all)?.to_dtype(DType::I32)
        })
    }

    /// The elements at `positions` in this tensor's storage, unrecorded. Positions out of range are clamped.
    pub(crate) fn take_unchecked(&self, positions: &Tensor) -> Result<Tensor> {
        let table = Operand::Read(self.value(), Layout::dense(&[self.storage().len()]));
        let operands = smallvec![table, positions.operand()];
        Tensor::generate(self.device(), Function::Take, operands, positions.shape(), self.dtype())
    }

    /// A gather whose indices are in range. In the other dimensions `index` has this tensor's sizes, or 1.
    pub(super) fn pick(&self, dim: usize, index: &Tensor) -> Result<Tensor> {
        let (size, stride) = (self.shape()[dim], self.strides()[dim]);
        let mut origins = self.layout().clone();
        (origins.shape[dim], origins.strides[dim]) = (index.shape()[dim], 0);
        let positions = (Tensor::positions(self.device(), origins)? + index * stride)?;
        let result = self.take_unchecked(&positions)?;
        result.gradient_for(self, [index], move |grad, [index]| grad.deposit(dim, index, size));
        Ok(result)
    }

    /// A copy of `index` that, with all that is computed from it, can be read only if it fits dimension `dim`.
    pub(super) fn checked_index(&self, dim: usize, index: &Tensor) -> Result<Tensor> {
        self.check_same_device(index)?;
        index.checked_below(self.shape()[dim])
    }

    pub(super) fn check_indices(&self) -> Result<()> {
        ensure!(matches!(self.dtype(), DType::I32 | DType::I64), "indices must be i32 or i64, not {}", self.dtype());
        Ok(())
    }

    /// These indices as `i32`, which can be read only if they are all below `bound`.
    pub(super) fn checked_below(&self, bound: usize) -> Result<Tensor> {
        self.check_indices()?;
        if self.numel() == 0 {
            return self.cast(DType::I32);
        }
        ensure!(bound > 0, "a dimension of size 0 can't be indexed");
        self.to_dtype(DType::I32)?.unless_any(
            &self.lt(0)?.logical_or(&self.ge(bound)?)?,
            Error::IndexOutOfRange { site: Site::current(), bound },
        )
    }

    /// An unrecorded copy that can be read only if none of `faults` is true. Otherwise the next read gives `error`.
    pub(super) fn unless_any(&self, faults: &Tensor, error: Error) -> Result<Tensor> {
        let finding = faults.fold(Fold::Sum, &Reduced::new(&.., faults.shape())?, DType::I32)?;
        let check = Check::new(finding.value(), error);
        self.device().watch(check.clone());
        let (copy, operands) = (Op::Map(Function::Cast), smallvec![self.operand()]);
        let value = self.device().record_checked(copy, self.shape(), self.dtype(), operands, CheckSet::of(check))?;
        Ok(Tensor::from_value(self.device(), value, self.shape()))
    }

    /// [`unless_any`](Tensor::unless_any), through which gradients flow.
    pub(super) fn checked_by(&self, faults: &Tensor, error: Error) -> Result<Tensor> {
        let result = self.unless_any(faults, error)?;
        result.gradient_for(self, [], |grad, []| Ok(grad.clone()));
        Ok(result)
    }

    /// This vector or scalar, laid along `dim` of `rank` dimensions.
    pub(super) fn along(&self, dim: usize, rank: usize) -> Result<Tensor> {
        ensure!(self.ndim() <= 1, "the index must be a vector, not shape {:?}", self.shape());
        let mut shape: Shape = smallvec![1; rank];
        shape[dim] = self.numel();
        self.reshape(&shape[..])
    }

    pub(super) fn check_index_shape(&self, dim: usize, index: &Tensor) -> Result<()> {
        let fits =
            index.ndim() == self.ndim() && (0..self.ndim()).all(|d| d == dim || index.shape()[d] <= self.shape()[d]);
        ensure!(
            fits,
            "an index of shape {:?} doesn't fit shape {:?} along dimension {dim}",
            index.shape(),
            self.shape()
        );
        Ok(())
    }

    /// The corner of this tensor that has these `sizes`, in every dimension but `except`.
    pub(super) fn cropped_to(&self, sizes: &[usize], except: Option<usize>) -> Result<Tensor> {
        let mut smaller = (0..self.ndim()).filter(|&dim| Some(dim) != except && sizes[dim] != self.shape()[dim]);
        smaller.try_fold(self.clone(), |corner, dim| corner.narrow(dim as isize, 0, sizes[dim]))
    }
}
