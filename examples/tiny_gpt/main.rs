//! Trains a character-level transformer on a text, and prints samples as it learns:
//! `cargo run --release --example tiny_gpt -- [FILE]`.

mod model;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use model::Gpt;
use rushlight::data::{DataLoader, Dataset};
use rushlight::prelude::*;
use text::Corpus;

const CONTEXT: usize = 32;
const BATCH: usize = 16;
const LEARNING_RATE: f64 = 4e-3;
const TEMPERATURE: f64 = 0.8;

/// Trains a small character-level transformer, and prints samples as it learns.
#[derive(Parser)]
struct Arguments {
    /// A text in any script: UTF-8, or UTF-16 or UTF-32 with a byte-order mark [default: Rushlight's docs]
    file: Option<PathBuf>,
    /// Training steps
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u64).range(1..))]
    steps: u64,
    #[arg(long, value_enum, default_value_t = Algorithm::Adamw)]
    optimizer: Algorithm,
    /// The dtype of matrix products. Parameters stay f32
    #[arg(long, value_enum, default_value_t = Precision::F32)]
    precision: Precision,
    /// The characters in each sample
    #[arg(long, default_value_t = 160)]
    sample_length: usize,
    /// Seeds the weights, the order of the text and the samples
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Run op by op, without `compile`
    #[arg(long)]
    eager: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Algorithm {
    Adamw,
    Shampoo,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Precision {
    F32,
    Bf16,
    F16,
}

impl Arguments {
    fn run<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.eager { work() } else { compile(work) }
    }

    fn dtype(&self) -> DType {
        match self.precision {
            Precision::F32 => DType::F32,
            Precision::Bf16 => DType::BF16,
            Precision::F16 => DType::F16,
        }
    }
}

/// Every run of `CONTEXT + 1` characters: the inputs, and the same one later as their targets.
struct Windows(Vec<i32>);

impl Dataset for Windows {
    type Item = Vec<i32>;

    fn len(&self) -> usize {
        self.0.len() - CONTEXT
    }

    fn get(&self, index: usize) -> Result<Vec<i32>> {
        Ok(self.0[index..=index + CONTEXT].to_vec())
    }
}

fn main() -> ExitCode {
    match train(&Arguments::parse()) {
        Ok(loss) => {
            println!("final loss {loss:.3}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Returns the mean loss since the last sample but one.
fn train(arguments: &Arguments) -> Result<f32> {
    let corpus = Corpus::load(arguments.file.as_deref(), CONTEXT + 1).map_err(Error::other)?;
    let device = Device::new()?;
    device.manual_seed(arguments.seed);
    let model = Gpt::new(corpus.alphabet.len(), CONTEXT, &device)?;
    println!("adapter: {}", device.info());
    println!(
        "{} characters, {} different; {} parameters",
        corpus.ids.len(),
        corpus.alphabet.len(),
        model.summary().parameters()
    );

    let mut optimizer: Box<dyn Optimizer> = match arguments.optimizer {
        Algorithm::Adamw => Box::new(AdamW::builder().betas(0.9, 0.99).build(model.parameters(), LEARNING_RATE)?),
        Algorithm::Shampoo => Box::new(Shampoo::builder().block_size(32).build(model.parameters(), LEARNING_RATE)?),
    };
    let warmup = arguments.steps / 20;
    let schedule = Schedule::cosine(arguments.steps - warmup, LEARNING_RATE / 10.0).warmup(warmup);
    let mut scheduler = Scheduler::new(schedule, &mut *optimizer)?;
    let mut scaler = (arguments.precision == Precision::F16).then(|| GradScaler::new(&device)).transpose()?;
    let mut loader = DataLoader::new(Windows(corpus.ids.clone()), BATCH, &device)?.shuffle(arguments.seed);

    let (start, mut losses, mut mean) = (Instant::now(), Vec::new(), f32::NAN);
    for (step, batch) in (1..=arguments.steps).zip(std::iter::repeat_with(|| loader.epoch()).flatten()) {
        let batch = batch?;
        let loss = arguments.run(|| {
            let (inputs, targets) = (batch.slice(s![.., ..-1])?, batch.slice(s![.., 1..])?.flatten(0, 1)?);
            let loss = autocast(arguments.dtype(), || model.forward(&inputs)?.flatten(0, 1)?.cross_entropy(&targets))?;
            descend(&model, &loss, &mut *optimizer, scaler.as_mut())?;
            Ok(loss)
        })?;
        scheduler.step(&mut *optimizer);
        losses.push(loss.item::<f32>()?);
        if step % arguments.steps.div_ceil(4) == 0 || step == arguments.steps {
            mean = losses.iter().sum::<f32>() / losses.len() as f32;
            losses.clear();
            println!("\nstep {step}/{}  loss {mean:.3}  {:.0} s", arguments.steps, start.elapsed().as_secs_f64());
            sample(&model, &corpus, &device, arguments)?.lines().for_each(|line| println!("  | {line}"));
        }
    }
    println!();
    Ok(mean)
}

fn descend(model: &Gpt, loss: &Tensor, optimizer: &mut dyn Optimizer, scaler: Option<&mut GradScaler>) -> Result<()> {
    optimizer.zero_grad();
    let Some(scaler) = scaler else {
        loss.backward()?;
        clip_grad_norm(model.parameters(), 1.0)?;
        return optimizer.step();
    };
    scaler.scale(loss)?.backward()?;
    scaler.unscale(optimizer)?;
    clip_grad_norm(model.parameters(), 1.0)?;
    scaler.step(optimizer)?;
    scaler.update()
}

/// What the model writes after the text's first characters.
fn sample(model: &Gpt, corpus: &Corpus, device: &Device, arguments: &Arguments) -> Result<String> {
    let mut ids = corpus.ids[..CONTEXT].to_vec();
    for _ in 0..arguments.sample_length {
        let context = Tensor::new([&ids[ids.len() - CONTEXT..]], device)?;
        let next = || (model.forward(&context)?.slice(s![0, -1])? / TEMPERATURE)?.softmax(0)?.multinomial(1, true);
        ids.push(arguments.run(|| no_grad(next))?.item()?);
    }
    Ok(corpus.spell(&ids[CONTEXT..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn learns_a_repeating_text(optimizer: &str, precision: &str) {
        let path = std::env::temp_dir().join(format!("rushlight-{optimizer}-{}.txt", std::process::id()));
        std::fs::write(&path, "один, два, 三, vier\r\n".repeat(30)).unwrap();
        let flags = ["--steps", "40", "--sample-length", "4", "--optimizer", optimizer, "--precision", precision];
        let outcome = train(&Arguments::parse_from(["tiny_gpt", path.to_str().unwrap()].into_iter().chain(flags)));
        std::fs::remove_file(path).unwrap();
        assert!(outcome.as_ref().is_ok_and(|&loss| loss < 0.5), "{outcome:?}");
    }

    #[test]
    fn adamw_learns_in_f16() {
        learns_a_repeating_text("adamw", "f16");
    }

    #[test]
    fn shampoo_learns_in_bf16() {
        learns_a_repeating_text("shampoo", "bf16");
    }
}
