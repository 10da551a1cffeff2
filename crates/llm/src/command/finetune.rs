//! `finetune`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use clap::Args;
use clap::builder::RangedU64ValueParser;
use indicatif::{ProgressBar, ProgressStyle};
use rushlight::io::replace_file;
use rushlight::prelude::*;

use super::curve::{self, Losses};
use super::{Busy, INTERRUPTED, Source, say};
use crate::adapter::{CONFIG_FILE, WEIGHTS_FILE};
use crate::files::fault;
use crate::{Example, Message, Model, Record, read_records};

const CHECKPOINT_FILE: &str = "checkpoint.safetensors";
const CURVE_FILE: &str = "loss.png";
/// A batch is computed in parts of about this many tokens, which bounds the memory of its activations.
const PART_TOKENS: usize = 512;
const LEAST_STEPS: usize = 30;
const FEW_RECORDS: usize = 20;
const MOST_HELD_OUT: usize = 100;
const SAVE_EVERY: Duration = Duration::from_secs(300);

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..1 << 31)
}

#[derive(Args)]
pub struct FinetuneFlags {
    /// JSON Lines of {"messages": [{"role": .., "content": ..}, ..]}, or of {"prompt": .., "completion": ..}
    data: PathBuf,
    /// The folder for the adapter, its checkpoint and its loss curve
    #[arg(long, default_value = "adapter")]
    out: PathBuf,
    /// Goes on from the checkpoint in that folder
    #[arg(long)]
    resume: bool,
    /// The optimizer's steps [default: three passes over the data, and at least 30]
    #[arg(long, value_parser = count())]
    steps: Option<usize>,
    /// The records of a step
    #[arg(long, default_value_t = 4, value_parser = count())]
    batch: usize,
    /// The highest learning rate. It rises for a tenth of the steps, and then falls along a cosine
    #[arg(long, default_value_t = 1e-3)]
    lr: f64,
    /// The adapters' rank
    #[arg(long, default_value_t = 8, value_parser = count(), conflicts_with = "adapter")]
    rank: usize,
    /// The adapters' scale is this over their rank
    #[arg(long, default_value_t = 16.0, conflicts_with = "adapter")]
    alpha: f64,
    /// The layers to adapt, such as q_proj,v_proj [default: all seven of each block]
    #[arg(long, value_delimiter = ',', conflicts_with = "adapter")]
    layers: Vec<String>,
    /// The share of the records that is only measured: at most 100, and none of fewer than 5
    #[arg(long, default_value_t = 0.1, value_name = "SHARE")]
    held_out: f64,
    /// Takes each prompt and its completion as a user's message and the reply, as chat would
    #[arg(long)]
    as_chat: bool,
    /// Seeds the adapters and the order of the records
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

/// All that a checkpoint holds beside the adapters.
struct Progress {
    optimizer: AdamW,
    scheduler: Scheduler,
    training: Losses,
    held_out: Losses,
    /// What must be the same for a run to go on.
    settings: String,
}

impl Progress {
    fn checkpoint<'a>(&'a mut self, model: &'a Model) -> Checkpoint<'a> {
        let parts = Checkpoint::new().model(model).optimizer(&mut self.optimizer).scheduler(&mut self.scheduler);
        parts
            .value("training", &mut self.training)
            .value("held_out", &mut self.held_out)
            .value("settings", &mut self.settings)
    }
}

/// A number that depends on every bit of two others. It is SplitMix64's last step.
fn mix(a: u64, b: u64) -> u64 {
    let word = a.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ b;
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

fn shuffled<T>(items: impl IntoIterator<Item = T>, seed: u64) -> Vec<T> {
    let mut keyed: Vec<(u64, T)> = (1..).zip(items).map(|(place, item)| (mix(place, seed), item)).collect();
    keyed.sort_by_key(|(key, _)| *key);
    keyed.into_iter().map(|(_, item)| item).collect()
}

/// Calls `work` with the loss of each part of `batch`, weighted so that they add up to the mean loss, and returns that.
fn by_parts(model: &Model, batch: &[&Example], work: impl Fn(&Tensor) -> Result<()>) -> Result<f32> {
    let learnt = |examples: &[&Example]| examples.iter().map(|example| example.learnt().len()).sum::<usize>() as f64;
    let (mut sorted, mut total) = (batch.to_vec(), Tensor::zeros([], model.device())?);
    sorted.sort_by_key(|example| std::cmp::Reverse(example.tokens().len()));
    let mut rest = &sorted[..];
    while let Some(longest) = rest.first() {
        let part;
        (part, rest) = rest.split_at((PART_TOKENS / longest.tokens().len()).clamp(1, rest.len()));
        total = compile(|| {
            let loss = (model.loss(part)? * (learnt(part) / learnt(batch)))?;
            work(&loss)?;
            &total + loss.detach()
        })?;
    }
    total.item()
}

fn finite(number: f32, step: usize) -> Result<f32> {
    let advice = "so nothing more is saved. Try a lower --lr, or --dtype f32";
    if number.is_finite() {
        Ok(number)
    } else {
        Err(wrong!("at step {step} a loss or a gradient is not finite, {advice}"))
    }
}

impl FinetuneFlags {
    /// The examples to train on, and those that are held out.
    fn examples(&self, records: Vec<(usize, Record)>, model: &Model) -> Result<[Vec<Example>; 2]> {
        let mut examples = Vec::new();
        for (line, mut record) in records {
            if let (true, Record::Completion { prompt, completion }) = (self.as_chat, &record) {
                record = Record::Messages(vec![Message::new("user", prompt), Message::new("assistant", completion)]);
            }
            examples
                .push(model.example(&record).map_err(|error| fault(&self.data, format_args!("line {line}: {error}")))?);
        }
        let wanted = if examples.len() < 5 { 0 } else { (examples.len() as f64 * self.held_out).ceil() as usize };
        let mut training = shuffled(examples, self.seed);
        let held_out = training.split_off(training.len() - wanted.min(MOST_HELD_OUT).min(training.len() - 1));
        Ok([training, held_out])
    }

    /// Forgetting --resume once must not cost an earlier run.
    fn set_earlier_run_aside(&self) -> Result<()> {
        let files = [WEIGHTS_FILE, CONFIG_FILE, CHECKPOINT_FILE, CURVE_FILE];
        if self.resume || !files.iter().any(|file| self.out.join(file).exists()) {
            return Ok(());
        }
        let mut places = (1..).map(|number| self.out.join(format!("previous-{number}")));
        let place = places.find(|place| !place.exists()).unwrap_or_default();
        std::fs::create_dir(&place)?;
        for file in files.iter().filter(|file| self.out.join(file).exists()) {
            std::fs::rename(self.out.join(file), place.join(file))?;
        }
        eprintln!("the run that was in {} is now in {}", self.out.display(), place.display());
        Ok(())
    }

    /// Adapters that the last step has spoilt, as `probe` shows, never replace what was saved before.
    fn save(&self, model: &Model, progress: &mut Progress, steps: usize, probe: &Example) -> Result<()> {
        finite(no_grad(|| by_parts(model, &[probe], |_| Ok(())))?, progress.training.0.len())?;
        progress.checkpoint(model).save(self.out.join(CHECKPOINT_FILE))?;
        model.save_adapter(&self.out)?;
        let picture = curve::draw(&progress.training, &progress.held_out, steps)
            .map_err(|error| wrong!("the loss curve can't be drawn: {error}"))?;
        replace_file(self.out.join(CURVE_FILE), |file| Ok(file.write_all(&picture)?))
    }

    fn start(&self, model: &Model, steps: usize, settings: String) -> Result<Progress> {
        let mut optimizer = AdamW::builder().weight_decay(0.0).build(model.parameters(), self.lr)?;
        let warm_up = (steps / 10).min(100) as u64;
        let scheduler = Scheduler::new(Schedule::cosine(steps as u64 - warm_up, 0.0).warmup(warm_up), &mut optimizer)?;
        let mut progress = Progress {
            optimizer,
            scheduler,
            training: Losses::default(),
            held_out: Losses::default(),
            settings: settings.clone(),
        };
        if self.resume {
            let path = self.out.join(CHECKPOINT_FILE);
            let dict = StateDict::open(&path)?;
            if let Some(theirs) = dict.metadata().get("user.settings").filter(|theirs| **theirs != settings) {
                return Err(fault(
                    &path,
                    format_args!(
                        "it is of another run, so it can't be resumed\n  it has:   {theirs}\n  this has: {settings}\n\
                         To train its adapter further in a new run, give its folder as --adapter"
                    ),
                ));
            }
            progress.checkpoint(model).load_state_dict(&dict)?;
        }
        Ok(progress)
    }
}

pub fn finetune(flags: &FinetuneFlags, source: &Source) -> Result<ExitCode> {
    if !(0.0..1.0).contains(&flags.held_out) {
        return Err(wrong!("the share that is held out must be from 0 to below 1, not {}", flags.held_out));
    }
    let (records, mut model) = (read_records(&flags.data)?, source.load()?);
    let [training, held_out] = flags.examples(records, &model)?;
    if source.adapter.is_none() {
        let options = LoraOptions::new(flags.rank).alpha(flags.alpha);
        model.device().manual_seed(flags.seed);
        model.add_adapters(&if flags.layers.is_empty() { options } else { options.layers(&flags.layers) })?;
    }
    let steps_in_pass = training.len().div_ceil(flags.batch);
    let steps = flags.steps.unwrap_or((3 * steps_in_pass).max(LEAST_STEPS));
    let digest =
        training.iter().chain(&held_out).flat_map(Example::tokens).fold(0, |digest, &id| mix(digest, id.into()));
    let base = model.network.sample()?.iter().fold(0, |digest, weight| mix(digest, weight.to_bits().into()));
    let FinetuneFlags { batch, lr, rank, alpha, seed, layers, .. } = flags;
    let settings = format!(
        "{steps} steps, batch {batch}, lr {lr}, rank {rank}, alpha {alpha}, layers {layers:?}, seed {seed}, \
         {} bytes of weights with digest {base:016x}, and {} + {} records with digest {digest:016x}",
        model.weight_bytes(),
        training.len(),
        held_out.len()
    );
    let mut progress = flags.start(&model, steps, settings)?;
    std::fs::create_dir_all(&flags.out)
        .map_err(|error| Error::file(Some(&flags.out), error.kind(), format!("the folder can't be made: {error}")))?;
    flags.set_earlier_run_aside()?;
    let weights: usize = model.parameters().iter().map(Tensor::numel).sum();
    eprintln!(
        "{} records to train on and {} held out; {weights} weights to learn in {steps} steps",
        training.len(),
        held_out.len()
    );

    if training.len() < FEW_RECORDS {
        eprintln!(
            "with so few records, it may learn to give their replies to any question: mix in others for it to keep"
        );
    }

    let style = ProgressStyle::with_template("{bar:30} {pos}/{len}  {msg}  {eta} left").map_err(Error::other)?;
    let (done, held_out) = (progress.training.0.len(), Vec::from_iter(&held_out));
    let bar = ProgressBar::new(steps as u64).with_style(style).with_position(done as u64);
    let report = |step: usize, progress: &mut Progress| {
        let mut line = format!("step {step}");
        if let Some((_, loss)) = progress.training.0.last() {
            line += &format!("  loss {loss:.4}");
        }
        if !held_out.is_empty() {
            let loss = finite(no_grad(|| by_parts(&model, &held_out, |_| Ok(())))?, step)?;
            progress.held_out.0.push((step, loss));
            line += &format!("  held-out loss {loss:.4}");
        }
        bar.suspend(|| say(line + "\n"))
    };
    let (busy, mut saved, mut order) = (Busy::start(), Instant::now(), Vec::new());
    // Job schedulers and containers ask for a stop in this way.
    let is_terminated = Arc::default();
    signal_hook::flag::register(signal_hook::consts::SIGTERM, Arc::clone(&is_terminated))?;
    if !flags.resume && !held_out.is_empty() {
        report(0, &mut progress)?;
    }
    for step in done + 1..=steps {
        let (pass, place) = ((step - 1) / steps_in_pass, (step - 1) % steps_in_pass);
        if place == 0 || order.is_empty() {
            order = shuffled(&training, mix(flags.seed, 1 + pass as u64));
        }
        progress.optimizer.zero_grad();
        let loss = by_parts(
            &model,
            &order[place * flags.batch..training.len().min((place + 1) * flags.batch)],
            Tensor::backward,
        )?;
        finite(loss + clip_grad_norm_(model.parameters(), 1.0)?.item::<f32>()?, step)?;
        progress.optimizer.step()?;
        progress.scheduler.step(&mut progress.optimizer);
        progress.training.0.push((step, loss));
        bar.set_message(format!("loss {loss:.4}"));
        bar.inc(1);
        if step == steps || step.is_multiple_of(steps.div_ceil(10)) {
            report(step, &mut progress)?;
        }
        if busy.is_interrupted() || is_terminated.load(Relaxed) {
            break;
        }
        if saved.elapsed() > SAVE_EVERY {
            flags.save(&model, &mut progress, steps, &training[0])?;
            saved = Instant::now();
        }
    }
    bar.finish_and_clear();
    flags.save(&model, &mut progress, steps, &training[0])?;
    let (done, out) = (progress.training.0.len(), flags.out.display());
    if done < steps {
        say(format_args!("stopped after step {done}, and saved in {out}: add --resume to go on\n"))?;
        return Ok(INTERRUPTED.into());
    }
    say(format_args!("saved the adapter and {CURVE_FILE} in {out}: use it with --adapter {out}\n"))
        .map(|()| ExitCode::SUCCESS)
}
