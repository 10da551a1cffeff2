//! The networks that the workloads train.

use rushlight::prelude::*;

pub fn mlp(width: usize, device: &Device) -> Result<Sequential> {
    let linear = |inputs, outputs| Linear::new(inputs, outputs, device);
    let hidden = Sequential::new().push(linear(784, 2 * width)?).push(Relu).push(linear(2 * width, width)?).push(Relu);
    Ok(hidden.push(linear(width, 10)?))
}

pub fn cnn(channels: usize, device: &Device) -> Result<Sequential> {
    let stage = |inputs, outputs| {
        let conv = Conv2d::builder(inputs, outputs, 3).padding(1).build(device)?;
        Ok::<_, Error>(Sequential::new().push(conv).push(Relu).push(MaxPool2d::new(2)))
    };
    let head = Linear::new(2 * channels * 7 * 7, 10, device)?;
    Ok(Sequential::new().push(stage(1, channels)?).push(stage(channels, 2 * channels)?).push(Flatten).push(head))
}

#[derive(Clone, Copy)]
pub struct GptSize {
    pub length: usize,
    pub width: usize,
    pub heads: usize,
    pub layers: usize,
    pub vocabulary: usize,
}

pub const GPT2: GptSize = GptSize { length: 1024, width: 768, heads: 12, layers: 12, vocabulary: 50257 };

pub struct Gpt {
    tokens: Embedding,
    positions: Embedding,
    blocks: Vec<TransformerEncoderLayer>,
    norm: LayerNorm,
    /// Without one, the table of tokens is the head too.
    head: Option<Linear>,
}

module!(Gpt { tokens, positions, blocks, norm, head });

impl Gpt {
    pub fn new(size: GptSize, device: &Device) -> Result<Gpt> {
        let body = Gpt::headless(size, Tensor::gelu, device)?;
        Ok(Gpt { head: Some(Linear::new(size.width, size.vocabulary, device)?), ..body })
    }

    /// With GPT-2's activation, its shared table, and its small initial embeddings.
    pub fn like_gpt2(size: GptSize, device: &Device) -> Result<Gpt> {
        let model = Gpt::headless(size, Tensor::gelu_tanh, device)?;
        for table in [&model.tokens, &model.positions] {
            no_grad(|| table.weight.mul_(0.02).map(drop))?;
        }
        Ok(model)
    }

    fn headless(size: GptSize, activation: fn(&Tensor) -> Result<Tensor>, device: &Device) -> Result<Gpt> {
        let GptSize { length, width, heads, layers, vocabulary } = size;
        let block = TransformerEncoderLayer::builder(width, heads).dim_feedforward(4 * width).activation(activation);
        let block = block.dropout(0.0).norm_first(true).batch_first(true);
        Ok(Gpt {
            tokens: Embedding::new(vocabulary, width, device)?,
            positions: Embedding::new(length, width, device)?,
            blocks: (0..layers).map(|_| block.clone().build(device)).collect::<Result<_>>()?,
            norm: LayerNorm::new(width, device)?,
            head: None,
        })
    }
}

impl Layer for Gpt {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let mut x = (self.tokens.forward(ids)? + &self.positions.weight)?;
        for block in &self.blocks {
            x = block.forward_with(&x, MaskOptions::new().causal(true))?;
        }
        let x = self.norm.forward(&x)?;
        let logits = match &self.head {
            Some(head) => head.forward(&x)?,
            None => x.linear(&self.tokens.weight, None)?,
        };
        logits.flatten(0, 1)
    }
}

struct Bottleneck {
    path: Sequential,
    shortcut: Sequential,
}

module!(Bottleneck { path, shortcut });

impl Layer for Bottleneck {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        (self.path.forward(x)? + self.shortcut.forward(x)?)?.relu()
    }
}

/// ResNet-50 has the depths `[3, 4, 6, 3]`, the width 64 and 1,000 classes.
pub fn resnet(depths: &[usize], width: usize, classes: usize, device: &Device) -> Result<Sequential> {
    let normed = |inputs, outputs, size: usize, stride: usize| {
        let conv = Conv2d::builder(inputs, outputs, size).stride(stride).padding(size / 2).bias(false).build(device)?;
        Ok::<_, Error>(Sequential::new().push(conv).push(BatchNorm::new(outputs, device)?))
    };
    let pool = MaxPool2d::new(PoolOptions::new(3).stride(2).padding(1));
    let (mut model, mut inputs) = (normed(3, width, 7, 2)?.push(Relu).push(pool), width);
    for (stage, &depth) in depths.iter().enumerate() {
        let (narrow, outputs) = (width << stage, (4 * width) << stage);
        for block in 0..depth {
            let stride = if block == 0 && stage > 0 { 2 } else { 1 };
            let path = normed(inputs, narrow, 1, 1)?.push(Relu).push(normed(narrow, narrow, 3, stride)?).push(Relu);
            let path = path.push(normed(narrow, outputs, 1, 1)?);
            let shortcut = if block == 0 { normed(inputs, outputs, 1, stride)? } else { Sequential::new() };
            model = model.push(Bottleneck { path, shortcut });
            inputs = outputs;
        }
    }
    Ok(model.push(AdaptiveAvgPool2d::new(1)).push(Flatten).push(Linear::new(inputs, classes, device)?))
}
