//! `chat` and `complete`.

use std::io::{BufRead, IsTerminal, stdin, stdout};
use std::process::ExitCode;
use std::time::{Instant, SystemTime};

use clap::Args;
use rushlight::Result;

use super::{Busy, INTERRUPTED, Source, say};
use crate::{Chat, Generation, Message, Model, Options, Session, Stop};

const HELP: &str = "Ctrl-C stops a reply, /reset starts anew, and /exit or Ctrl-D ends.";

#[derive(Args)]
pub struct ChatFlags {
    /// A system message to start with
    #[arg(long)]
    system: Option<String>,
    /// The most tokens of a reply
    #[arg(long, default_value_t = 1024)]
    tokens: usize,
    #[command(flatten)]
    sampling: Sampling,
}

#[derive(Args)]
pub struct CompleteFlags {
    /// The start of the text. Put -- before one that starts with a dash
    prompt: String,
    /// The most tokens to add. It stops sooner if the model ends the text
    #[arg(long, default_value_t = 128)]
    tokens: usize,
    #[command(flatten)]
    sampling: Sampling,
}

#[derive(Args)]
struct Sampling {
    /// Always take the likeliest token
    #[arg(long, conflicts_with = "temperature")]
    greedy: bool,
    /// Below 1, likely tokens are favoured more
    #[arg(long, default_value_t = 0.7, allow_negative_numbers = true)]
    temperature: f64,
    /// Sample among this many of the likeliest tokens, or with 0 among all
    #[arg(long, default_value_t = 40)]
    top_k: usize,
    /// Sample among the likeliest tokens that together have this probability
    #[arg(long, default_value_t = 0.95)]
    top_p: f64,
    /// Sample among the tokens that have this share of the likeliest one's probability
    #[arg(long, default_value_t = 0.0)]
    min_p: f64,
    /// Above 1, a token that is in the text already becomes less likely
    #[arg(long, default_value_t = 1.0)]
    repetition_penalty: f64,
    /// Seeds the sampling [default: from the clock]
    #[arg(long)]
    seed: Option<u64>,
    /// Stop before this text. It may be given several times
    #[arg(long, value_name = "TEXT")]
    stop: Vec<String>,
}

impl Sampling {
    /// Checks the options, and then loads and seeds the model.
    fn start(&self, tokens: usize, source: &Source) -> Result<(Options, Model)> {
        let options = Options::new()
            .temperature(if self.greedy { 0.0 } else { self.temperature })
            .top_k(self.top_k)
            .top_p(self.top_p);
        let options = options.min_p(self.min_p).repetition_penalty(self.repetition_penalty).max_tokens(tokens);
        options.check()?;
        let model = source.load()?;
        let clock = || SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64);
        model.device().manual_seed(self.seed.unwrap_or_else(clock));
        Ok((self.stop.iter().fold(options, Options::stop_at), model))
    }
}

/// Prints a model's text. On a terminal, a control character in it could be a command.
fn show(piece: Result<String>) -> Result<()> {
    // An error gets a line of its own.
    let text = piece.inspect_err(|_| eprintln!())?;
    let is_unsafe = |c: char| c.is_control() && !matches!(c, '\n' | '\t') && stdout().is_terminal();
    say(text.replace(is_unsafe, "\u{fffd}"))
}

fn note_limit(generation: &Generation<'_, '_>, model: &Model) {
    if generation.stop() == Some(Stop::Context) {
        eprintln!("it stopped because the model's context of {} tokens is full", model.context());
    }
}

pub fn complete(flags: &CompleteFlags, source: &Source) -> Result<ExitCode> {
    let (options, model) = flags.sampling.start(flags.tokens, source)?;
    let mut session = Session::new(&model);
    let (mut generation, busy) = (session.complete(&flags.prompt, &options)?, Busy::start());
    say(&flags.prompt)?;
    let (start, mut first) = (Instant::now(), None);
    while !busy.is_interrupted()
        && let Some(text) = generation.next_token()
    {
        first.get_or_insert_with(Instant::now);
        show(text)?;
    }
    say("\n")?;
    note_limit(&generation, &model);
    if let (Some(first), prompt, made @ 1..) = (first, generation.prompt_tokens(), generation.tokens().len()) {
        let (reading, writing) = ((first - start).as_secs_f64(), first.elapsed().as_secs_f64());
        eprintln!(
            "prompt: {prompt} tokens, {:.1} a second, with the time to compile its kernels",
            prompt as f64 / reading
        );
        eprintln!("generated: {made} tokens, {:.1} a second after the first", (made - 1) as f64 / writing);
    }
    Ok(if busy.is_interrupted() { INTERRUPTED.into() } else { ExitCode::SUCCESS })
}

pub fn chat(flags: &ChatFlags, source: &Source) -> Result<ExitCode> {
    let (options, model) = flags.sampling.start(flags.tokens, source)?;
    model.encode_chat(&[Message::new("user", "")])?;
    let (mut chat, is_interactive) = (Chat::new(&model), stdin().is_terminal());
    let opening = Vec::from_iter(flags.system.iter().map(|text| Message::new("system", text)));
    chat.messages.clone_from(&opening);
    if is_interactive {
        eprintln!("{HELP}");
    }
    loop {
        if is_interactive {
            eprint!("\n> ");
        }
        let mut line = Vec::new();
        if stdin().lock().read_until(b'\n', &mut line)? == 0 {
            return Ok(ExitCode::SUCCESS);
        }
        match encoding_rs::UTF_8.decode_with_bom_removal(&line).0.trim() {
            "" => {}
            "/exit" | "/quit" => return Ok(ExitCode::SUCCESS),
            "/help" => eprintln!("{HELP}"),
            "/reset" => chat.messages.clone_from(&opening),
            text => match answer(&mut chat, text, &options, &model) {
                Err(error) if is_interactive => eprintln!("error: {error}. /reset starts anew"),
                outcome => outcome?,
            },
        }
    }
}

fn answer(chat: &mut Chat<'_>, text: &str, options: &Options, model: &Model) -> Result<()> {
    let (mut reply, busy) = (chat.say(text, options)?, Busy::start());
    while !busy.is_interrupted()
        && let Some(piece) = reply.next()
    {
        show(piece)?;
    }
    say("\n")?;
    note_limit(reply.generation(), model);
    Ok(())
}
