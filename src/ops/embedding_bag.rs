//! Embeddings that are combined in bags.

use super::{Combine, EmbeddingOptions, ScatterOptions, Side};
use crate::error::{Result, ensure, invalid};
use crate::options::setters;
use crate::tensor::{Tensor, op};

/// Options for [`Tensor::embedding_bag_with`]. A [`Combine`] converts into them.
#[derive(Clone, Debug)]
#[must_use]
pub struct BagOptions {
    mode: Combine,
    offsets: Option<Tensor>,
    include_last_offset: bool,
    per_sample_weights: Option<Tensor>,
    padding_idx: Option<usize>,
}

impl Default for BagOptions {
    fn default() -> Self {
        Combine::Mean.into()
    }
}

impl From<Combine> for BagOptions {
    fn from(mode: Combine) -> Self {
        BagOptions { mode, offsets: None, include_last_offset: false, per_sample_weights: None, padding_idx: None }
    }
}

impl BagOptions {
    /// PyTorch's defaults: the mean of each row of ids.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// How a bag's vectors are combined.
        mode: Combine;
        /// Whether the offsets end with the end of the last bag.
        include_last_offset: bool;
        /// An id that is left out of its bag.
        padding_idx: usize;
    }

    /// For a vector of ids, where each bag starts. They rise from 0, and any that don't are reported by the next read.
    pub fn offsets(self, offsets: &Tensor) -> Self {
        BagOptions { offsets: Some(offsets.clone()), ..self }
    }

    /// For sums, a factor for each id.
    pub fn per_sample_weights(self, weights: &Tensor) -> Self {
        BagOptions { per_sample_weights: Some(weights.clone()), ..self }
    }

    /// The number of bags, and the bag of each id. One past the last stands for none.
    fn bags(&self, ids: &Tensor) -> Result<(usize, Tensor)> {
        let places = Tensor::iota(ids.device(), ids.numel())?;
        let (count, bags) = match (ids.shape(), &self.offsets) {
            (&[count, size], None) => (count, places.floor_divide(size.max(1))?),
            (&[len], Some(offsets))
                if offsets.ndim() == 1 && offsets.numel() >= usize::from(self.include_last_offset) =>
            {
                ids.check_same_device(offsets)?;
                offsets.check_indices()?;
                let earlier = offsets.roll([1], [0])?;
                let is_first = Tensor::iota(ids.device(), offsets.numel())?.eq(0)?;
                let faults = is_first.choose(offsets.ne(0), offsets.lt(earlier))?.logical_or(&offsets.gt(len)?)?;
                let offsets = offsets.unless_any(&faults, invalid!("the offsets must rise from 0 to at most {len}"))?;
                let count = offsets.numel() - usize::from(self.include_last_offset);
                (count, (offsets.searchsorted_with(&places, Side::Right)? - 1)?.clamp_min(0)?)
            }
            (shape, offsets) => {
                let offsets = offsets.as_ref().map(Tensor::shape);
                return Err(invalid!(
                    "ids must be [bags, ids], or a vector with a vector of offsets, not {shape:?} with {offsets:?}"
                ));
            }
        };
        let Some(padding) = self.padding_idx else { return Ok((count, bags)) };
        Ok((count, ids.reshape([ids.numel()])?.eq(padding)?.choose(count, bags)?))
    }
}

impl Tensor {
    /// For each row of these ids, the mean of the rows of `table` that they name.
    #[track_caller]
    pub fn embedding_bag(&self, table: &Tensor) -> Result<Tensor> {
        op("embedding_bag", || self.embedding_bag_with(table, BagOptions::new()))
    }

    /// [`embedding_bag`](Tensor::embedding_bag), with options. An empty bag gives zeros.
    #[track_caller]
    pub fn embedding_bag_with(&self, table: &Tensor, options: impl Into<BagOptions>) -> Result<Tensor> {
        op("embedding_bag", || {
            let options = options.into();
            table.check_float()?;
            let (count, bags) = options.bags(self)?;
            let mut vectors = self.embedding_with(table, EmbeddingOptions { padding_idx: options.padding_idx })?;
            if let Some(weights) = &options.per_sample_weights {
                ensure!(options.mode == Combine::Sum, "per_sample_weights are for Sum, not {:?}", options.mode);
                ensure!(
                    weights.shape() == self.shape(),
                    "weights of shape {:?} don't fit ids {:?}",
                    weights.shape(),
                    self.shape()
                );
                vectors = (vectors * weights.unsqueeze(-1))?;
            }
            let is_even = self.ndim() == 2 && self.numel() > 0 && options.padding_idx.is_none();
            let (shape, bags) = ([count + 1, table.shape()[1]], bags.unsqueeze(1)?);
            let rows = || vectors.reshape([self.numel(), shape[1]]);
            let totals = match options.mode {
                Combine::Sum if is_even => return vectors.sum(1),
                Combine::Mean if is_even => return vectors.mean(1),
                Combine::Sum => rows()?.deposit(0, &bags, shape[0])?,
                Combine::Mean => {
                    (rows()?.deposit(0, &bags, shape[0])?
                        / bags.ones_like()?.deposit(0, &bags, shape[0])?.clamp_min(1))?
                }
                // An old value that equalled the maximum would take a share of its gradient, and NaN equals nothing.
                mode => {
                    let (rows, alone) = (rows()?, ScatterOptions::new(mode).include_self(false));
                    let totals = Tensor::full(shape, f64::NAN, &rows)?.scatter_reduce(
                        0,
                        &bags.expand_as(&rows)?,
                        &rows,
                        alone,
                    )?;
                    bags.ones_like()?.deposit(0, &bags, shape[0])?.eq(0)?.choose(0.0, totals)?
                }
            };
            totals.narrow(0, 0, count)?.copy()
        })
    }
}
