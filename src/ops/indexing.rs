//! Python's subscripts with tensors in them, for reading and for writing.
//!
//! The indexed dimensions are merged into one, so that any subscript is a vector of positions along it.

use smallvec::smallvec;

use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::graph::{Bounds, Fold, Op};
use crate::layout::{Layout, Shape, broadcast_shapes, check_shape, numel};
use crate::tensor::args::Operand;
use crate::tensor::args::sealed::Input;
use crate::tensor::{Tensor, op};

impl Tensor {
    /// A copy of `self[indices]`. Each item serves the next dimensions: indices, which may count from the end, a
    /// `bool` mask, or `None` for all of a dimension. The indices broadcast against each other.
    ///
    /// A mask waits for the device, since it decides the result's shape. An index out of range is reported by the
    /// next read.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let x = Tensor::new([[1, 2, 3], [4, 5, 6]], &device)?;
    /// let (rows, columns) = (Tensor::new([0, 1], &device)?, Tensor::new([-1, 0], &device)?);
    /// assert_eq!(x.index([&rows, &columns])?.to_vec::<i32>()?, [3, 4]); // x[rows, columns]
    /// assert_eq!(x.index([None, Some(&columns)])?.to_vec::<i32>()?, [3, 1, 6, 4]); // x[:, columns]
    /// assert_eq!(x.index([&x.gt(4)?])?.to_vec::<i32>()?, [5, 6]); // x[x > 4]
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn index<'a>(&self, indices: impl IntoIterator<Item = impl Into<Option<&'a Tensor>>>) -> Result<Tensor> {
        op("index", || {
            let indices: Vec<Option<&Tensor>> = indices.into_iter().map(Into::into).collect();
            let selection = Selection::new(self, &indices)?;
            let result = selection.merged(self)?.pick(1, &selection.positions)?.into_shape(&selection.shape)?;
            result.also_saves(self, indices.into_iter().flatten());
            Ok(result)
        })
    }

    /// This tensor with `values` at `indices`, which are as for [`index`](Tensor::index). The values broadcast to the
    /// shape that it would give. Where an index repeats, the last value wins.
    #[track_caller]
    pub fn index_put<'a>(
        &self,
        indices: impl IntoIterator<Item = impl Into<Option<&'a Tensor>>>,
        values: impl Operand,
    ) -> Result<Tensor> {
        op("index_put", || self.put_at(&Vec::from_iter(indices.into_iter().map(Into::into)), values.input()?, false))
    }

    /// [`index_put`](Tensor::index_put) in place: `self[indices] = values`. It returns this tensor.
    #[track_caller]
    pub fn index_put_<'a>(
        &self,
        indices: impl IntoIterator<Item = impl Into<Option<&'a Tensor>>>,
        values: impl Operand,
    ) -> Result<Tensor> {
        op("index_put_", || self.update(|old| old.index_put(indices, values)))
    }

    /// This tensor with `values` added at `indices`: [`index_put`](Tensor::index_put) with PyTorch's `accumulate`.
    #[track_caller]
    pub fn index_put_add<'a>(
        &self,
        indices: impl IntoIterator<Item = impl Into<Option<&'a Tensor>>>,
        values: impl Operand,
    ) -> Result<Tensor> {
        op("index_put_add", || self.put_at(&Vec::from_iter(indices.into_iter().map(Into::into)), values.input()?, true))
    }

    /// [`index_put_add`](Tensor::index_put_add) in place. It returns this tensor.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let counts = Tensor::zeros([3], &device)?;
    /// counts.index_put_add_([&Tensor::new([2, 0, 2], &device)?], 1.0)?;
    /// assert_eq!(counts.to_vec::<f32>()?, [1.0, 0.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn index_put_add_<'a>(
        &self,
        indices: impl IntoIterator<Item = impl Into<Option<&'a Tensor>>>,
        values: impl Operand,
    ) -> Result<Tensor> {
        op("index_put_add_", || self.update(|old| old.index_put_add(indices, values)))
    }

    fn put_at(&self, indices: &[Option<&Tensor>], values: Input, accumulate: bool) -> Result<Tensor> {
        let [target, values] = self.matched(&self.source_of(values, &[])?)?;
        // One value under one mask needs no positions, and so no wait.
        if let [Some(mask)] = indices[..]
            && mask.dtype() == DType::Bool
            && self.shape().starts_with(mask.shape())
            && values.ndim() == 0
        {
            let mask = mask.reshape([mask.shape(), &vec![1; self.ndim() - mask.ndim()]].concat())?;
            return mask.choose(if accumulate { &target + values } else { Ok(values) }, &target);
        }
        let selection = Selection::new(self, indices)?;
        let (shape, positions, merged) = (&selection.shape, &selection.positions, selection.merged(&target)?);
        ensure!(
            values.layout().broadcast(shape).is_some(),
            "values of shape {:?} don't fit the indexed elements, of shape {shape:?}",
            values.shape()
        );
        let [outer, bins, inner] = merged.dims()?;
        let source = values.expand(&shape[..])?.reshape([outer, positions.numel(), inner])?;
        let written = if accumulate {
            &merged + source.deposit(1, positions, bins)
        } else {
            merged.overwritten(1, positions, &source)
        };
        let result = written?.into_shape(self.shape())?;
        result.also_saves(&values, indices.iter().copied().flatten());
        Ok(result)
    }

    /// This tensor with `value`, a number or a scalar tensor, at the elements of `dim` that the vector `index` names.
    #[track_caller]
    pub fn index_fill(&self, dim: isize, index: &Tensor, value: impl Operand) -> Result<Tensor> {
        op("index_fill", || {
            let (target, value) = (self.at_least_vector()?, self.filling(value.input()?)?);
            let (dim, mut shape) = (target.resolve(dim)?, Shape::from_slice(target.shape()));
            let positions = self.wrapped_index(index, shape[dim])?.along(dim, shape.len())?;
            shape[dim] = index.numel();
            let result = target.overwritten(dim, &positions, &value.expand(&shape[..])?)?.shaped_as(self)?;
            result.also_saves(self, [index]);
            Ok(result)
        })
    }

    /// A scalar tensor of this one's dtype.
    pub(super) fn filling(&self, value: Input) -> Result<Tensor> {
        let value = self.source_of(value, &[])?;
        self.check_same_device(&value)?;
        ensure!(value.ndim() == 0, "the value must be a number or a scalar tensor, not shape {:?}", value.shape());
        value.to_dtype(self.dtype())
    }

    /// A vector of the elements at which the broadcast `mask` is true. It waits for the device.
    #[track_caller]
    pub fn masked_select(&self, mask: &Tensor) -> Result<Tensor> {
        op("masked_select", || {
            ensure!(mask.dtype() == DType::Bool, "the mask must be bool, not {}", mask.dtype());
            let shape = broadcast_shapes(&broadcast_shapes(self.shape(), mask.shape())?, &[1])?;
            self.expand(&shape[..])?.index([&mask.expand(&shape[..])?])
        })
    }

    /// The coordinates of the elements that aren't zero, as `[count, ndim]` in row-major order. It waits for the device.
    #[track_caller]
    pub fn nonzero(&self) -> Result<Tensor> {
        op("nonzero", || self.nonzero_static(self.count_nonzero(..)?.item()?))
    }

    /// The first `count` rows of [`nonzero`](Tensor::nonzero), with rows of -1 if there are fewer. It doesn't wait.
    #[track_caller]
    pub fn nonzero_static(&self, count: usize) -> Result<Tensor> {
        op("nonzero_static", || {
            if self.ndim() == 0 || self.numel() == 0 {
                return Tensor::full([count, self.ndim()], -1, self.device());
            }
            let positions = self.ne(0)?.owners(count)?;
            let coordinate = |dim: usize| {
                let step = numel(&self.shape()[dim + 1..]);
                positions.lt(self.numel())?.choose(positions.floor_divide(step)?.remainder(self.shape()[dim]), -1)
            };
            Tensor::stack(&(0..self.ndim()).map(coordinate).collect::<Result<Vec<_>>>()?, 1)
        })
    }

    /// If each element owns that many consecutive slots, the row-major position of the owner of each of `slots`.
    pub(super) fn owners(&self, slots: usize) -> Result<Tensor> {
        check_shape(&[slots])?;
        if self.numel() == 0 {
            return Tensor::full([slots], 0, self.device());
        }
        let ends = self.reshape([1, -1])?.scan(Fold::Sum, 1)?;
        let sorted = Tensor::iota(self.device(), self.numel())?.unsqueeze(0)?;
        ends.apply(Op::Bounds(Bounds), &[&sorted], &[1, slots + 1], DType::I32)?
            .narrow(1, 1, slots)?
            .into_shape(&[slots])
    }

    /// A checked copy of `index`, with those that count from the end of `size` elements counted from the start.
    fn wrapped_index(&self, index: &Tensor, size: usize) -> Result<Tensor> {
        self.check_same_device(index)?;
        index.check_indices()?;
        index.lt(0)?.choose(index + size, index)?.checked_below(size)
    }

    /// Makes backward from this result to `input` check the versions of `tensors`, which PyTorch's rule saves.
    pub(super) fn also_saves<'a>(&self, input: &Tensor, tensors: impl IntoIterator<Item = &'a Tensor>) {
        Tensor::joint_gradient(&[self], &[input], &Vec::from_iter(tensors), |_| Ok(smallvec![None]));
    }
}

/// A subscript, resolved against a shape.
struct Selection {
    /// The elements before, in and after the indexed dimensions.
    sizes: [usize; 3],
    /// `[1, count, 1]`, along the indexed dimensions.
    positions: Tensor,
    /// The shape of the selected elements.
    shape: Shape,
}

impl Selection {
    fn new(x: &Tensor, indices: &[Option<&Tensor>]) -> Result<Selection> {
        let (shape, mut dim) = (x.shape(), 0);
        let (mut indexed, mut positions) = (Shape::new(), None::<Tensor>);
        for index in indices {
            let mask = index.filter(|index| index.dtype() == DType::Bool);
            let dims = dim..dim + mask.map_or(1, Tensor::ndim);
            let sizes =
                shape.get(dims.clone()).ok_or_else(|| invalid!("there are too many indices for shape {shape:?}"))?;
            dim = dims.end;
            let Some(index) = index else { continue };
            let size = numel(sizes);
            let own = if let Some(mask) = mask {
                x.check_same_device(mask)?;
                ensure!(
                    mask.shape() == sizes && !sizes.is_empty(),
                    "a mask of shape {:?} doesn't fit dimensions {dims:?} of shape {shape:?}",
                    mask.shape()
                );
                mask.owners(mask.count(..)?.item()?)?
            } else {
                x.wrapped_index(index, size)?
            };
            positions = Some(positions.map_or(Ok(own.clone()), |outer| outer * size + own)?);
            indexed.extend(dims);
        }
        let positions =
            positions.ok_or_else(|| invalid!("there is no index tensor: slice takes the other subscripts"))?;
        // As in NumPy, the selected elements stand where the indexed dimensions did, or first if those are apart.
        let rest: Shape = (0..shape.len()).filter(|dim| !indexed.contains(dim)).collect();
        let adjacent = indexed.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        let (before, after) = rest.split_at(if adjacent { indexed[0] } else { 0 });
        let (parts, dense) = ([before, &indexed, after], Layout::dense(shape));
        let sizes = parts.map(|dims| dims.iter().map(|&dim| shape[dim]).collect::<Shape>());
        let shape: Shape = [&sizes[0], positions.shape(), &sizes[2]].concat().into();
        check_shape(&shape)?;
        let sizes @ [outer, _, inner] = sizes.map(|sizes| numel(&sizes));
        let positions = positions.reshape([1, positions.numel(), 1])?;
        if adjacent || x.numel() == 0 {
            return Ok(Selection { sizes, positions, shape });
        }
        // Dimensions that are apart can't be merged without a copy of everything, so each element gets its own position.
        let (mut rest, mut places) =
            (positions, Tensor::positions(x.device(), dense.permute(after))?.reshape([outer, 1, inner])?);
        for (size, stride) in dense.permute(&indexed).dims().rev() {
            (places, rest) = ((places + rest.remainder(size)? * stride)?, rest.floor_divide(size)?);
        }
        Ok(Selection { sizes: [1, x.numel(), 1], positions: places.reshape([1, places.numel(), 1])?, shape })
    }

    fn merged(&self, x: &Tensor) -> Result<Tensor> {
        x.reshape(self.sizes)
    }
}

in_place! {
    index_fill_ = index_fill(dim: isize, index: &Tensor, value: impl Operand);
}
