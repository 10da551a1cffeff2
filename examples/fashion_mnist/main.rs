//! Trains a small convolutional network on Fashion-MNIST: `cargo run --release --example fashion_mnist`.

mod dataset;
mod pictures;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use dataset::{CLASSES, Images, SIDE};
use indicatif::{ProgressBar, ProgressStyle};
use rushlight::prelude::*;

const BATCH: usize = 64;
const TEST_BATCH: usize = 250;
/// The mean and standard deviation of the training set's pixels, on a scale of 0 to 255.
const MEAN: f64 = 72.94;
const STD: f64 = 90.02;

/// Trains a small convolutional network on Fashion-MNIST, and prints its test accuracy.
#[derive(Parser)]
struct Arguments {
    /// A folder with the four IDX files, gzipped or not [default: 6,000 training and 1,000 test images, built in]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Passes over the training images
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    epochs: u32,
    /// Seeds the initial weights and the order of the images
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Run op by op, without `compile`
    #[arg(long)]
    eager: bool,
    /// The folder for loss.png and predictions.png
    #[arg(long, value_name = "DIR", default_value = "out")]
    out: PathBuf,
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(accuracy) => {
            println!("test accuracy {accuracy:.3}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn network(device: &Device) -> Result<Sequential> {
    Ok(Sequential::new()
        .push(Conv2d::builder(1, 16, 3).padding(1).build(device)?)
        .push(Relu)
        .push(MaxPool2d::new(2))
        .push(Conv2d::builder(16, 32, 3).padding(1).build(device)?)
        .push(Relu)
        .push(MaxPool2d::new(2))
        .push(Flatten)
        .push(Linear::new(32 * 7 * 7, CLASSES.len(), device)?))
}

/// The images at `indices`, normalised in place, and their labels.
fn batch(images: &Images, indices: &[usize], device: &Device) -> Result<(Tensor, Tensor)> {
    let pixels: Vec<u8> = indices.iter().flat_map(|&index| images.pixels(index)).copied().collect();
    let labels: Vec<usize> = indices.iter().map(|&index| images.label(index)).collect();
    let x = Tensor::from_slice(&pixels, [indices.len(), 1, SIDE, SIDE], (device, DType::F32))?;
    x.sub_(MEAN)?.div_(STD)?;
    Ok((x, Tensor::new(labels, device)?))
}

/// Returns the test accuracy.
fn run(arguments: &Arguments) -> Result<f64> {
    let (training, test) = dataset::load(arguments.data.as_deref()).map_err(Error::other)?;
    let out = &arguments.out;
    std::fs::create_dir_all(out)
        .map_err(|error| Error::other(format!("can't make the folder {}: {error}", out.display())))?;
    let device = Device::new()?;
    device.manual_seed(arguments.seed);
    println!("adapter: {}", device.info());
    let mode = if arguments.eager { "eager" } else { "compiled" };
    println!("{} training and {} test images, {mode}", training.len(), test.len());

    let model = network(&device)?;
    let epochs = train(&model, &training, &device, arguments)?;
    let predictions = predict(&model, &test, &device, arguments.eager)?;
    let correct = (0..test.len()).filter(|&index| predictions[index] == test.label(index)).count();

    let (curve, sheet) = (out.join("loss.png"), out.join("predictions.png"));
    pictures::loss_curve(&curve, &epochs).map_err(Error::other)?;
    pictures::predictions(&sheet, &test, &predictions).map_err(Error::other)?;
    println!("wrote {} and {}", curve.display(), sheet.display());
    Ok(correct as f64 / test.len() as f64)
}

/// Returns the loss of each step of each epoch.
fn train(model: &Sequential, images: &Images, device: &Device, arguments: &Arguments) -> Result<Vec<Vec<f32>>> {
    let mut optimizer = AdamW::new(model.parameters(), 3e-3)?;
    let style = ProgressStyle::with_template("{prefix} {bar:30} {pos}/{len}  {msg}").map_err(Error::other)?;
    let mut epochs = Vec::new();
    for epoch in 1..=arguments.epochs {
        let title = format!("epoch {epoch}/{}", arguments.epochs);
        let bar = ProgressBar::new(images.len() as u64).with_style(style.clone()).with_prefix(title.clone());
        let (start, mut losses) = (Instant::now(), Vec::new());
        let speed = || bar.position() as f64 / start.elapsed().as_secs_f64();
        for indices in Tensor::randperm(images.len(), device)?.to_vec::<usize>()?.chunks(BATCH) {
            let mut step = || {
                let (x, labels) = batch(images, indices, device)?;
                let loss = model.forward(&x)?.cross_entropy(&labels)?;
                optimizer.zero_grad();
                loss.backward()?;
                optimizer.step()?;
                Ok(loss)
            };
            let loss = if arguments.eager { step() } else { compile(step) }?.item::<f32>()?;
            losses.push(loss);
            bar.inc(indices.len() as u64);
            bar.set_message(format!("loss {loss:.3}  {:.0} images/s", speed()));
        }
        bar.finish_and_clear();
        println!("{title}  mean loss {:.3}  {:.0} images/s", losses.iter().sum::<f32>() / losses.len() as f32, speed());
        epochs.push(losses);
    }
    Ok(epochs)
}

fn predict(model: &Sequential, images: &Images, device: &Device, eager: bool) -> Result<Vec<usize>> {
    let mut predictions = Vec::new();
    for indices in Vec::from_iter(0..images.len()).chunks(TEST_BATCH) {
        let classify = || no_grad(|| model.forward(&batch(images, indices, device)?.0)?.argmax(1));
        predictions.extend(if eager { classify() } else { compile(classify) }?.to_vec::<usize>()?);
    }
    Ok(predictions)
}
