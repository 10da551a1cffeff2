//! Numbered samples, and how several become a batch.

use crate::error::{Result, ensure, invalid};
use crate::executor::Device;
use crate::tensor::{Data, Tensor, op};

/// Samples that can be fetched by number. A vector of samples, a tensor, and a pair of tensors are datasets.
pub trait Dataset: Send + Sync + 'static {
    /// One sample. Host data is cheapest: a whole batch of it is one upload.
    type Item: Sample;

    /// The number of samples.
    fn len(&self) -> usize;

    /// Whether there are none.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The sample at `index`, which is below [`len`](Dataset::len).
    fn get(&self, index: usize) -> Result<Self::Item>;

    /// The samples at `indices`, as a batch on `device`. Override it if they can be fetched together.
    fn batch(&self, indices: &[usize], device: &Device) -> Result<<Self::Item as Sample>::Batch> {
        Sample::collate(indices.iter().map(|&index| self.get(index)).collect::<Result<_>>()?, device)
    }
}

/// Something that can be batched. Numbers, nested lists of them and tensors give a tensor with a new first dimension,
/// and a tuple gives a tuple of batches.
pub trait Sample: Sized {
    /// What several samples become.
    type Batch: Send + 'static;

    /// Joins samples into a batch on `device`.
    fn collate(samples: Vec<Self>, device: &Device) -> Result<Self::Batch>;
}

impl<D: Data> Sample for D {
    type Batch = Tensor;

    fn collate(samples: Vec<D>, device: &Device) -> Result<Tensor> {
        op("collate", || Tensor::new(samples, device))
    }
}

impl Sample for Tensor {
    type Batch = Tensor;

    fn collate(samples: Vec<Tensor>, device: &Device) -> Result<Tensor> {
        op("collate", || Tensor::stack(&samples, 0)?.to(device))
    }
}

macro_rules! tuples {
    ($(($($type:ident $column:ident),*))*) => {$(
        impl<$($type: Sample),*> Sample for ($($type,)*) {
            type Batch = ($($type::Batch,)*);

            fn collate(samples: Vec<Self>, device: &Device) -> Result<Self::Batch> {
                let ($($column,)*): ($(Vec<$type>,)*) = samples.into_iter().collect();
                Ok(($($type::collate($column, device)?,)*))
            }
        }
    )*};
}

tuples!((A a, B b) (A a, B b, C c) (A a, B b, C c, D d) (A a, B b, C c, D d, E e));

impl<T: Sample + Clone + Send + Sync + 'static> Dataset for Vec<T> {
    type Item = T;

    fn len(&self) -> usize {
        Vec::len(self)
    }

    fn get(&self, index: usize) -> Result<T> {
        self[..].get(index).cloned().ok_or_else(|| invalid!("there is no sample {index} among {}", Vec::len(self)))
    }
}

/// The elements of the first dimension.
impl Dataset for Tensor {
    type Item = Tensor;

    fn len(&self) -> usize {
        self.shape().first().copied().unwrap_or(0)
    }

    fn get(&self, index: usize) -> Result<Tensor> {
        self.select(0, isize::try_from(index).unwrap_or(isize::MAX))
    }

    fn batch(&self, indices: &[usize], device: &Device) -> Result<Tensor> {
        op("batch", || self.index_select(0, &Tensor::new(indices, self.device())?)?.to(device))
    }
}

/// Two datasets of one length, side by side, such as inputs and their labels.
impl<A: Dataset, B: Dataset> Dataset for (A, B) {
    type Item = (A::Item, B::Item);

    fn len(&self) -> usize {
        self.0.len().max(self.1.len())
    }

    fn get(&self, index: usize) -> Result<Self::Item> {
        Ok((self.0.get(index)?, self.1.get(index)?))
    }

    fn batch(&self, indices: &[usize], device: &Device) -> Result<<Self::Item as Sample>::Batch> {
        op("batch", || {
            ensure!(
                self.0.len() == self.1.len(),
                "a pair of datasets has {} and {} samples",
                self.0.len(),
                self.1.len()
            );
            Ok(())
        })?;
        Ok((self.0.batch(indices, device)?, self.1.batch(indices, device)?))
    }
}
