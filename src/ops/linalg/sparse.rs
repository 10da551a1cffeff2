//! Sparse tensors in coordinate form.

use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::{Bounds, Fold, Op};
use crate::layout::{MAX_RANK, Shape, numel};
use crate::tensor::{Tensor, op};

/// A sparse tensor: a list of entries, each a place and a value. Entries at one place add up, always in the same order.
///
/// Gradients flow to the values. `Clone` copies the handles.
///
/// ```
/// # use rushlight::{prelude::*, SparseCoo};
/// # let device = Device::new()?;
/// let indices = Tensor::new([[0, 1, 0], [2, 0, 2]], &device)?;
/// let sparse = SparseCoo::new(&indices, &Tensor::new([1.0, 2.0, 3.0], &device)?, [2, 3])?;
/// assert_eq!(sparse.to_dense()?.to_vec::<f32>()?, [0.0, 0.0, 4.0, 2.0, 0.0, 0.0]);
/// assert_eq!(sparse.coalesce()?.values().to_vec::<f32>()?, [4.0, 2.0]);
/// assert_eq!(sparse.matmul(&Tensor::ones([3], &device)?)?.to_vec::<f32>()?, [4.0, 2.0]);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias = "sparse_coo_tensor")]
#[derive(Clone, Debug)]
pub struct SparseCoo {
    /// For each sparse dimension, a checked and private vector of the entries' indices.
    coordinates: Vec<Tensor>,
    values: Tensor,
    shape: Shape,
    coalesced: bool,
}

impl SparseCoo {
    /// A tensor of `shape` whose entry `i` has the value `values[i]` at the place `indices[.., i]`.
    ///
    /// `indices` has a row for each sparse dimension, and is copied. Any dimensions of `shape` after those
    /// are dense, and `values`, which is shared, has them too. An index out of range is reported by the next read.
    #[track_caller]
    pub fn new(indices: &Tensor, values: &Tensor, shape: impl AsRef<[usize]>) -> Result<SparseCoo> {
        op("SparseCoo::new", || {
            let shape = shape.as_ref();
            indices.check_same_device(values)?;
            ensure!(
                shape.len() <= MAX_RANK && shape.iter().all(|&size| i32::try_from(size).is_ok()),
                "shape {shape:?} must have at most {MAX_RANK} dimensions, each of a size that fits in i32"
            );
            ensure!(
                matches!(indices.shape(), [rows, _] if (1..=shape.len()).contains(rows)),
                "indices must have a row for each sparse dimension of shape {shape:?} and a column for each entry, not \
                 shape {:?}",
                indices.shape()
            );
            let [sparse_dims, entries] = indices.dims()?;
            let expected = [&[entries], &shape[sparse_dims..]].concat();
            ensure!(values.shape() == expected, "the values must have shape {expected:?}, not {:?}", values.shape());
            ensure!(entries == 0 || !shape[..sparse_dims].contains(&0), "shape {shape:?} has no place for an entry");
            let rows = indices.unbind(0)?;
            let coordinates =
                rows.iter().zip(shape).map(|(row, &size)| row.checked_below(size)).collect::<Result<_>>()?;
            Ok(SparseCoo { coordinates, values: values.clone(), shape: shape.into(), coalesced: entries < 2 })
        })
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of entries, counting each of those at one place.
    pub fn nnz(&self) -> usize {
        self.values.shape()[0]
    }

    /// A copy of the entries' places, with a row for each sparse dimension.
    #[track_caller]
    pub fn indices(&self) -> Result<Tensor> {
        op("SparseCoo::indices", || Tensor::stack(&self.coordinates, 0))
    }

    /// The entries' values.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// Whether the entries are known to be at distinct places, in row-major order.
    pub fn is_coalesced(&self) -> bool {
        self.coalesced
    }

    /// The same tensor with one entry for each place, in row-major order. It reads their number back from the device.
    #[track_caller]
    pub fn coalesce(&self) -> Result<SparseCoo> {
        op("SparseCoo::coalesce", || {
            if self.coalesced {
                return Ok(self.clone());
            }
            let (entries, device, keys) = (self.nnz(), self.values.device(), self.keys()?);
            // Sorts are stable, so the most significant key goes last.
            let mut order = Tensor::iota(device, entries)?;
            for key in keys.iter().rev() {
                order = order.pick(0, &key.pick(0, &order)?.argsort(0)?)?;
            }
            let positions = Tensor::iota(device, entries)?;
            let previous = order.pick(0, &(&positions - 1)?.clamp_min(0)?)?;
            let mut is_new = Tensor::zeros([entries], (device, DType::Bool))?;
            for key in &keys {
                is_new = is_new.logical_or(&key.pick(0, &order)?.ne(key.pick(0, &previous))?)?;
            }
            let places = is_new.scan(Fold::Sum, 0)?;
            let count = places.select(0, -1)?.item::<i32>()? as usize + 1;

            let starts =
                places.unsqueeze(0)?.apply(Op::Bounds(Bounds), &[&positions.unsqueeze(0)?], &[1, count], DType::I32)?;
            let firsts = order.pick(0, &starts.squeeze(0)?)?;
            let coordinates = self.coordinates.iter().map(|row| row.pick(0, &firsts)).collect::<Result<_>>()?;
            let sorted = self.values.pick(0, &order.along(0, self.values.ndim())?)?;
            let values = sum_rows(&sorted, &places, count)?;
            Ok(SparseCoo { coordinates, values, shape: self.shape.clone(), coalesced: true })
        })
    }

    /// The dense tensor, which is zero wherever there is no entry.
    #[track_caller]
    pub fn to_dense(&self) -> Result<Tensor> {
        op("SparseCoo::to_dense", || {
            self.values.device().check_size(&self.shape, self.values.dtype())?;
            let places = numel(&self.shape[..self.coordinates.len()]);
            sum_rows(&self.values, &self.keys()?[0], places)?.into_shape(&self.shape)
        })
    }

    /// The product of this matrix and a dense matrix or vector: PyTorch's `sparse.mm`.
    #[doc(alias = "mm")]
    #[track_caller]
    pub fn matmul(&self, dense: &Tensor) -> Result<Tensor> {
        op("SparseCoo::matmul", || {
            ensure!(
                self.shape.len() == 2 && self.coordinates.len() == 2,
                "a matrix with two sparse dimensions is needed, and shape {:?} has {}",
                self.shape,
                self.coordinates.len()
            );
            ensure!(
                dense.ndim() <= 2 && dense.shape().first() == self.shape.last(),
                "shapes {:?} and {:?} can't be multiplied",
                self.shape,
                dense.shape()
            );
            self.values.check_same_dtype(dense)?;
            dense.check_number()?;
            let product = |dense| {
                scatter_product([&self.coordinates[0], &self.coordinates[1]], &self.values, dense, self.shape[0])
            };
            if dense.ndim() == 2 { product(dense) } else { product(&dense.unsqueeze(1)?)?.into_shape(&self.shape[..1]) }
        })
    }

    /// The entries' row-major positions, as few `i32` digits as hold them, from the most significant.
    fn keys(&self) -> Result<Vec<Tensor>> {
        let mut keys: Vec<Tensor> = Vec::new();
        let mut span: usize = 1;
        for (row, &size) in self.coordinates.iter().zip(&self.shape) {
            span = span.saturating_mul(size);
            match keys.last_mut() {
                Some(key) if i32::try_from(span).is_ok() => *key = (&*key * size + row)?,
                _ => {
                    keys.push(row.clone());
                    span = size;
                }
            }
        }
        Ok(keys)
    }
}

/// Adds row `i` of `values` to row `places[i]` of `count` rows.
fn sum_rows(values: &Tensor, places: &Tensor, count: usize) -> Result<Tensor> {
    values.deposit(0, &places.along(0, values.ndim())?, count)
}

/// Runs of entries, as their start and length, so short that a row of `dense` for each fits one binding.
fn runs(entries: usize, dense: &Tensor) -> impl Iterator<Item = (isize, usize)> + use<> {
    let fitting = (dense.device().limits().binding_bytes / 4).min(i32::MAX as u64) as usize / dense.shape()[1].max(1);
    let len = fitting.max(1);
    (0..entries.max(1)).step_by(len).map(move |start| (start as isize, len.min(entries - start)))
}

/// The rows of `dense` that a run of `places` names, in the dtype in which they are summed.
fn rows_at(dense: &Tensor, places: &Tensor, (start, len): (isize, usize)) -> Result<Tensor> {
    dense.pick(0, &places.narrow(0, start, len)?.unsqueeze(1)?)?.to_dtype(dense.dtype().wide())
}

/// The product of the sparse matrix with `height` rows and these entries, and a dense one.
fn scatter_product([rows, columns]: [&Tensor; 2], values: &Tensor, dense: &Tensor, height: usize) -> Result<Tensor> {
    let result = unrecorded(|| {
        let mut total = Tensor::zeros([height, dense.shape()[1]], (dense.device(), dense.dtype().wide()))?;
        for run @ (start, len) in runs(values.numel(), dense) {
            let terms = (rows_at(dense, columns, run)? * values.narrow(0, start, len)?.unsqueeze(1))?;
            total = (total + sum_rows(&terms, &rows.narrow(0, start, len)?, height))?;
        }
        total.to_dtype(dense.dtype())
    })?;
    let depth = dense.shape()[0];
    result.gradient_for(dense, [rows, columns, values], move |grad, [rows, columns, values]| {
        scatter_product([columns, rows], values, grad, depth)
    });
    result.gradient_for(values, [rows, columns, dense], |grad, [rows, columns, dense]| {
        let dots =
            runs(rows.numel(), dense).map(|run| (rows_at(grad, rows, run)? * rows_at(dense, columns, run))?.sum(1));
        Tensor::cat(&dots.collect::<Result<Vec<_>>>()?, 0)
    });
    Ok(result)
}
