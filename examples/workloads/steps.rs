//! The workloads, written as a user would write them.

use rushlight::prelude::*;

/// Does a workload's work once, and returns when the device has finished.
pub type Step = Box<dyn FnMut() -> Result<()>>;

/// Those from `matmul_4096` on fill a large GPU.
pub const NAMES: [&str; 21] = [
    "matmul_512",
    "matmul_1024",
    "matvec",
    "chain",
    "softmax",
    "bilinear",
    "bilinear_backward",
    "tiny_ops",
    "mlp_step",
    "cnn_step",
    "gpt_step",
    "matmul_4096",
    "matmul_8192",
    "matvec_large",
    "chain_large",
    "softmax_large",
    "bilinear_large",
    "bilinear_backward_large",
    "mlp_step_large",
    "cnn_step_large",
    "gpt_step_large",
];

pub fn workload(name: &str, compiled: bool, device: &Device) -> Result<Step> {
    let uniform = |shape: &[usize]| (Tensor::rand(shape, device)? * 2.0)? - 1.0;
    let matmul = |m, k, n| {
        let (a, b) = (uniform(&[m, k])?, uniform(&[k, n])?);
        Ok(kernel(compiled, move || a.matmul(&b)))
    };
    let size = |small: usize, large: usize| if name.ends_with("_large") { large } else { small };
    let (images, side) = (size(8, 16), size(128, 512));
    let bilinear = move |x: &Tensor| x.interpolate(Resize::to([2 * side, 2 * side]).bilinear());
    match name.trim_end_matches("_large") {
        "matmul_512" => matmul(512, 512, 512),
        "matmul_1024" => matmul(1024, 1024, 1024),
        "matmul_4096" => matmul(4096, 4096, 4096),
        "matmul_8192" => matmul(8192, 8192, 8192),
        "matvec" => matmul(1, size(768, 8192), size(3072, 8192)),
        "chain" => {
            let len = [size(1 << 22, 1 << 26)];
            let (a, b, c) = (uniform(&len)?, uniform(&len)?, uniform(&len)?);
            Ok(kernel(compiled, move || (&a * &b + &c)?.tanh()? * 0.5 + a.relu()?))
        }
        "softmax" => {
            let x = uniform(&[size(1024, 16384), size(1024, 4096)])?;
            Ok(kernel(compiled, move || x.softmax(1)))
        }
        "bilinear" => {
            let x = uniform(&[images, 3, side, side])?;
            Ok(kernel(compiled, move || bilinear(&x)))
        }
        "bilinear_backward" => {
            let x = uniform(&[images, 3, side, side])?.requires_grad_(true)?;
            let weights = uniform(&[images, 3, 2 * side, 2 * side])?;
            Ok(kernel(compiled, move || {
                let total = (bilinear(&x)? * &weights)?.sum(..)?;
                Ok(grad(&total, &x)?.remove(0))
            }))
        }
        "tiny_ops" => {
            let (x, y) = (uniform(&[16])?, uniform(&[16])?);
            Ok(kernel(compiled, move || (0..500).try_fold(x.clone(), |x, _| (x + &y)?.tanh())))
        }
        "mlp_step" => {
            let (model, batch) = (mlp(size(128, 2048), device)?, size(128, 8192));
            training(compiled, model, uniform(&[batch, 784])?, classes(batch, 10, device)?)
        }
        "cnn_step" => {
            let (model, batch) = (cnn(size(16, 64), device)?, size(64, 1024));
            training(compiled, model, uniform(&[batch, 1, 28, 28])?, classes(batch, 10, device)?)
        }
        "gpt_step" => {
            let (length, vocabulary) = (size(64, 1024), size(256, 8192));
            let model = Gpt::new(length, size(128, 768), size(4, 12), vocabulary, device)?;
            let ids = classes(8 * length, vocabulary, device)?;
            training(compiled, model, ids.view([8, length])?, ids)
        }
        _ => Err(Error::other(format!("there is no workload {name}"))),
    }
}

fn in_mode<T>(compiled: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
    if compiled { compile(work) } else { work() }
}

/// The result is held until the device has finished, so that none of the work can be dropped.
fn kernel(compiled: bool, work: impl Fn() -> Result<Tensor> + 'static) -> Step {
    Box::new(move || in_mode(compiled, &work)?.device().synchronize())
}

fn training(compiled: bool, model: impl Layer, x: Tensor, targets: Tensor) -> Result<Step> {
    let mut optimizer = AdamW::new(model.parameters(), 1e-3)?;
    Ok(Box::new(move || {
        let loss = in_mode(compiled, || {
            optimizer.zero_grad();
            let loss = model.forward(&x)?.cross_entropy(&targets)?;
            loss.backward()?;
            optimizer.step()?;
            Ok(loss)
        })?;
        // A read waits for all of the work before it.
        let loss = loss.item::<f32>()?;
        if loss.is_finite() { Ok(()) } else { Err(Error::other(format!("the loss is {loss}"))) }
    }))
}

fn classes(count: usize, below: usize, device: &Device) -> Result<Tensor> {
    Tensor::new((0..count).map(|i| (i * 7919 % below) as i32).collect::<Vec<_>>(), device)
}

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

pub struct Gpt {
    tokens: Embedding,
    positions: Embedding,
    blocks: Vec<TransformerEncoderLayer>,
    norm: LayerNorm,
    head: Linear,
}

module!(Gpt { tokens, positions, blocks, norm, head });

impl Gpt {
    pub fn new(length: usize, width: usize, heads: usize, vocabulary: usize, device: &Device) -> Result<Gpt> {
        let block = TransformerEncoderLayer::builder(width, heads).dim_feedforward(4 * width).activation(Tensor::gelu);
        let block = block.dropout(0.0).norm_first(true).batch_first(true);
        Ok(Gpt {
            tokens: Embedding::new(vocabulary, width, device)?,
            positions: Embedding::new(length, width, device)?,
            blocks: vec![block.clone().build(device)?, block.build(device)?],
            norm: LayerNorm::new(width, device)?,
            head: Linear::new(width, vocabulary, device)?,
        })
    }
}

impl Layer for Gpt {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let mut x = (self.tokens.forward(ids)? + &self.positions.weight)?;
        for block in &self.blocks {
            x = block.forward_with(&x, MaskOptions::new().causal(true))?;
        }
        self.head.forward(&self.norm.forward(&x)?)?.flatten(0, 1)
    }
}
