//! The workloads, written as a user would write them.

#[path = "models.rs"]
pub mod models;
#[path = "trainer.rs"]
pub mod trainer;

use rushlight::prelude::*;

use self::models::{GPT2, Gpt, GptSize, cnn, mlp, resnet};
use self::trainer::{Trainer, in_mode};

/// Does a workload's work once, and returns when the device has finished.
pub type Step = Box<dyn FnMut() -> Result<()>>;

/// Those from `matmul_4096` on fill a large GPU.
pub const NAMES: [&str; 27] = [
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
    "gpt2_step_f32",
    "gpt2_step_f16",
    "gpt2_step_bf16",
    "resnet50_step_f32",
    "resnet50_step_f16",
    "resnet50_step_bf16",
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
    let (job, precision) = match name.rsplit_once('_') {
        Some((job, "large" | "f32")) => (job, DType::F32),
        Some((job, "f16")) => (job, DType::F16),
        Some((job, "bf16")) => (job, DType::BF16),
        _ => (name, DType::F32),
    };
    let step = |mut trainer: Trainer| Box::new(move || trainer.step(compiled).map(drop)) as Step;
    match job {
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
            Trainer::new(model, uniform(&[batch, 784])?, classes(batch, 10, device)?).map(step)
        }
        "cnn_step" => {
            let (model, batch) = (cnn(size(16, 64), device)?, size(64, 1024));
            Trainer::new(model, uniform(&[batch, 1, 28, 28])?, classes(batch, 10, device)?).map(step)
        }
        "gpt_step" => {
            let (length, vocabulary) = (size(64, 1024), size(256, 8192));
            let size = GptSize { length, width: size(128, 768), heads: size(4, 12), layers: 2, vocabulary };
            let ids = classes(8 * length, vocabulary, device)?;
            Trainer::new(Gpt::new(size, device)?, ids.view([8, length])?, ids).map(step)
        }
        "gpt2_step" => {
            let ids = classes(8 * GPT2.length, GPT2.vocabulary, device)?;
            let trainer = Trainer::new(Gpt::like_gpt2(GPT2, device)?, ids.view([8, GPT2.length])?, ids)?;
            trainer.in_precision(precision).map(step)
        }
        "resnet50_step" => {
            let model = resnet(&[3, 4, 6, 3], 64, 1000, device)?;
            let trainer = Trainer::new(model, uniform(&[64, 3, 224, 224])?, classes(64, 1000, device)?)?;
            trainer.with_sgd()?.in_precision(precision).map(step)
        }
        _ => Err(Error::other(format!("there is no workload {name}"))),
    }
}

/// Whether a workload was refused for its size, as it should be on a small device.
#[allow(dead_code, reason = "the programs that run every workload use it")]
pub fn is_too_large(error: &Error) -> bool {
    matches!(error, Error::OutOfMemory { .. }) || error.to_string().contains("this device's buffers hold at most")
}

/// The result is held until the device has finished, so that none of the work can be dropped.
fn kernel(compiled: bool, work: impl Fn() -> Result<Tensor> + 'static) -> Step {
    Box::new(move || in_mode(compiled, &work)?.device().synchronize())
}

pub fn classes(count: usize, below: usize, device: &Device) -> Result<Tensor> {
    Tensor::new((0..count).map(|i| (i * 7919 % below) as i32).collect::<Vec<_>>(), device)
}
