//! The distinct elements of a tensor. Their number decides a shape, so these ops wait for the device.

use super::PadMode;
use crate::autograd::no_grad;
use crate::error::Result;
use crate::graph::Fold;
use crate::layout::numel;
use crate::tensor::{Tensor, op};

impl Tensor {
    /// A vector of the distinct elements, in ascending order. It waits for the device, and has no gradient.
    #[track_caller]
    pub fn unique(&self) -> Result<Tensor> {
        op("unique", || Ok(self.unique_with(None)?.0))
    }

    /// The distinct slices along a dimension, or with `None` the distinct elements. With them come the index of each original
    /// among them, and how often each occurs: PyTorch's `return_inverse` and `return_counts`.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let (voxels, inverse, counts) = Tensor::new([[2, 0], [1, 5], [2, 0]], &device)?.unique_with(Some(0))?;
    /// assert_eq!(voxels.to_vec::<i32>()?, [1, 5, 2, 0]);
    /// assert_eq!((inverse.to_vec::<i32>()?, counts.to_vec::<i32>()?), (vec![1, 0, 1], vec![1, 2]));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn unique_with(&self, dim: Option<isize>) -> Result<(Tensor, Tensor, Tensor)> {
        op("unique", || no_grad(|| self.distinct(dim, true)))
    }

    /// A vector of the elements that differ from the one before. It waits for the device, and has no gradient.
    #[track_caller]
    pub fn unique_consecutive(&self) -> Result<Tensor> {
        op("unique_consecutive", || Ok(self.unique_consecutive_with(None)?.0))
    }

    /// [`unique_with`](Tensor::unique_with) without the sorting, so that only neighbours are merged.
    #[track_caller]
    pub fn unique_consecutive_with(&self, dim: Option<isize>) -> Result<(Tensor, Tensor, Tensor)> {
        op("unique_consecutive", || no_grad(|| self.distinct(dim, false)))
    }

    fn distinct(&self, dim: Option<isize>, sorts: bool) -> Result<(Tensor, Tensor, Tensor)> {
        let (x, along) = match dim {
            Some(dim) => (self.clone(), dim),
            None => (self.reshape([self.numel()])?, 0),
        };
        let (slices, len) = (x.movedim(along, 0)?, x.size(along)?);
        let rows = slices.reshape([len, numel(&slices.shape()[1..])])?;
        let places = Tensor::iota(self.device(), len)?;
        let mut order = places.clone();
        // Sorts are stable, so the most significant column goes last.
        for column in (0..rows.size(1)?).rev().filter(|_| sorts) {
            order = order.pick(0, &rows.select(1, column)?.pick(0, &order)?.argsort(0)?)?;
        }
        let row_at = |places: &Tensor| rows.pick(0, &order.pick(0, places)?.unsqueeze(1)?);
        let is_new = row_at(&places)?.ne(row_at(&(&places - 1)?.clamp_min(0)?))?.any(1)?.logical_or(&places.eq(0)?)?;
        let starts = is_new.owners(is_new.count(..)?.item()?)?;

        let values = x.index_select(along, &order.pick(0, &starts)?)?;
        let inverse = places.put(0, &order, &(is_new.scan(Fold::Sum, 0)? - 1)?, false)?;
        let ends = starts.pad([0, 1], PadMode::Constant(len as f64))?.narrow(0, 1, starts.numel())?;
        Ok((values, if dim.is_some() { inverse } else { inverse.shaped_as(self)? }, (ends - starts)?))
    }
}
