//! The transformer's blocks.

use std::marker::PhantomData;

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
    wiring: Wiring,
}

/// Self-attention, attention to an encoder's output, and then a two-layer network, each with a residual connection and a
/// layer norm.
#[derive(Debug)]
pub struct TransformerDecoderLayer {
    /// The attention to its own input.
    pub self_attn: MultiheadAttention,
    /// The attention to the encoder's output.
    pub multihead_attn: MultiheadAttention,
    /// The network's first layer.
    pub linear1: Linear,
    /// The network's second layer.
    pub linear2: Linear,
    /// The first attention's norm.
    pub norm1: LayerNorm,
    /// The second attention's norm.
    pub norm2: LayerNorm,
    /// The network's norm.
    pub norm3: LayerNorm,
    wiring: Wiring,
}

/// How a block's parts are joined.
#[derive(Debug)]
struct Wiring {
    dropout: Dropout,
    activation: fn(&Tensor) -> Result<Tensor>,
    norm_first: bool,
}

/// The options of either block.
#[derive(Debug)]
#[must_use]
pub struct TransformerLayerBuilder<L> {
    width: usize,
    heads: usize,
    dim_feedforward: usize,
    dropout: f64,
    activation: fn(&Tensor) -> Result<Tensor>,
    layer_norm_eps: f64,
    batch_first: bool,
    norm_first: bool,
    bias: bool,
    layer: PhantomData<L>,
}

/// See [`TransformerEncoderLayer::builder`].
pub type TransformerEncoderLayerBuilder = TransformerLayerBuilder<TransformerEncoderLayer>;
/// See [`TransformerDecoderLayer::builder`].
pub type TransformerDecoderLayerBuilder = TransformerLayerBuilder<TransformerDecoderLayer>;

impl<L> Clone for TransformerLayerBuilder<L> {
    fn clone(&self) -> Self {
        TransformerLayerBuilder { ..*self }
    }
}

impl<L> TransformerLayerBuilder<L> {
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

    fn new(width: usize, heads: usize) -> Self {
        TransformerLayerBuilder {
            width,
            heads,
            dim_feedforward: 2048,
            dropout: 0.1,
            activation: Tensor::relu,
            layer_norm_eps: 1e-5,
            batch_first: false,
            norm_first: false,
            bias: true,
            layer: PhantomData,
        }
    }

    fn attention(&self, options: TensorOptions<'_>) -> Result<MultiheadAttention> {
        let builder = MultiheadAttention::builder(self.width, self.heads).dropout(self.dropout).bias(self.bias);
        builder.batch_first(self.batch_first).build(options)
    }

    fn network(&self, options: TensorOptions<'_>) -> Result<[Linear; 2]> {
        let linear = |inputs, outputs| Linear::builder(inputs, outputs).bias(self.bias).build(options);
        Ok([linear(self.width, self.dim_feedforward)?, linear(self.dim_feedforward, self.width)?])
    }

    fn norm(&self, options: TensorOptions<'_>) -> Result<LayerNorm> {
        LayerNorm::builder(self.width).eps(self.layer_norm_eps).bias(self.bias).build(options)
    }

    fn wiring(&self) -> Wiring {
        Wiring { dropout: Dropout::new(self.dropout), activation: self.activation, norm_first: self.norm_first }
    }
}

impl TransformerEncoderLayerBuilder {
    /// Makes the layer.
    #[track_caller]
    pub fn build<'a>(self, options: impl Into<TensorOptions<'a>>) -> Result<TransformerEncoderLayer> {
        op("TransformerEncoderLayer", || {
            let options = options.into();
            let (self_attn, [linear1, linear2]) = (self.attention(options)?, self.network(options)?);
            let (norm1, norm2) = (self.norm(options)?, self.norm(options)?);
            Ok(TransformerEncoderLayer { self_attn, linear1, linear2, norm1, norm2, wiring: self.wiring() })
        })
    }
}

impl TransformerDecoderLayerBuilder {
    /// Makes the layer.
    #[track_caller]
    pub fn build<'a>(self, options: impl Into<TensorOptions<'a>>) -> Result<TransformerDecoderLayer> {
        op("TransformerDecoderLayer", || {
            let options = options.into();
            let (self_attn, multihead_attn) = (self.attention(options)?, self.attention(options)?);
            let ([linear1, linear2], wiring) = (self.network(options)?, self.wiring());
            let (norm1, norm2, norm3) = (self.norm(options)?, self.norm(options)?, self.norm(options)?);
            Ok(TransformerDecoderLayer { self_attn, multihead_attn, linear1, linear2, norm1, norm2, norm3, wiring })
        })
    }
}

impl Wiring {
    fn residual(&self, x: &Tensor, norm: &LayerNorm, part: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        if self.norm_first {
            x + self.dropout.forward(&part(&norm.forward(x)?)?)
        } else {
            norm.forward(&(x + self.dropout.forward(&part(x)?))?)
        }
    }

    fn network(&self, x: &Tensor, norm: &LayerNorm, [first, second]: [&Linear; 2]) -> Result<Tensor> {
        self.residual(x, norm, |x| second.forward(&self.dropout.forward(&(self.activation)(&first.forward(x)?)?)?))
    }
}

impl TransformerEncoderLayer {
    /// A block with the default options.
    #[track_caller]
    pub fn new<'a>(width: usize, heads: usize, options: impl Into<TensorOptions<'a>>) -> Result<Self> {
        Self::builder(width, heads).build(options)
    }

    /// Starts a block with other options.
    pub fn builder(width: usize, heads: usize) -> TransformerLayerBuilder<Self> {
        TransformerLayerBuilder::new(width, heads)
    }

    /// [`forward`](Layer::forward), with masks for the attention.
    #[track_caller]
    pub fn forward_with(&self, input: &Tensor, masks: MaskOptions) -> Result<Tensor> {
        as_layer("TransformerEncoderLayer", || {
            let x = self.wiring.residual(input, &self.norm1, |x| self.self_attn.forward_with(x, x, x, masks))?;
            self.wiring.network(&x, &self.norm2, [&self.linear1, &self.linear2])
        })
    }
}

impl TransformerDecoderLayer {
    /// A block with the default options.
    #[track_caller]
    pub fn new<'a>(width: usize, heads: usize, options: impl Into<TensorOptions<'a>>) -> Result<Self> {
        Self::builder(width, heads).build(options)
    }

    /// Starts a block with other options.
    pub fn builder(width: usize, heads: usize) -> TransformerLayerBuilder<Self> {
        TransformerLayerBuilder::new(width, heads)
    }

    /// The block's output for `input`, given the encoder's, `memory`. As in PyTorch, nothing is masked.
    #[track_caller]
    pub fn forward(&self, input: &Tensor, memory: &Tensor) -> Result<Tensor> {
        self.forward_with(input, memory, [MaskOptions::new(), MaskOptions::new()])
    }

    /// [`forward`](TransformerDecoderLayer::forward), with masks for the attention to the input, and for that to the memory.
    #[track_caller]
    pub fn forward_with(&self, input: &Tensor, memory: &Tensor, masks: [MaskOptions; 2]) -> Result<Tensor> {
        as_layer("TransformerDecoderLayer", || {
            let (wiring, [own, theirs]) = (&self.wiring, masks);
            let x = wiring.residual(input, &self.norm1, |x| self.self_attn.forward_with(x, x, x, own))?;
            let x =
                wiring.residual(&x, &self.norm2, |x| self.multihead_attn.forward_with(x, memory, memory, theirs))?;
            wiring.network(&x, &self.norm3, [&self.linear1, &self.linear2])
        })
    }
}

crate::module!(Wiring { dropout; activation, norm_first });
crate::module!(TransformerEncoderLayer { self_attn, linear1, linear2, norm1, norm2, wiring });
crate::module!(TransformerDecoderLayer { self_attn, multihead_attn, linear1, linear2, norm1, norm2, norm3, wiring });

impl Layer for TransformerEncoderLayer {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.forward_with(input, MaskOptions::new())
    }
}
