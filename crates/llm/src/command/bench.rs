//! `bench`.

use std::time::Instant;

use clap::Args;
use clap::builder::RangedU64ValueParser;
use rushlight::{Result, Stats};

use super::say;
use crate::{Model, Options, Session};

#[derive(Args)]
pub struct BenchFlags {
    /// The tokens of the prompt
    #[arg(long, default_value_t = 32, value_parser = RangedU64ValueParser::<usize>::new().range(1..1 << 24))]
    prompt: usize,
    /// The tokens to generate after it
    #[arg(long, default_value_t = 32, value_parser = RangedU64ValueParser::<usize>::new().range(1..1 << 24))]
    tokens: usize,
    /// The runs to take the median of, after one that compiles the kernels
    #[arg(long, default_value_t = 3, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    runs: usize,
    /// Also prints the time of each kernel, for the prompt and for a token
    #[arg(long)]
    profile: bool,
}

struct Run {
    /// Tokens a second, of the prompt and then of generation.
    speeds: [f64; 2],
    /// Of the whole run.
    cost: Stats,
    cache_bytes: usize,
}

fn run(model: &Model, prompt: &[u32], tokens: usize) -> Result<Run> {
    let (mut session, before) = (Session::new(model), model.device().stats());
    let mut generation = session.generate(prompt, &Options::greedy().ignore_end(true).max_tokens(tokens + 1))?;
    let mut seconds = |count: usize| {
        let start = Instant::now();
        std::iter::from_fn(|| generation.next_token()).take(count).try_for_each(|text| text.map(drop))?;
        Ok::<_, rushlight::Error>(start.elapsed().as_secs_f64())
    };
    let speeds = [prompt.len() as f64 / seconds(1)?, tokens as f64 / seconds(tokens)?];
    Ok(Run { speeds, cost: model.device().stats().since(&before), cache_bytes: session.cache_bytes() })
}

pub fn bench(flags: &BenchFlags, model: &Model) -> Result<()> {
    let (device, tokens) = (model.device(), flags.tokens);
    if flags.prompt + tokens >= model.context() {
        return Err(wrong!(
            "{} and {tokens} tokens don't fit the model's context of {}",
            flags.prompt,
            model.context()
        ));
    }
    let prompt: Vec<u32> = (0..flags.prompt).map(|place| ((place * 7919 + 100) % model.vocabulary()) as u32).collect();
    device.reset_peak_bytes();
    run(model, &prompt, tokens)?;
    device.tune()?;
    let runs = (0..flags.runs).map(|_| run(model, &prompt, tokens)).collect::<Result<Vec<_>>>()?;
    say(format_args!("adapter: {}\n", device.info().name))?;
    for (index, name) in [format!("prompt of {}", prompt.len()), format!("generating {tokens}")].iter().enumerate() {
        let mut speeds: Vec<f64> = runs.iter().map(|run| run.speeds[index]).collect();
        speeds.sort_by(f64::total_cmp);
        let (median, least, most) = (speeds[speeds.len() / 2], speeds[0], speeds[speeds.len() - 1]);
        say(format_args!("{name}: {median:.1} tokens a second, from {least:.1} to {most:.1}\n"))?;
    }

    let (all, first) = (&runs[0].cost, run(model, &prompt, 0)?.cost);
    let each = |all: u64, first: u64| all.saturating_sub(first) as f64 / tokens as f64;
    let (dispatches, read) = (each(all.dispatches, first.dispatches), each(all.bytes_read, first.bytes_read) / 1e6);
    say(format_args!(
        "a token: {dispatches:.0} dispatches, {:.2} a layer, and {read:.1} MB read\n",
        dispatches / model.layers() as f64
    ))?;
    let [peak, weights, cache] =
        [device.stats().peak_bytes as usize, model.weight_bytes(), runs[0].cache_bytes].map(|bytes| bytes as f64 / 1e6);
    say(format_args!(
        "device memory: {peak:.1} MB at its peak, with {weights:.1} of weights and {cache:.1} of cache\n"
    ))?;
    if flags.profile {
        // The second call finds all but the last token in the cache.
        let (mut session, options) = (Session::new(model), Options::greedy().max_tokens(1));
        for _ in 0..2 {
            let (_, profile) = device.profile(|| session.generate(&prompt, &options)?.collect::<Result<String>>())?;
            say(format_args!("{profile}\n"))?;
        }
    }
    Ok(())
}
