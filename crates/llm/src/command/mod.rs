//! The command line. It is in the library so that the tests can build it without the hub's client.

mod bench;
mod curve;
mod finetune;
mod talk;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clap::{Args, Parser, Subcommand, ValueEnum};
use indicatif::ProgressBar;
use rushlight::{BlockType, DType, Device, Error, Result};

use crate::{DEFAULT_MODEL, Model};

/// What a shell reports for a program that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// Runs and fine-tunes Llama, Qwen 2 and Qwen 3 models. RUSHLIGHT_DEVICE picks the adapter.
#[derive(Parser)]
#[command(name = "rushlight-llm", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    source: Source,
}

#[derive(Subcommand)]
enum Command {
    /// Answers each line of standard input. Ctrl-C stops a reply, /reset starts anew, and /exit or Ctrl-D ends
    Chat(talk::ChatFlags),
    /// Prints a text and its continuation, with no template. The speeds go to standard error
    Complete(talk::CompleteFlags),
    /// Trains a LoRA adapter on JSON Lines of `messages`, or of `prompt` and `completion`
    Finetune(finetune::FinetuneFlags),
    /// Times a prompt and generation, and counts what a token costs
    Bench(bench::BenchFlags),
    /// Measures how well the model predicts a text file, as llama-perplexity does
    Perplexity {
        file: PathBuf,
        /// The tokens of each window, of which the second half count
        #[arg(long, default_value_t = 512)]
        window: usize,
    },
}

#[derive(Args)]
struct Source {
    /// A GGUF file, a Hugging Face folder, or owner/model or owner/model/file.gguf on Hugging Face
    #[arg(long, global = true, default_value = DEFAULT_MODEL)]
    model: PathBuf,
    /// What plain weights are loaded as. A float is also the precision of attention and its cache [default: the file's]
    #[arg(long, global = true, value_enum, ignore_case = true)]
    dtype: Option<Precision>,
    /// The folder of a LoRA adapter, from finetune or from Python's peft
    #[arg(long, global = true, value_name = "FOLDER")]
    adapter: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Precision {
    F32,
    F16,
    Bf16,
    #[value(name = "q8_0")]
    Q8,
    #[value(name = "q4_0")]
    Q4,
}

impl Source {
    fn load(&self) -> Result<Model> {
        let loader = Model::loader().show_progress(true);
        let loader = match self.dtype {
            None => loader,
            Some(Precision::F32) => loader.dtype(DType::F32),
            Some(Precision::F16) => loader.dtype(DType::F16),
            Some(Precision::Bf16) => loader.dtype(DType::BF16),
            Some(Precision::Q8) => loader.quantize(BlockType::Q8_0),
            Some(Precision::Q4) => loader.quantize(BlockType::Q4_0),
        };
        let device = Device::new()?;
        let mut model = loader.load(&self.model, &device)?;
        if let Some(folder) = &self.adapter {
            model.load_adapter(folder)?;
        }
        device.synchronize()?;
        device.empty_cache();
        eprintln!(
            "{}: {:.0} MB of weights, on {}",
            self.model.display(),
            model.weight_bytes() as f64 / 1e6,
            device.info()
        );
        Ok(model)
    }
}

/// Whether something is under way that Ctrl-C should stop in good order. Otherwise, it ends the program.
static IS_BUSY: AtomicBool = AtomicBool::new(false);

/// While it lasts, the first Ctrl-C only asks for a stop.
struct Busy;

impl Busy {
    fn start() -> Busy {
        IS_BUSY.store(true, Relaxed);
        Busy
    }

    fn is_interrupted(&self) -> bool {
        !IS_BUSY.load(Relaxed)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        IS_BUSY.store(false, Relaxed);
    }
}

fn run(Cli { command, source }: Cli) -> Result<ExitCode> {
    let interrupt = || {
        if !IS_BUSY.swap(false, Relaxed) {
            std::process::exit(INTERRUPTED.into());
        }
    };
    ctrlc::set_handler(interrupt).map_err(Error::other)?;
    match command {
        Command::Chat(flags) => talk::chat(&flags, &source),
        Command::Complete(flags) => talk::complete(&flags, &source),
        Command::Finetune(flags) => finetune::finetune(&flags, &source),
        Command::Bench(flags) => bench::bench(&flags, &source.load()?).map(|()| ExitCode::SUCCESS),
        Command::Perplexity { file, window } => {
            let (text, model, bar) = (crate::files::read_text(&file)?, source.load()?, ProgressBar::no_length());
            let perplexity = model.perplexity(&text, window, |done, count| {
                bar.set_length(count as u64);
                bar.set_position(done as u64);
            })?;
            bar.finish_and_clear();
            say(format_args!("perplexity: {perplexity:.4}\n")).map(|()| ExitCode::SUCCESS)
        }
    }
}

/// Writes to standard output at once.
fn say(text: impl std::fmt::Display) -> Result<()> {
    use std::io::Write;
    let mut out = std::io::stdout();
    Ok(write!(out, "{text}").and_then(|()| out.flush())?)
}

pub fn main() -> ExitCode {
    run(Cli::parse()).unwrap_or_else(|error| {
        // Whoever was reading, such as `head`, has had enough.
        let is_closed = |cause: &std::io::Error| cause.kind() == std::io::ErrorKind::BrokenPipe;
        match &error {
            Error::Other(cause) if cause.downcast_ref().is_some_and(is_closed) => return ExitCode::SUCCESS,
            Error::InvalidArgument { reason, .. } => eprintln!("error: {reason}"),
            _ => eprintln!("error: {error}"),
        }
        ExitCode::FAILURE
    })
}
