//! Trains a small convolutional network on Fashion-MNIST: `cargo run --release --example fashion_mnist`.
//!
//! Built with `--features mpi`, it also runs under `mpirun`. The ranks then share each batch.

mod dataset;
mod model;
mod pictures;
#[path = "../common/saves.rs"]
mod saves;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use dataset::Images;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use model::{batch, network};
use rushlight::distributed::{self, DataParallel, ProcessGroup, ReduceOp};
use rushlight::prelude::*;
use saves::Saves;

const BATCH: usize = 64;
const TEST_BATCH: usize = 250;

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
    /// The folder for loss.png, predictions.png, and the checkpoint that each epoch and Ctrl-C save
    #[arg(long, value_name = "DIR", default_value = "out")]
    out: PathBuf,
    /// Go on from the checkpoint
    #[arg(long)]
    resume: bool,
}

impl Arguments {
    fn saves(&self) -> Saves {
        Saves::new(self.out.join("fashion_mnist.safetensors"), self.resume)
    }
}

/// What a run has to remember besides its model.
struct Training {
    optimizer: AdamW,
    /// The order of the images in this epoch.
    order: Tensor,
    /// The loss of each step so far, each followed by a space.
    losses: String,
}

impl Training {
    fn parts<'a>(&'a mut self, model: &'a Sequential, device: &'a Device) -> Checkpoint<'a> {
        let parts = Checkpoint::new().model(model).optimizer(&mut self.optimizer).generator(device.generator());
        parts.tensor("order", &self.order).value("losses", &mut self.losses)
    }

    fn losses(&self) -> Result<Vec<f32>> {
        self.losses.split_whitespace().map(|loss| loss.parse().map_err(Error::other)).collect()
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let line =
        |accuracy: Option<f64>| accuracy.map(|accuracy| format!("test accuracy {accuracy:.3}")).unwrap_or_default();
    saves::main(|| Ok(run(&arguments, arguments.saves())?.map(line)))
}

/// Returns nothing if it was stopped, and otherwise the test accuracy on rank 0.
fn run(arguments: &Arguments, saves: Saves) -> Result<Option<Option<f64>>> {
    distributed::run(|group| {
        let (training, test) = dataset::load(arguments.data.as_deref()).map_err(Error::other)?;
        let device = group.device()?;
        device.manual_seed(arguments.seed);
        if group.is_main() {
            let out = &arguments.out;
            std::fs::create_dir_all(out)
                .map_err(|error| Error::other(format!("can't make the folder {}: {error}", out.display())))?;
            println!("adapter: {}", device.info());
            let mode = if arguments.eager { "eager" } else { "compiled" };
            let ranks = if group.size() > 1 { format!(", on {} ranks", group.size()) } else { String::new() };
            println!("{} training and {} test images, {mode}{ranks}", training.len(), test.len());
        }
        let model = network(&device)?;
        let epochs = train(&model, &training, group, arguments, &saves.among(group, &device))?;
        epochs.map(|epochs| group.is_main().then(|| report(&model, &test, &epochs, arguments)).transpose()).transpose()
    })
}

/// Draws the pictures, and returns the test accuracy.
fn report(model: &Sequential, test: &Images, epochs: &[Vec<f32>], arguments: &Arguments) -> Result<f64> {
    let (device, out) = (model.parameters()[0].device().clone(), &arguments.out);
    let predictions = predict(model, test, &device, arguments.eager)?;
    let correct = (0..test.len()).filter(|&index| predictions[index] == test.label(index)).count();

    let (curve, sheet) = (out.join("loss.png"), out.join("predictions.png"));
    pictures::loss_curve(&curve, epochs).map_err(Error::other)?;
    pictures::predictions(&sheet, test, &predictions).map_err(Error::other)?;
    println!("wrote {} and {}", curve.display(), sheet.display());
    Ok(correct as f64 / test.len() as f64)
}

/// Returns the loss of each step of each epoch, unless it was stopped.
fn train(
    model: &Sequential,
    images: &Images,
    group: &ProcessGroup,
    arguments: &Arguments,
    saves: &Saves,
) -> Result<Option<Vec<Vec<f32>>>> {
    let (device, mut parallel) = (&model.parameters()[0].device().clone(), DataParallel::new(model, group)?);
    let (optimizer, order) =
        (AdamW::new(model.parameters(), 3e-3)?, Tensor::zeros([images.len()], (device, DType::I32))?);
    let mut training = Training { optimizer, order, losses: String::new() };
    let is_resumed = saves.start(training.parts(model, device))?;
    let (steps_before, per_epoch) = (training.losses()?.len(), images.len().div_ceil(BATCH));
    if is_resumed && group.is_main() {
        println!("resumed after step {steps_before} of {}", per_epoch * arguments.epochs as usize);
    }

    let style = ProgressStyle::with_template("{prefix} {bar:30} {pos}/{len}  {msg}").map_err(Error::other)?;
    for epoch in steps_before / per_epoch..arguments.epochs as usize {
        let first = steps_before.saturating_sub(epoch * per_epoch);
        if first == 0 {
            training.order = Tensor::randperm(images.len(), device)?;
            group.broadcast(&training.order, 0)?;
        }
        let title = format!("epoch {}/{}", epoch + 1, arguments.epochs);
        let bar = ProgressBar::new(images.len() as u64).with_style(style.clone()).with_prefix(title.clone());
        if !group.is_main() {
            bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        let (start, skipped) = (Instant::now(), (first * BATCH) as u64);
        bar.set_position(skipped);
        let speed = || (bar.position() - skipped) as f64 / start.elapsed().as_secs_f64();
        for (number, indices) in training.order.to_vec::<usize>()?.chunks(BATCH).enumerate().skip(first) {
            let mut step = || {
                // A rank that has no image of the last batch takes another's, and counts for nothing.
                let own = group.share(indices);
                let (x, labels) = batch(images, if own.is_empty() { indices } else { own }, device)?;
                let loss = model.forward(&x)?.cross_entropy(&labels)?;
                training.optimizer.zero_grad();
                loss.backward()?;
                parallel.average_gradients_with(own.len() as f64)?;
                training.optimizer.step()?;
                group.all_reduce(&(loss.detach() * (own.len() as f64 / indices.len() as f64))?, ReduceOp::Sum)
            };
            let loss = if arguments.eager { step() } else { compile(step) }?.item::<f32>()?;
            training.losses += &format!("{loss} ");
            bar.inc(indices.len() as u64);
            bar.set_message(format!("loss {loss:.3}  {:.0} images/s", speed()));
            if !saves.after_step(training.parts(model, device), number + 1 == per_epoch)? {
                return Ok(None);
            }
        }
        bar.finish_and_clear();
        let mean = training.losses()?[epoch * per_epoch..].iter().sum::<f32>() / per_epoch as f32;
        if group.is_main() {
            println!("{title}  mean loss {mean:.3}  {:.0} images/s", speed());
        }
    }
    Ok(Some(training.losses()?.chunks(per_epoch).map(Vec::from).collect()))
}

fn predict(model: &Sequential, images: &Images, device: &Device, eager: bool) -> Result<Vec<usize>> {
    let mut predictions = Vec::new();
    for indices in Vec::from_iter(0..images.len()).chunks(TEST_BATCH) {
        let classify = || no_grad(|| model.forward(&batch(images, indices, device)?.0)?.argmax(1));
        predictions.extend(if eager { classify() } else { compile(classify) }?.to_vec::<usize>()?);
    }
    Ok(predictions)
}
