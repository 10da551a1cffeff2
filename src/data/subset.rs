//! Parts of a dataset.

use std::sync::Arc;

use super::shuffle::shuffle;
use super::{Dataset, Sample};
use crate::error::{Result, ensure, invalid};
use crate::executor::Device;
use crate::tensor::op;

/// Some samples of a dataset.
#[derive(Debug)]
pub struct Subset<D> {
    dataset: Arc<D>,
    indices: Vec<usize>,
}

impl<D: Dataset> Subset<D> {
    /// The samples of `dataset` at `indices`, in that order.
    #[track_caller]
    pub fn new(dataset: D, indices: impl IntoIterator<Item = usize>) -> Result<Subset<D>> {
        op("Subset", || {
            let (indices, len) = (Vec::from_iter(indices), dataset.len());
            match indices.iter().find(|&&index| index >= len) {
                Some(index) => Err(invalid!("there is no sample {index} among {len}")),
                None => Ok(Subset { dataset: Arc::new(dataset), indices }),
            }
        })
    }

    /// Where its samples are in the whole dataset.
    pub fn indices(&self) -> &[usize] {
        &self.indices
    }

    fn in_whole(&self, index: usize) -> Result<usize> {
        self.indices[..].get(index).copied().ok_or_else(|| invalid!("there is no sample {index} among {}", self.len()))
    }
}

impl<D> Clone for Subset<D> {
    fn clone(&self) -> Self {
        Subset { dataset: self.dataset.clone(), indices: self.indices.clone() }
    }
}

impl<D: Dataset> Dataset for Subset<D> {
    type Item = D::Item;

    fn len(&self) -> usize {
        self.indices.len()
    }

    fn get_item(&self, index: usize) -> Result<D::Item> {
        self.dataset.get_item(self.in_whole(index)?)
    }

    fn batch(&self, indices: &[usize], device: &Device) -> Result<<D::Item as Sample>::Batch> {
        self.dataset.batch(&indices.iter().map(|&index| self.in_whole(index)).collect::<Result<Vec<_>>>()?, device)
    }
}

/// Shares out a dataset's samples at random, in parts whose `lengths` add up to it. The split depends only on `seed`.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let (inputs, labels) = (Tensor::randn([100, 8], &device)?, Tensor::randint(0..3, [100], &device)?);
/// let [training, validation] = random_split((inputs, labels), [80, 20], 0)?;
/// assert_eq!(DataLoader::new(training, 16, &device)?.len(), 5);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn random_split<D: Dataset, const N: usize>(dataset: D, lengths: [usize; N], seed: u64) -> Result<[Subset<D>; N]> {
    op("random_split", || {
        let total = lengths.iter().fold(0usize, |total, &len| total.saturating_add(len));
        ensure!(total == dataset.len(), "the lengths {lengths:?} don't add up to the {} samples", dataset.len());
        let (dataset, mut order) = (Arc::new(dataset), Vec::from_iter(0..total));
        // A round that no epoch reaches, so that a loader with the same seed is independent of the split.
        shuffle(&mut order, seed, u64::MAX);
        Ok(lengths.map(|len| Subset { dataset: dataset.clone(), indices: order.drain(..len).collect() }))
    })
}
