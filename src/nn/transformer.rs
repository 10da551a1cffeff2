//! The transformer block.

use super::{Dropout, Layer, LayerNorm, Linear, MaskOptions, MultiheadAttention, as_layer};
use crate::error::Result;
use crate::options::setters;
use crate::tensor::{Tensor, TensorOptions, op};

/// Self-attention and then a two-layer network, each with a residual connection and a layer norm.
///
/// With `norm_first` and a causal mask it is the block of a GPT:
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let block = TransformerEncoderLayer::builder(64, 4).dim_feedforward(256).activation(Tensor::gelu);
/// let block = block.norm_first(true).batch_first(true).build(&device)?;
/// let y = block.forward_with(&Tensor::rand([2, 16, 64], &device)?, MaskOptions::new().causal(true))?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct TransformerEncoderLayer {
    /// The attention.
    pub self_attn: MultiheadAttention,
    /// The network's first layer.
    pub linear1: Linear,
    /// The network's second layer.
    pub linear2: Linear,
    /// The attention's norm.
    pub norm1: LayerNorm,
    /// The network's norm.
    pub norm2: LayerNorm,
    dropout: Dropout,
    activation: fn(&Tensor) -> Result<Tensor>,
    norm_first: bool,
}

/// See [`TransformerEncoderLayer::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TransformerEncoderLayerBuilder {
    width: usize,
    heads: usize,
    dim_feedforward: usize,
    dropout: f64,
    activation: fn(&Tensor) -> Result<Tensor>,
    layer_norm_eps: f64,
    batch_first: bool,
    norm_first: bool,
    bias: bool,
}

impl TransformerEncoderLayerBuilder {
    setters! {
        /// The width inside the network: 2,048 by default.
        dim_feedforward: usize;
        /// The probability of every dropout in it: 0.1 by default.
        dropout: f64;
        /// The network's activation: [`Tensor::relu`] by default.
        activation: fn(&Tensor) -> Result<Tensor>;
        /// The norms' `eps`: 1e-5 by default.
        layer_norm_eps: f64;
        /// Whether the batch is the first dimension, and not the second.
        batch_first: bool;
        /// Whether each norm comes before its part, and not after the residual sum.
        norm_first: bool;
        /// Whether its layers have biases. They do by default.
        bias: bool;
    }

    /// Makes the layer.
    #[track_caller]
    pub fn build<'a>(self, options: impl Into<TensorOptions<'a>>) -> Result<TransformerEncoderLayer> {
        op("TransformerEncoderLayer", || {
            let (Self { width, dim_feedforward, dropout, bias, .. }, options) = (self.clone(), options.into());
            let attention = MultiheadAttention::builder(width, self.heads).dropout(dropout).bias(bias);
            let norm = || LayerNorm::builder(width).eps(self.layer_norm_eps).bias(bias).build(options);
            Ok(TransformerEncoderLayer {
                self_attn: attention.batch_first(self.batch_first).build(options)?,
                linear1: Linear::builder(width, dim_feedforward).bias(bias).build(options)?,
                linear2: Linear::builder(dim_feedforward, width).bias(bias).build(options)?,
                norm1: norm()?,
                norm2: norm()?,
                dropout: Dropout::new(dropout),
                activation: self.activation,
                norm_first: self.norm_first,
            })
        })
    }
}

impl TransformerEncoderLayer {
    /// A block with the default options.
    #[track_caller]
    pub fn new<'a>(
        width: usize,
        heads: usize,
        options: impl Into<TensorOptions<'a>>,
    ) -> Result<TransformerEncoderLayer> {
        TransformerEncoderLayer::builder(width, heads).build(options)
    }

    /// Starts a block with other options.
    pub fn builder(width: usize, heads: usize) -> TransformerEncoderLayerBuilder {
        TransformerEncoderLayerBuilder {
            width,
            heads,
            dim_feedforward: 2048,
            dropout: 0.1,
            activation: Tensor::relu,
            layer_norm_eps: 1e-5,
            batch_first: false,
            norm_first: false,
            bias: true,
        }
    }

    /// [`forward`](Layer::forward), with masks for the attention.
    #[track_caller]
    pub fn forward_with(&self, input: &Tensor, masks: MaskOptions) -> Result<Tensor> {
        as_layer("TransformerEncoderLayer", || {
            let x = self.residual(input, &self.norm1, |x| self.self_attn.forward_with(x, x, x, masks.clone()))?;
            self.residual(&x, &self.norm2, |x| {
                let hidden = (self.activation)(&self.linear1.forward(x)?)?;
                self.linear2.forward(&self.dropout.forward(&hidden)?)
            })
        })
    }

    fn residual(&self, x: &Tensor, norm: &LayerNorm, part: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        if self.norm_first {
            x + self.dropout.forward(&part(&norm.forward(x)?)?)
        } else {
            norm.forward(&(x + self.dropout.forward(&part(x)?))?)
        }
    }
}

crate::module!(TransformerEncoderLayer { self_attn, linear1, linear2, norm1, norm2, dropout; activation, norm_first });

impl Layer for TransformerEncoderLayer {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.forward_with(input, MaskOptions::new())
    }
}
