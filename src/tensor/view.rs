//! Views: other layouts over the same storage.

use super::args::{Dims, Int, Ints, Tensors};
use super::{Reduced, Tensor, op};
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::layout::{Layout, Shape, check_shape, numel, resolve_dim, resolve_dims, wrap};

impl Tensor {
    /// A view with another shape, in which one size may be -1. It fails if the strides don't allow one.
    #[track_caller]
    pub fn view(&self, shape: impl Ints) -> Result<Tensor> {
        op("view", || self.view_shaped(&infer(&shape.ints(), self.shape())?))
    }

    fn view_shaped(&self, shape: &[usize]) -> Result<Tensor> {
        let (own, strides) = (self.shape(), self.strides());
        let refusal = || invalid!("shape {own:?} with strides {strides:?} can't be viewed as {shape:?}: use reshape");
        self.view_by(|layout| layout.reshape(shape).ok_or_else(refusal))
    }

    /// The same elements with another shape, in which one size may be -1: a view if possible, or else a copy.
    #[track_caller]
    pub fn reshape(&self, shape: impl Ints) -> Result<Tensor> {
        op("reshape", || {
            let shape = infer(&shape.ints(), self.shape())?;
            if self.is_viewable_as(&shape) { self.view_shaped(&shape) } else { self.copy()?.into_shape(&shape) }
        })
    }

    /// Merges the dimensions from `start` to `end`, both included, as [`reshape`](Tensor::reshape) would.
    #[track_caller]
    pub fn flatten(&self, start: isize, end: isize) -> Result<Tensor> {
        op("flatten", || {
            let shape = self.dims_to_name();
            let (first, last) = (resolve_dim(start, shape)?, resolve_dim(end, shape)?);
            ensure!(first <= last, "dimension {start} comes after dimension {end} in shape {shape:?}");
            self.reshape([&shape[..first], &[numel(&shape[first..=last])], &shape[last + 1..]].concat())
        })
    }

    /// A view in which `dim` is split into `sizes`, one of which may be -1.
    #[track_caller]
    pub fn unflatten(&self, dim: isize, sizes: impl Ints) -> Result<Tensor> {
        op("unflatten", || {
            let (dim, shape) = (self.resolve(dim)?, self.shape());
            self.view([&shape[..dim], &infer(&sizes.ints(), &shape[dim..=dim])?, &shape[dim + 1..]].concat())
        })
    }

    /// A view whose dimension `i` is this tensor's dimension `dims[i]`.
    #[track_caller]
    pub fn permute(&self, dims: impl Ints) -> Result<Tensor> {
        op("permute", || {
            let dims = dims.ints();
            ensure!(dims.len() == self.ndim(), "{dims:?} doesn't list every dimension of shape {:?}", self.shape());
            let order = resolve_dims(&dims, self.shape())?;
            self.view_by(|layout| Ok(layout.permute(&order)))
        })
    }

    /// A view with two dimensions swapped.
    #[track_caller]
    pub fn transpose(&self, a: isize, b: isize) -> Result<Tensor> {
        op("transpose", || {
            let (a, b) = (resolve_dim(a, self.dims_to_name())?, resolve_dim(b, self.dims_to_name())?);
            self.view_by(|layout| Ok(if a == b { layout } else { layout.transpose(a, b) }))
        })
    }

    /// A view with the last two dimensions swapped. A tensor with fewer stays as it is.
    #[track_caller]
    pub fn t(&self) -> Result<Tensor> {
        op("t", || if self.ndim() < 2 { self.view_by(Ok) } else { self.transpose(-2, -1) })
    }

    /// A view in which dimension `from` has moved to position `to`, or each of a list to its own.
    #[track_caller]
    pub fn movedim(&self, from: impl Ints, to: impl Ints) -> Result<Tensor> {
        op("movedim", || {
            let (from, to) =
                (resolve_dims(&from.ints(), self.dims_to_name())?, resolve_dims(&to.ints(), self.dims_to_name())?);
            ensure!(from.len() == to.len(), "dimensions {from:?} can't move to {to:?}");
            let mut rest = (0..self.ndim()).filter(|dim| !from.contains(dim));
            let source =
                |place: usize| to.iter().position(|&dim| dim == place).map(|moved| from[moved]).or_else(|| rest.next());
            self.permute(&(0..self.ndim()).filter_map(source).collect::<Shape>()[..])
        })
    }

    /// The shape in which dimensions are looked up. As in PyTorch, a scalar has one to name.
    pub(crate) fn dims_to_name(&self) -> &[usize] {
        if self.ndim() == 0 { &[1] } else { self.shape() }
    }

    /// A view with a new dimension of size 1 at `dim`.
    #[track_caller]
    pub fn unsqueeze(&self, dim: isize) -> Result<Tensor> {
        op("unsqueeze", || {
            let outside = || invalid!("a dimension can't be added at {dim} to shape {:?}", self.shape());
            let dim = wrap(dim, self.ndim() + 1).ok_or_else(outside)?;
            self.view_by(|layout| Ok(layout.unsqueeze(dim)))
        })
    }

    /// A view without those of `dims` that have size 1. `..` stands for all dimensions.
    #[track_caller]
    pub fn squeeze(&self, dims: impl Dims) -> Result<Tensor> {
        op("squeeze", || {
            // To a reduction, an empty list means all dimensions.
            let is_none = dims.list().0.is_some_and(|list| list.is_empty());
            let mut dims = Reduced::new(&dims, self.shape())?.dims;
            dims.retain(|dim| self.shape()[*dim] == 1 && !is_none);
            self.view_by(|layout| Ok(dims.iter().rev().fold(layout, |layout, &dim| layout.select(dim, 0))))
        })
    }

    /// A view that repeats dimensions of size 1, and adds leading ones, without copying. -1 keeps a size.
    #[track_caller]
    pub fn expand(&self, shape: impl Ints) -> Result<Tensor> {
        op("expand", || {
            let sizes = shape.ints();
            let refusal = || invalid!("shape {:?} can't be expanded to {sizes:?}", self.shape());
            let added = sizes.len().checked_sub(self.ndim()).ok_or_else(refusal)?;
            let size = |(dim, &size): (usize, &isize)| match size {
                -1 if dim >= added => Ok(self.shape()[dim - added]),
                _ => usize::try_from(size).map_err(|_| refusal()),
            };
            let shape: Shape = sizes.iter().enumerate().map(size).collect::<Result<_>>()?;
            self.view_by(|layout| layout.broadcast(&shape).ok_or_else(refusal))
        })
    }

    /// [`expand`](Tensor::expand) to the shape of `other`.
    #[track_caller]
    pub fn expand_as(&self, other: &Tensor) -> Result<Tensor> {
        op("expand_as", || self.expand(other.shape()))
    }

    /// Views of the vectors, each laid along its own dimension and expanded over the others': PyTorch's
    /// `indexing="ij"`.
    #[track_caller]
    pub fn meshgrid(vectors: impl Tensors) -> Result<Vec<Tensor>> {
        let vectors = vectors.tensors()?;
        op("meshgrid", || {
            let shape: Shape = vectors.iter().map(Tensor::numel).collect();
            let grid = |(dim, vector): (usize, &Tensor)| {
                vector.check_same_device(&vectors[0])?;
                ensure!(vector.ndim() <= 1, "a grid is made of vectors, not of shape {:?}", vector.shape());
                let own: Shape = (0..shape.len()).map(|d| if d == dim { shape[d] } else { 1 }).collect();
                vector.view(&own[..])?.expand(&shape[..])
            };
            vectors.iter().enumerate().map(grid).collect()
        })
    }

    /// A view of windows of `size` elements of `dim`, `step` apart. `dim` runs over the windows, and a new last
    /// dimension over their elements. If the windows overlap, the view can't be written to.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let windows = Tensor::arange(0..5, &device)?.unfold(0, 3, 2)?;
    /// assert_eq!((windows.shape(), windows.to_vec::<i32>()?), (&[2, 3][..], vec![0, 1, 2, 2, 3, 4]));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn unfold(&self, dim: isize, size: usize, step: usize) -> Result<Tensor> {
        op("unfold", || {
            if self.ndim() == 0 {
                return self.unsqueeze(0)?.unfold(dim, size, step)?.select(0, 0);
            }
            let (axis, length) = (self.resolve(dim)?, self.size(dim)?);
            ensure!(size <= length, "a window of {size} doesn't fit in dimension {dim} of shape {:?}", self.shape());
            ensure!(step > 0, "the step between windows can't be 0");
            self.view_by(|mut layout| {
                layout.shape.push(size);
                layout.strides.push(layout.strides[axis]);
                Ok(layout.slice(axis, 0, (length - size) / step + 1, step))
            })
        })
    }

    /// A view of `length` elements of `dim`, from `start`.
    #[track_caller]
    pub fn narrow(&self, dim: isize, start: impl Int, length: usize) -> Result<Tensor> {
        op("narrow", || {
            let (axis, size, start) = (self.resolve(dim)?, self.size(dim)?, start.get());
            let first = if start < 0 { size.checked_add_signed(start) } else { Some(start as usize) };
            let first = first.filter(|first| first.saturating_add(length) <= size).ok_or_else(|| {
                invalid!("{length} elements from {start} don't fit in dimension {dim} of shape {:?}", self.shape())
            })?;
            self.view_by(|layout| Ok(layout.slice(axis, first, length, 1)))
        })
    }

    /// A view of element `index` of `dim`, without that dimension.
    #[track_caller]
    pub fn select(&self, dim: isize, index: impl Int) -> Result<Tensor> {
        op("select", || {
            let (axis, index) = (self.resolve(dim)?, index.get());
            let outside = || invalid!("index {index} is out of range for dimension {dim} of shape {:?}", self.shape());
            let index = wrap(index, self.shape()[axis]).ok_or_else(outside)?;
            self.view_by(|layout| Ok(layout.select(axis, index)))
        })
    }

    /// A view of the diagonal of two dimensions, as the last dimension. A positive `offset` is above the main one.
    #[track_caller]
    pub fn diagonal(&self, offset: isize, dim1: isize, dim2: isize) -> Result<Tensor> {
        op("diagonal", || {
            let dims = resolve_dims(&[dim1, dim2], self.shape())?;
            let (rows, columns) = (dims[0], dims[1]);
            let (top, left) = (offset.min(0).unsigned_abs(), offset.max(0) as usize);
            let count = self.shape()[rows].saturating_sub(top).min(self.shape()[columns].saturating_sub(left));
            self.view_by(|layout| {
                let stride = layout.strides[rows] + layout.strides[columns];
                let corner = layout.slice(rows, top, count, 1).slice(columns, left, count, 1);
                let mut layout = corner.select(rows.max(columns), 0).select(rows.min(columns), 0);
                layout.shape.push(count);
                layout.strides.push(stride);
                Ok(layout)
            })
        })
    }

    /// Views of `size` elements of `dim` each. The last may be shorter.
    #[track_caller]
    pub fn split(&self, size: usize, dim: isize) -> Result<Vec<Tensor>> {
        op("split", || {
            let total = self.size(dim)?;
            ensure!(size > 0 || total == 0, "a dimension of size {total} can't be split into pieces of 0");
            let sizes: Vec<usize> =
                (0..total.max(1)).step_by(size.max(1)).map(|start| size.min(total - start)).collect();
            self.split_with_sizes(sizes, dim)
        })
    }

    /// Views of consecutive pieces of `dim`, whose sizes add up to it.
    #[track_caller]
    pub fn split_with_sizes(&self, sizes: impl AsRef<[usize]>, dim: isize) -> Result<Vec<Tensor>> {
        op("split_with_sizes", || {
            let (sizes, mut end) = (sizes.as_ref(), 0);
            let total = sizes.iter().fold(0usize, |total, &size| total.saturating_add(size));
            ensure!(
                total == self.size(dim)?,
                "sizes {sizes:?} don't add up to dimension {dim} of shape {:?}",
                self.shape()
            );
            let piece = |&size: &usize| {
                end += size;
                self.narrow(dim, end - size, size)
            };
            sizes.iter().map(piece).collect()
        })
    }

    /// Splits `dim` into at most `chunks` views of equal size. The last may be shorter.
    #[track_caller]
    pub fn chunk(&self, chunks: usize, dim: isize) -> Result<Vec<Tensor>> {
        op("chunk", || {
            ensure!(chunks > 0, "a tensor can't be split into 0 chunks");
            self.split(self.size(dim)?.div_ceil(chunks), dim)
        })
    }

    /// A view of each element of `dim`, without that dimension.
    #[track_caller]
    pub fn unbind(&self, dim: isize) -> Result<Vec<Tensor>> {
        op("unbind", || (0..self.size(dim)?).map(|index| self.select(dim, index)).collect())
    }

    /// A row-major copy in a new storage, through which gradients flow: PyTorch's `clone`.
    #[track_caller]
    pub fn copy(&self) -> Result<Tensor> {
        op("copy", || self.converted(self.dtype()))
    }

    /// This tensor if it is contiguous, or else a copy that is.
    #[track_caller]
    pub fn contiguous(&self) -> Result<Tensor> {
        op("contiguous", || if self.is_contiguous() { Ok(self.clone()) } else { self.copy() })
    }

    /// This tensor if it has `dtype`, or else a converted copy. Floats become integers by dropping their fraction.
    #[track_caller]
    pub fn to_dtype(&self, dtype: DType) -> Result<Tensor> {
        op("to_dtype", || if dtype == self.dtype() { Ok(self.clone()) } else { self.converted(dtype) })
    }

    /// The view that `permute(order)` turns into this tensor.
    pub(crate) fn unpermute(&self, order: &[usize]) -> Result<Tensor> {
        let mut inverse: Shape = (0..order.len()).collect();
        inverse.sort_by_key(|&dim| order[dim]);
        self.permute(&inverse[..])
    }

    /// The view `layout` of a flat tensor that is all of its storage.
    pub(crate) fn strided(&self, layout: &Layout) -> Result<Tensor> {
        self.view_by(|_| Ok(layout.clone()))
    }

    fn converted(&self, dtype: DType) -> Result<Tensor> {
        let result = self.cast(dtype)?;
        result.gradient_for(self, [], |grad, []| Ok(grad.clone()));
        Ok(result)
    }
}

/// `sizes` with its -1 worked out, so that it holds as many elements as `original`.
fn infer(sizes: &[isize], original: &[usize]) -> Result<Shape> {
    let count = numel(original);
    let refusal = || invalid!("shape {sizes:?} can't hold the {count} elements of shape {original:?}");
    let free = sizes.iter().position(|&size| size == -1);
    let size = |(dim, &size): (usize, &isize)| {
        if free == Some(dim) { Ok(1) } else { usize::try_from(size).map_err(|_| refusal()) }
    };
    let mut shape: Shape = sizes.iter().enumerate().map(size).collect::<Result<_>>()?;
    check_shape(&shape)?;
    if let Some(dim) = free {
        shape[dim] = count.checked_div(numel(&shape)).ok_or_else(refusal)?;
    }
    if numel(&shape) == count { Ok(shape) } else { Err(refusal()) }
}
