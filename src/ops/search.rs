//! Searching what is sorted.

use super::Side;
use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::tensor::args::Operand;
use crate::tensor::args::sealed::Input;
use crate::tensor::{Tensor, op};

impl Tensor {
    /// For each of `values`, the first index along this tensor's last dimension at which it could be put, keeping that in
    /// ascending order. Unless this is a vector, each of its rows has a row of values.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let (sorted, values) = (Tensor::new([1, 3, 3, 7], &device)?, Tensor::new([3, 9], &device)?);
    /// assert_eq!(sorted.searchsorted(&values)?.to_vec::<i32>()?, [1, 4]);
    /// assert_eq!(sorted.searchsorted_with(&values, Side::Right)?.to_vec::<i32>()?, [3, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn searchsorted(&self, values: impl Operand) -> Result<Tensor> {
        self.searchsorted_with(values, Side::Left)
    }

    /// [`searchsorted`](Tensor::searchsorted), or with [`Side::Right`] the last such index.
    #[track_caller]
    pub fn searchsorted_with(&self, values: impl Operand, side: Side) -> Result<Tensor> {
        op("searchsorted", || {
            let values = match values.input()? {
                Input::Tensor(values) => values,
                Input::Scalar(value) => Tensor::full([], value, self.device())?,
            };
            let (len, last) = (self.size(-1)?, self.ndim() - 1);
            ensure!(
                last == 0 || values.ndim() == self.ndim() && values.shape()[..last] == self.shape()[..last],
                "values of shape {:?} don't have a row for each of shape {:?}",
                values.shape(),
                self.shape()
            );
            self.check_same_device(&values)?;
            unrecorded(|| {
                let rows = if last == 0 { values.reshape([values.numel()])? } else { values.clone() };
                let rows = rows.to_dtype(rows.dtype().promote(self.dtype()))?;
                // The answer is among the `span + 1` indices from `low`, and each step halves them.
                let (mut low, mut span) = (Tensor::zeros(rows.shape(), (self.device(), DType::I32))?, len);
                while span > 0 {
                    let step = span.div_ceil(2);
                    let probe = self.pick(last, &(&low + (step - 1))?)?;
                    let stops = if side == Side::Left { probe.ge(&rows) } else { probe.gt(&rows) }?;
                    (low, span) = (stops.choose(&low, &low + step)?, span - step);
                }
                low.into_shape(values.shape())
            })
        })
    }

    /// For each element, the index of its bucket among the ascending `boundaries`. A bucket includes its upper boundary.
    #[track_caller]
    pub fn bucketize(&self, boundaries: &Tensor) -> Result<Tensor> {
        self.bucketize_with(boundaries, Side::Left)
    }

    /// [`bucketize`](Tensor::bucketize). With [`Side::Right`], a bucket includes its lower boundary instead.
    #[track_caller]
    pub fn bucketize_with(&self, boundaries: &Tensor, side: Side) -> Result<Tensor> {
        op("bucketize", || {
            ensure!(boundaries.ndim() == 1, "the boundaries must be a vector, not shape {:?}", boundaries.shape());
            boundaries.searchsorted_with(self, side)
        })
    }
}
