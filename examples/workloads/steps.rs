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
pub const NAMES: [&str; 31] = [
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
    "hash_grid",
    "spectrogram",
    "spectrogram_by_product",
    "matmul_4096",
    "matmul_8192",
    "matvec_large",
    "matvec_q4_0",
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
        "matvec_q4_0" => {
            let (weight, x) = (Quantized::new(&uniform(&[8192, 4096])?, BlockType::Q4_0)?, uniform(&[1, 4096])?);
            Ok(kernel(compiled, move || weight.linear(&x)))
        }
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
        "hash_grid" => {
            let (table, points) =
                (uniform(&[LEVELS * ROWS, 2])?.requires_grad_(true)?, Tensor::rand([8192, 3], device)?);
            Ok(kernel(compiled, move || Ok(grad(&hash_grid(&points, &table)?.square()?.sum(..)?, &table)?.remove(0))))
        }
        "spectrogram" => {
            let (waves, window) = (uniform(&[8, 160_000])?, Tensor::hann_window(2048, device)?);
            Ok(kernel(compiled, move || waves.stft(StftOptions::new(2048).window(&window))?.square()?.sum(-1)))
        }
        "spectrogram_by_product" => {
            let (waves, basis) = (uniform(&[8, 160_000])?, uniform(&[2048, 2050])?);
            Ok(kernel(compiled, move || {
                let frames = waves.pad([1024, 1024], PadMode::Reflect)?.unfold(1, 2048, 512)?;
                frames.matmul(&basis)?.unflatten(2, [1025, 2])?.square()?.sum(-1)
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

const LEVELS: usize = 16;
const ROWS: usize = 1 << 18;

/// `[points, levels, features]`: at each level, a blend of the rows that the corners of a point's cell hash to.
fn hash_grid(points: &Tensor, table: &Tensor) -> Result<Tensor> {
    let device = points.device();
    let levels = Tensor::arange(0..LEVELS as i32, device)?.unsqueeze(1)?;
    let places = (points.view((-1, 1, 1, 3))? * ((&levels * 0.4)? + 4.0)?.exp2()?.floor()?.unsqueeze(2))?;
    let (cells, corners) = (places.floor()?, Tensor::arange(0..8, device)?);
    let (mut hashes, mut weights) = (Tensor::new(0i64, device)?, Tensor::new(1.0, device)?);
    for (axis, prime) in (0..).zip([1i64, 2_654_435_761, 805_459_861]) {
        let (is_far, cell) = (corners.bitwise_right_shift(axis)?.bitwise_and(1)?, cells.select(3, axis)?);
        hashes = hashes.bitwise_xor((cell.to_dtype(DType::I64)? + &is_far)? * prime)?;
        let share = (places.select(3, axis)? - cell)?;
        weights = (weights * is_far.eq(1)?.choose(&share, 1.0 - &share))?;
    }
    let rows = (hashes.bitwise_and(ROWS - 1)? + levels * ROWS)?;
    (rows.embedding(table)? * weights.unsqueeze(3))?.sum(2)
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
