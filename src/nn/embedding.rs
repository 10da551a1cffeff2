//! A table of vectors.

use super::Layer;
use crate::error::{Result, ensure};
use crate::ops::EmbeddingOptions;
use crate::tensor::{Tensor, TensorOptions, op};

/// Looks up a vector for each id. See [`Tensor::embedding`].
#[derive(Debug)]
pub struct Embedding {
    /// `[ids, width]`, standard normal at first.
    pub weight: Tensor,
    padding_idx: Option<usize>,
}

/// See [`Embedding::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct EmbeddingBuilder {
    ids: usize,
    width: usize,
    padding_idx: Option<usize>,
}

impl Embedding {
    /// A table for the ids below `ids`.
    #[track_caller]
    pub fn new<'a>(ids: usize, width: usize, options: impl Into<TensorOptions<'a>>) -> Result<Embedding> {
        Embedding::builder(ids, width).build(options)
    }

    /// A layer around a table that exists, and which it shares.
    #[doc(alias = "from_pretrained")]
    #[track_caller]
    pub fn around(weight: &Tensor) -> Result<Embedding> {
        op("Embedding", || weight.dims::<2>().map(|_| Embedding { weight: weight.clone(), padding_idx: None }))
    }

    /// Starts a table with other options.
    pub fn builder(ids: usize, width: usize) -> EmbeddingBuilder {
        EmbeddingBuilder { ids, width, padding_idx: None }
    }
}

impl EmbeddingBuilder {
    /// An id whose vector starts as zeros and gets no gradient.
    pub fn padding_idx(self, id: usize) -> Self {
        EmbeddingBuilder { padding_idx: Some(id), ..self }
    }

    /// Makes the layer.
    #[track_caller]
    pub fn build<'a>(self, options: impl Into<TensorOptions<'a>>) -> Result<Embedding> {
        op("Embedding", || {
            let mut weight = Tensor::randn([self.ids, self.width], options)?;
            if let Some(id) = self.padding_idx {
                ensure!(id < self.ids, "padding_idx {id} is not among the {} ids", self.ids);
                weight = weight.masked_fill(&Tensor::iota(weight.device(), self.ids)?.eq(id)?.unsqueeze(1)?, 0)?;
            }
            Ok(Embedding { weight: weight.requires_grad_(true)?, padding_idx: self.padding_idx })
        })
    }
}

crate::module!(Embedding { weight; padding_idx });

impl Layer for Embedding {
    #[track_caller]
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        ids.embedding_with(&self.weight, EmbeddingOptions { padding_idx: self.padding_idx })
    }
}
