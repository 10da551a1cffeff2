//! The workloads, written as a user would write them.

use rushlight::grad;
use rushlight::prelude::*;

/// Does a workload's work once, and returns when the device has finished.
pub type Step = Box<dyn FnMut() -> Result<()>>;

pub const NAMES: [&str; 11] = [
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
];

pub fn workload(name: &str, compiled: bool, device: &Device) -> Result<Step> {
    let uniform = |shape: &[usize]| (Tensor::rand(shape, device)? * 2.0)? - 1.0;
    let matmul = |m, k, n| {
        let (a, b) = (uniform(&[m, k])?, uniform(&[k, n])?);
        Ok(kernel(compiled, move || a.matmul(&b)))
    };
    let bilinear = |x: &Tensor| x.interpolate(Resize::to([256, 256]).bilinear());
    match name {
        "matmul_512" => matmul(512, 512, 512),
        "matmul_1024" => matmul(1024, 1024, 1024),
        "matvec" => matmul(1, 768, 3072),
        "chain" => {
            let (a, b, c) = (uniform(&[1 << 22])?, uniform(&[1 << 22])?, uniform(&[1 << 22])?);
            Ok(kernel(compiled, move || (&a * &b + &c)?.tanh()? * 0.5 + a.relu()?))
        }
        "softmax" => {
            let x = uniform(&[1024, 1024])?;
            Ok(kernel(compiled, move || x.softmax(1)))
        }
        "bilinear" => {
            let x = uniform(&[8, 3, 128, 128])?;
            Ok(kernel(compiled, move || bilinear(&x)))
        }
        "bilinear_backward" => {
            let (x, weights) = (uniform(&[8, 3, 128, 128])?.requires_grad_(true)?, uniform(&[8, 3, 256, 256])?);
            Ok(kernel(compiled, move || {
                let total = (bilinear(&x)? * &weights)?.sum(..)?;
                Ok(grad(&[&total], &[&x], Backward::new())?.remove(0))
            }))
        }
        "tiny_ops" => {
            let (x, y) = (uniform(&[16])?, uniform(&[16])?);
            Ok(kernel(compiled, move || (0..500).try_fold(x.clone(), |x, _| (x + &y)?.tanh())))
        }
        "mlp_step" => training(compiled, mlp(device)?, uniform(&[128, 784])?, classes(128, 10, device)?),
        "cnn_step" => training(compiled, cnn(device)?, uniform(&[64, 1, 28, 28])?, classes(64, 10, device)?),
        "gpt_step" => {
            let ids = classes(8 * 64, VOCABULARY, device)?;
            training(compiled, Gpt::new(device)?, ids.view([8, 64])?, ids)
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

pub fn mlp(device: &Device) -> Result<Sequential> {
    let linear = |inputs, outputs| Linear::new(inputs, outputs, device);
    Ok(Sequential::new().push(linear(784, 256)?).push(Relu).push(linear(256, 128)?).push(Relu).push(linear(128, 10)?))
}

pub fn cnn(device: &Device) -> Result<Sequential> {
    let stage = |inputs, outputs| {
        let conv = Conv2d::builder(inputs, outputs, 3).padding(1).build(device)?;
        Ok::<_, Error>(Sequential::new().push(conv).push(Relu).push(MaxPool2d::new(2)))
    };
    let head = Linear::new(32 * 7 * 7, 10, device)?;
    Ok(Sequential::new().push(stage(1, 16)?).push(stage(16, 32)?).push(Flatten).push(head))
}

const VOCABULARY: usize = 256;
const WIDTH: usize = 128;

pub struct Gpt {
    tokens: Embedding,
    positions: Embedding,
    blocks: Vec<TransformerEncoderLayer>,
    norm: LayerNorm,
    head: Linear,
}

module!(Gpt { tokens, positions, blocks, norm, head });

impl Gpt {
    pub fn new(device: &Device) -> Result<Gpt> {
        let block = TransformerEncoderLayer::builder(WIDTH, 4).dim_feedforward(4 * WIDTH).activation(Tensor::gelu);
        let block = block.dropout(0.0).norm_first(true).batch_first(true);
        Ok(Gpt {
            tokens: Embedding::new(VOCABULARY, WIDTH, device)?,
            positions: Embedding::new(64, WIDTH, device)?,
            blocks: vec![block.build(device)?, block.build(device)?],
            norm: LayerNorm::new(WIDTH, device)?,
            head: Linear::new(WIDTH, VOCABULARY, device)?,
        })
    }
}

impl Layer for Gpt {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let mut x = (self.tokens.forward(ids)? + &self.positions.weight)?;
        for block in &self.blocks {
            x = block.forward_with(&x, &Masks::new().causal(true))?;
        }
        self.head.forward(&self.norm.forward(&x)?)?.flatten(0, 1)
    }
}
