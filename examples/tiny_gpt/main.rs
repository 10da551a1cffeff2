//! Trains a character-level transformer on a text, and prints samples as it learns:
//! `cargo run --release --example tiny_gpt -- [FILE]`.

mod model;
#[path = "../common/saves.rs"]
mod saves;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use model::Gpt;
use rushlight::data::Dataset;
use rushlight::prelude::*;
use saves::Saves;
use text::Corpus;

const CONTEXT: usize = 32;
const BATCH: usize = 16;
const LEARNING_RATE: f64 = 4e-3;
const TEMPERATURE: f64 = 0.8;

/// Trains a small character-level transformer, and prints samples as it learns.
#[derive(Parser)]
struct Arguments {
    /// A text in any script: UTF-8, or UTF-16 with a byte-order mark [default: Rushlight's docs]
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
    /// The checkpoint, which each sample and Ctrl-C save
    #[arg(long, value_name = "FILE", default_value = "out/tiny_gpt.safetensors")]
    checkpoint: PathBuf,
    /// Go on from the checkpoint. Give the same text and flags as before
    #[arg(long)]
    resume: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Algorithm {
    Adamw,
    Shampoo,
}

#[derive(Clone, Copy, ValueEnum)]
enum Precision {
    F32,
    /// Whichever of the other two is faster on this device
    Half,
    Bf16,
    F16,
}

impl Arguments {
    fn run<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.eager { work() } else { compile(work) }
    }

    fn saves(&self) -> Saves {
        Saves::new(self.checkpoint.clone(), self.resume)
    }

    fn dtype(&self, device: &Device) -> DType {
        match self.precision {
            Precision::F32 => DType::F32,
            Precision::Half => device.fast_half(),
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

    fn get_item(&self, index: usize) -> Result<Vec<i32>> {
        Ok(self.0[index..=index + CONTEXT].to_vec())
    }
}

/// What a run has to remember besides its model.
struct Training {
    optimizer: Box<dyn Optimizer>,
    scheduler: Scheduler,
    scaler: Option<GradScaler>,
    loader: DataLoader<Windows>,
    /// The sum and the number of the losses since the last sample, and the mean of those before it.
    total: f32,
    count: u32,
    mean: f32,
}

impl Training {
    fn parts<'a>(&'a mut self, model: &'a Gpt, device: &'a Device) -> Checkpoint<'a> {
        Checkpoint::new()
            .model(model)
            .optimizer(&mut *self.optimizer)
            .scheduler(&mut self.scheduler)
            .scaler(self.scaler.as_mut())
            .generator(device.generator())
            .loader(&mut self.loader)
            .value("total", &mut self.total)
            .value("count", &mut self.count)
            .value("mean", &mut self.mean)
    }

    fn descend(&mut self, model: &Gpt, loss: &Tensor) -> Result<()> {
        let optimizer = &mut *self.optimizer;
        optimizer.zero_grad();
        let Some(scaler) = &mut self.scaler else {
            loss.backward()?;
            clip_grad_norm_(model.parameters(), 1.0)?;
            return optimizer.step();
        };
        scaler.scale(loss)?.backward()?;
        scaler.unscale(optimizer)?;
        clip_grad_norm_(model.parameters(), 1.0)?;
        scaler.step(optimizer)?;
        scaler.update()
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    saves::main(|| Ok(train(&arguments, &arguments.saves())?.map(|loss| format!("final loss {loss:.3}"))))
}

/// Returns the mean loss since the last sample but one, unless it was stopped.
fn train(arguments: &Arguments, saves: &Saves) -> Result<Option<f32>> {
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
    let scheduler = Scheduler::new(schedule, &mut *optimizer)?;
    let dtype = arguments.dtype(&device);
    let scaler = (dtype == DType::F16).then(|| GradScaler::new(&device)).transpose()?;
    let loader = DataLoader::new(Windows(corpus.ids.clone()), BATCH, &device)?.shuffle(arguments.seed);
    let mut training = Training { optimizer, scheduler, scaler, loader, total: 0.0, count: 0, mean: f32::NAN };
    if saves.start(training.parts(&model, &device))? {
        println!("resumed after step {} of {}", training.scheduler.steps(), arguments.steps);
    }

    let start = Instant::now();
    while training.scheduler.steps() < arguments.steps {
        for (step, batch) in (training.scheduler.steps() + 1..=arguments.steps).zip(&mut training.loader) {
            let batch = batch?;
            let loss = arguments.run(|| {
                let (inputs, targets) = (batch.slice(s![.., ..-1])?, batch.slice(s![.., 1..])?.flatten(0, 1)?);
                let loss = autocast(dtype, || model.forward(&inputs)?.flatten(0, 1)?.cross_entropy(&targets))?;
                training.descend(&model, &loss)?;
                Ok(loss)
            })?;
            training.scheduler.step(&mut *training.optimizer);
            (training.total, training.count) = (training.total + loss.item::<f32>()?, training.count + 1);
            let is_due = step % arguments.steps.div_ceil(4) == 0 || step == arguments.steps;
            if is_due {
                (training.mean, training.total, training.count) = (training.total / training.count as f32, 0.0, 0);
                println!(
                    "\nstep {step}/{}  loss {:.3}  {:.0} s",
                    arguments.steps,
                    training.mean,
                    start.elapsed().as_secs_f64()
                );
                sample(&model, &corpus, &device, arguments)?.lines().for_each(|line| println!("  | {line}"));
            }
            if !saves.after_step(training.parts(&model, &device), is_due)? {
                return Ok(None);
            }
        }
    }
    println!();
    Ok(Some(training.mean))
}

/// What the model writes after the text's first characters.
fn sample(model: &Gpt, corpus: &Corpus, device: &Device, arguments: &Arguments) -> Result<String> {
    let mut ids = corpus.ids[..CONTEXT].to_vec();
    for _ in 0..arguments.sample_length {
        let context = Tensor::new([&ids[ids.len() - CONTEXT..]], device)?;
        let next = || (model.forward(&context)?.slice(s![0, -1])? / TEMPERATURE)?.softmax(0)?.multinomial(1);
        ids.push(arguments.run(|| no_grad(next))?.item()?);
    }
    Ok(corpus.spell(&ids[CONTEXT..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The run is stopped halfway, and resumed.
    fn learns_a_repeating_text(optimizer: &str, precision: &str) {
        let path = std::env::temp_dir().join(format!("rushlight-{optimizer}-{}.txt", std::process::id()));
        let checkpoint = path.with_extension("safetensors");
        std::fs::write(&path, "один, два, 三, vier\r\n".repeat(30)).unwrap();
        let flags = ["--steps", "40", "--sample-length", "4", "--optimizer", optimizer, "--precision", precision];
        let files = ["tiny_gpt", path.to_str().unwrap(), "--checkpoint", checkpoint.to_str().unwrap()];
        let [stopped, resumed] = [(None, 23), (Some("--resume"), 18)].map(|(resume, stop)| {
            let arguments = Arguments::parse_from(files.into_iter().chain(flags).chain(resume));
            train(&arguments, &arguments.saves().stopping_at(stop))
        });
        [path, checkpoint].iter().try_for_each(std::fs::remove_file).unwrap();
        assert!(matches!((&stopped, &resumed), (Ok(None), Ok(Some(..0.5)))), "{stopped:?} {resumed:?}");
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
