//! A GPT: embeddings, causal pre-norm transformer blocks, and a linear head.

use rushlight::prelude::*;

const WIDTH: usize = 64;
const HEADS: usize = 4;
const BLOCKS: usize = 2;

pub struct Gpt {
    tokens: Embedding,
    positions: Embedding,
    blocks: Vec<TransformerEncoderLayer>,
    norm: LayerNorm,
    head: Linear,
}

module!(Gpt { tokens, positions, blocks, norm, head });

impl Gpt {
    pub fn new(vocabulary: usize, context: usize, device: &Device) -> Result<Gpt> {
        let (tokens, positions) = (Embedding::new(vocabulary, WIDTH, device)?, Embedding::new(context, WIDTH, device)?);
        for table in [&tokens, &positions] {
            init::normal_(&table.weight, 0.0, 0.1)?;
        }
        let block = TransformerEncoderLayer::builder(WIDTH, HEADS).dim_feedforward(4 * WIDTH).activation(Tensor::gelu);
        let block = block.dropout(0.0).norm_first(true).batch_first(true);
        let blocks = (0..BLOCKS).map(|_| block.clone().build(device)).collect::<Result<_>>()?;
        Ok(Gpt {
            tokens,
            positions,
            blocks,
            norm: LayerNorm::new(WIDTH, device)?,
            head: Linear::new(WIDTH, vocabulary, device)?,
        })
    }
}

impl Layer for Gpt {
    /// The logits of the character after each of `[batch, length]`.
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let mut x = (self.tokens.forward(ids)? + self.positions.weight.narrow(0, 0, ids.size(1)?))?;
        for block in &self.blocks {
            x = block.forward_with(&x, MaskOptions::new().causal(true))?;
        }
        self.head.forward(&self.norm.forward(&x)?)
    }
}
