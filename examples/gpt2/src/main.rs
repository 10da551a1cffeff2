//! Continues a text with a pretrained GPT-2: `cargo run --release -p gpt2 -- PROMPT`.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::time::{Instant, SystemTime};

use clap::Parser;
use gpt2::{Config, DEFAULT_MODEL, Gpt2};
use rushlight::prelude::*;
use rushlight_hub::Files;
use tokenizers::Tokenizer;

/// Continues a text with a pretrained GPT-2. The text goes to standard output, and the speed to standard error.
#[derive(Parser)]
struct Arguments {
    /// The start of the text
    prompt: String,
    /// A folder, or a name on Hugging Face
    #[arg(long, default_value = DEFAULT_MODEL)]
    model: String,
    /// The most tokens to add. It stops sooner if the model ends the text
    #[arg(long, default_value_t = 50)]
    tokens: usize,
    /// Always take the likeliest token, and don't sample
    #[arg(long)]
    greedy: bool,
    /// Below 1, sampling favours likely tokens more
    #[arg(long, default_value_t = 0.8, value_parser = positive)]
    temperature: f64,
    /// Sample among this many of the likeliest tokens
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    top_k: u32,
    /// Seeds the sampling [default: from the clock]
    #[arg(long)]
    seed: Option<u64>,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&number| number > 0.0).ok_or("it must be above 0; --greedy takes the likeliest token")
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &Arguments) -> Result<()> {
    let files = Files::find(&arguments.model)?;
    let (config, path) = (Config::read(&files)?, files.file("tokenizer.json")?);
    let tokenizer =
        Tokenizer::from_file(&path).map_err(|error| Error::other(format!("{}: {error}", path.display())))?;
    let mut ids = tokenizer.encode(arguments.prompt.as_str(), false).map_err(Error::other)?.get_ids().to_vec();
    if ids.is_empty() {
        ids.push(config.eos_token_id);
    }
    let capacity = ids.len().saturating_add(arguments.tokens);
    if capacity > config.n_positions {
        let (prompt, more, most) = (ids.len(), arguments.tokens, config.n_positions);
        return Err(Error::other(format!(
            "the prompt has {prompt} tokens and --tokens asks for {more} more, but the model takes {most} in all"
        )));
    }

    let device = Device::new()?;
    eprintln!("adapter: {}", device.info());
    let clock = || SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64);
    device.manual_seed(arguments.seed.unwrap_or_else(clock));
    let model = Gpt2::load(config, &files, &device)?;
    let mut cache = model.cache(capacity)?;

    let (mut written, mut shown, mut times) = (Vec::new(), 0, vec![Instant::now()]);
    let mut is_open = show(&arguments.prompt)?;
    while is_open && written.len() < arguments.tokens {
        let id = compile(|| choose(&model.forward(&ids, &mut cache)?, arguments))?.item::<i32>()? as u32;
        times.push(Instant::now());
        if id == model.config.eos_token_id {
            break;
        }
        ids = vec![id];
        written.push(id);
        // A character may take several tokens, and is shown when it is whole.
        let text = tokenizer.decode(&written, false).map_err(Error::other)?;
        let whole = text.trim_end_matches(char::REPLACEMENT_CHARACTER);
        is_open = show(whole.get(shown..).unwrap_or_default())?;
        shown = whole.len();
    }
    show("\n")?;
    report(&times);
    Ok(())
}

/// The next token.
fn choose(logits: &Tensor, arguments: &Arguments) -> Result<Tensor> {
    if arguments.greedy {
        return logits.argmax(0);
    }
    let (likeliest, ids) = logits.topk(logits.numel().min(arguments.top_k as usize), 0)?;
    ids.gather(0, &(likeliest / arguments.temperature)?.softmax(0)?.multinomial(1)?)
}

/// Prints at once, and tells whether anything still reads the output.
fn show(text: &str) -> Result<bool> {
    let mut out = std::io::stdout();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => Ok(written.map(|()| true)?),
    }
}

/// `times` are the start, and the end of each token. The first two tokens compile the kernels.
fn report(times: &[Instant]) {
    let between = |first: usize| (times[times.len() - 1] - times[first]).as_secs_f64();
    let (tokens, first) = (times.len() - 1, if times.len() > 3 { 2 } else { 0 });
    let rate = (tokens - first) as f64 / between(first).max(f64::MIN_POSITIVE);
    let after = if first == 0 { "" } else { " after the first two" };
    eprintln!("{tokens} tokens in {:.1} s; {rate:.1} tokens/s{after}", between(0));
}
