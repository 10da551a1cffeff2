//! Multi-head attention.

use super::{Dropout, Layer, Linear, as_layer, constant_parameter, default_bound, uniform_parameter};
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::ops::AttentionOptions;
use crate::options::setters;
use crate::tensor::{Tensor, TensorOptions, op};

/// Projects queries, keys and values, attends with several heads, and projects the result.
///
/// Sequences are `[length, batch, width]`, or `[batch, length, width]` with `batch_first`, or one `[length, width]`. As
/// a [`Layer`] it attends from its input to itself.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let attention = MultiheadAttention::builder(32, 4).batch_first(true).build(&device)?;
/// let x = Tensor::rand([2, 10, 32], &device)?;
/// assert_eq!(attention.forward_with(&x, &x, &x, MaskOptions::new().causal(true))?.shape(), [2, 10, 32]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct MultiheadAttention {
    /// The weights for queries, keys and values, stacked, if all have the same width.
    pub in_proj_weight: Option<Tensor>,
    /// The queries' weight, if the widths differ.
    pub q_proj_weight: Option<Tensor>,
    /// The keys' weight, if the widths differ.
    pub k_proj_weight: Option<Tensor>,
    /// The values' weight, if the widths differ.
    pub v_proj_weight: Option<Tensor>,
    /// The three biases, stacked.
    pub in_proj_bias: Option<Tensor>,
    /// The projection of the result.
    pub out_proj: Linear,
    dropout: Dropout,
    heads: usize,
    batch_first: bool,
}

/// See [`MultiheadAttention::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct MultiheadAttentionBuilder {
    width: usize,
    heads: usize,
    kdim: usize,
    vdim: usize,
    dropout: f64,
    bias: bool,
    batch_first: bool,
}

/// Which keys a query may not attend to. As in PyTorch's layers, `true` in a mask hides a key, and a float mask is added
/// to the scores.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct MaskOptions {
    causal: bool,
    attn_mask: Option<Tensor>,
    key_padding_mask: Option<Tensor>,
}

impl MaskOptions {
    /// Hides nothing.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Hides the keys that come after each query.
        causal: bool;
    }

    /// A mask of shape `[queries, keys]`, or `[batch * heads, queries, keys]`.
    pub fn attn_mask(self, mask: &Tensor) -> Self {
        MaskOptions { attn_mask: Some(mask.clone()), ..self }
    }

    /// A mask of shape `[batch, keys]`.
    pub fn key_padding_mask(self, mask: &Tensor) -> Self {
        MaskOptions { key_padding_mask: Some(mask.clone()), ..self }
    }

    /// What the tensor masks add to scores of shape `[batch, heads, queries, keys]`, with the causal one if there are
    /// any or if it is `wanted` by itself.
    fn bias(&self, q: &Tensor, keys: usize, wanted: bool) -> Result<Option<Tensor>> {
        let [batch, heads, queries, _] = q.dims()?;
        let mut masks = Vec::new();
        if let Some(mask) = &self.attn_mask {
            let (shared, separate) = ([queries, keys], [batch * heads, queries, keys]);
            ensure!(
                mask.shape() == shared || mask.shape() == separate,
                "attn_mask must have shape {shared:?} or {separate:?}, not {:?}",
                mask.shape()
            );
            masks.push(if mask.ndim() == 3 { mask.unflatten(0, [batch, heads])? } else { mask.clone() });
        }
        if let Some(mask) = &self.key_padding_mask {
            let fits = mask.shape() == [batch, keys] || (batch == 1 && mask.shape() == [keys]);
            ensure!(fits, "key_padding_mask must have shape {:?}, not {:?}", [batch, keys], mask.shape());
            masks.push(mask.reshape([batch, 1, 1, keys])?);
        }
        if self.causal && (wanted || !masks.is_empty()) {
            masks.push(Tensor::ones([queries, keys], (q.device(), DType::Bool))?.triu(1)?);
        }
        masks.iter().try_fold(None, |total: Option<Tensor>, mask| {
            ensure!(
                mask.dtype() == DType::Bool || mask.dtype().is_float(),
                "a mask must be bool or float, not {}",
                mask.dtype()
            );
            let bias = if mask.dtype() == DType::Bool { mask.choose(f64::NEG_INFINITY, 0.0)? } else { mask.clone() };
            total.map_or(Ok(bias.clone()), |total| total + &bias)?.to_dtype(q.dtype()).map(Some)
        })
    }
}

impl MultiheadAttentionBuilder {
    setters! {
        /// The width of the keys, if it is not that of the queries.
        kdim: usize;
        /// The width of the values, if it is not that of the queries.
        vdim: usize;
        /// The probability with which an attention weight is dropped in training: 0 by default.
        dropout: f64;
        /// Whether the projections have biases. They do by default.
        bias: bool;
        /// Whether the batch is the first dimension, and not the second.
        batch_first: bool;
    }

    /// Makes the layer.
    #[track_caller]
    pub fn build<'a>(self, options: impl Into<TensorOptions<'a>>) -> Result<MultiheadAttention> {
        op("MultiheadAttention", || {
            let (Self { width, heads, kdim, vdim, .. }, options) = (self.clone(), options.into());
            ensure!(
                width > 0 && heads > 0 && width % heads == 0,
                "a width of {width} can't be split into {heads} heads"
            );
            ensure!((0.0..=1.0).contains(&self.dropout), "dropout must be between 0 and 1, not {}", self.dropout);
            let (stacked, all) = (kdim == width && vdim == width, width.saturating_mul(3));
            let xavier = |needed: bool, rows: usize, columns: usize| {
                let bound = (6.0 / (rows as f64 + columns as f64)).sqrt();
                needed.then(|| uniform_parameter(&[rows, columns], bound, options)).transpose()
            };
            let zeros = |size| self.bias.then(|| constant_parameter(&[size], 0.0, options)).transpose();
            Ok(MultiheadAttention {
                in_proj_weight: xavier(stacked, all, width)?,
                q_proj_weight: xavier(!stacked, width, width)?,
                k_proj_weight: xavier(!stacked, width, kdim)?,
                v_proj_weight: xavier(!stacked, width, vdim)?,
                in_proj_bias: zeros(all)?,
                out_proj: Linear::plain(
                    uniform_parameter(&[width, width], default_bound(width), options)?,
                    zeros(width)?,
                ),
                dropout: Dropout::new(self.dropout),
                heads,
                batch_first: self.batch_first,
            })
        })
    }
}

impl MultiheadAttention {
    /// A layer with biases and no dropout, for sequences whose length comes first.
    #[track_caller]
    pub fn new<'a>(width: usize, heads: usize, options: impl Into<TensorOptions<'a>>) -> Result<MultiheadAttention> {
        MultiheadAttention::builder(width, heads).build(options)
    }

    /// Starts a layer with other options.
    pub fn builder(width: usize, heads: usize) -> MultiheadAttentionBuilder {
        MultiheadAttentionBuilder {
            width,
            heads,
            kdim: width,
            vdim: width,
            dropout: 0.0,
            bias: true,
            batch_first: false,
        }
    }

    /// Attends from `query` to `key` and `value`.
    #[track_caller]
    pub fn forward_with(&self, query: &Tensor, key: &Tensor, value: &Tensor, masks: MaskOptions) -> Result<Tensor> {
        as_layer("MultiheadAttention", || {
            let [q, k, v] = self.project([query, key, value])?;
            let options = AttentionOptions::new().dropout(self.dropout.rate());
            let options = match masks.bias(&q, k.shape()[2], false)? {
                Some(bias) => options.mask(&bias),
                None => options.causal(masks.causal),
            };
            let order = if self.batch_first { [0, 2, 1, 3] } else { [2, 0, 1, 3] };
            let heads = q.attend_permuted(&k, &v, &options, Some(&order))?;
            self.out_proj.forward(&heads.reshape(query.shape())?)
        })
    }

    /// The attention weights of each head, before dropout: `[batch, heads, queries, keys]`, without the batch for one
    /// sequence.
    #[track_caller]
    pub fn attention_weights(&self, query: &Tensor, key: &Tensor, masks: MaskOptions) -> Result<Tensor> {
        as_layer("MultiheadAttention", || {
            let [q, k] = self.project([query, key])?;
            let scores = (q.matmul(&k.t()?)? * (q.shape()[3] as f64).sqrt().recip())?;
            let bias = masks.bias(&q, k.shape()[2], true)?;
            let weights = bias.map_or(Ok(scores.clone()), |bias| &scores + bias)?.softmax(-1)?;
            if query.ndim() == 2 { weights.into_shape(&scores.shape()[1..]) } else { Ok(weights) }
        })
    }

    /// The first `N` of queries, keys and values, projected, as `[batch, heads, length, width / heads]`.
    fn project<const N: usize>(&self, inputs: [&Tensor; N]) -> Result<[Tensor; N]> {
        let (rank, batch) = (inputs[0].ndim(), usize::from(!self.batch_first));
        let matches = |x: &&Tensor| x.ndim() == rank && (rank == 2 || x.shape()[batch] == inputs[0].shape()[batch]);
        let shapes = inputs.map(Tensor::shape);
        ensure!(
            (2..=3).contains(&rank) && inputs.iter().all(matches),
            "shapes {shapes:?} are not sequences of one batch"
        );
        let third = |stacked: &Option<Tensor>, index: usize| {
            stacked.as_ref().map(|all| all.unflatten(0, [3, -1])?.select(0, index)).transpose()
        };
        let projected = match &self.in_proj_weight {
            Some(weight) if inputs.iter().all(|x| x.identity() == inputs[0].identity()) => {
                inputs[0].linear(weight, &self.in_proj_bias)?.chunk(3, -1)?
            }
            _ => {
                let separate = [&self.q_proj_weight, &self.k_proj_weight, &self.v_proj_weight];
                let one = |index: usize| {
                    let weight = third(&self.in_proj_weight, index)?.or(separate[index].clone());
                    inputs[index].linear(
                        &weight.ok_or_else(|| invalid!("a projection has no weight"))?,
                        &third(&self.in_proj_bias, index)?,
                    )
                };
                (0..N).map(one).collect::<Result<_>>()?
            }
        };
        let heads = |x: &Tensor| {
            let x = x.unflatten(-1, [self.heads, x.size(-1)? / self.heads])?;
            match (rank, self.batch_first) {
                (2, _) => x.transpose(0, 1)?.unsqueeze(0),
                (_, true) => x.transpose(1, 2),
                (_, false) => x.permute([1, 2, 0, 3]),
            }
        };
        let split = projected.iter().map(heads).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|index| split[index].clone()))
    }
}

crate::module!(MultiheadAttention {
    in_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight, in_proj_bias, out_proj, dropout; heads, batch_first
});

impl Layer for MultiheadAttention {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.forward_with(input, input, input, MaskOptions::new())
    }
}
