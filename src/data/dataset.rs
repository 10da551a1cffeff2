//! Numbered samples, and how several become a batch.

use crate::error::{Result, ensure, invalid};
use crate::executor::Device;
use crate::generator::for_sample;
use crate::tensor::{Data, Tensor, op};

/// Samples that can be fetched by number. A vector of samples, a tensor, and a tuple of datasets are datasets.
#[doc(alias = "TensorDataset")]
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
    fn get_item(&self, index: usize) -> Result<Self::Item>;

    /// The samples at `indices`, as a batch on `device`. Override it if they can be fetched together.
    fn batch(&self, indices: &[usize], device: &Device) -> Result<<Self::Item as Sample>::Batch> {
        let sample = |&index: &usize| for_sample(index, || self.get_item(index));
        Sample::collate(indices.iter().map(sample).collect::<Result<_>>()?, device)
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

fn check_lengths(lengths: &[usize]) -> Result<()> {
    op("batch", || {
        ensure!(lengths.iter().all(|&len| len == lengths[0]), "datasets side by side have {lengths:?} samples");
        Ok(())
    })
}

macro_rules! tuples {
    ($(($($type:ident $column:ident),*))*) => {$(
        /// Datasets of one length, side by side, such as inputs and their labels.
        impl<$($type: Dataset),*> Dataset for ($($type,)*) {
            type Item = ($($type::Item,)*);

            fn len(&self) -> usize {
                let ($($column,)*) = self;
                0 $(.max($column.len()))*
            }

            fn get_item(&self, index: usize) -> Result<Self::Item> {
                let ($($column,)*) = self;
                Ok(($($column.get_item(index)?,)*))
            }

            fn batch(&self, indices: &[usize], device: &Device) -> Result<<Self::Item as Sample>::Batch> {
                let ($($column,)*) = self;
                check_lengths(&[$($column.len()),*])?;
                Ok(($($column.batch(indices, device)?,)*))
            }
        }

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

    fn get_item(&self, index: usize) -> Result<T> {
        self[..].get(index).cloned().ok_or_else(|| invalid!("there is no sample {index} among {}", Vec::len(self)))
    }
}

/// The elements of the first dimension.
impl Dataset for Tensor {
    type Item = Tensor;

    fn len(&self) -> usize {
        self.shape().first().copied().unwrap_or(0)
    }

    fn get_item(&self, index: usize) -> Result<Tensor> {
        self.select(0, isize::try_from(index).unwrap_or(isize::MAX))
    }

    fn batch(&self, indices: &[usize], device: &Device) -> Result<Tensor> {
        op("batch", || self.index_select(0, &Tensor::new(indices, self.device())?)?.to(device))
    }
}
