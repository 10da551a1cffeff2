//! Compares kernel variants, and fused with unfused work: `cargo bench --bench kernels`.

mod chart;
mod contests;
mod measure;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use rushlight::AdapterKind;
use rushlight::prelude::*;

use crate::measure::{Amount, Outcome};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Size {
    /// For software adapters and small GPUs
    Small,
    /// Enough to fill a large GPU
    Large,
}

/// Times every variant of each heavy kernel on the device, prints a table and draws a chart.
#[derive(Parser)]
struct Arguments {
    /// Run only the contests whose names contain this
    filter: Option<String>,
    /// The size of the problems [default: large on a discrete GPU, else small]
    #[arg(long, value_enum)]
    size: Option<Size>,
    /// About how long each entry is timed
    #[arg(long, default_value_t = 500)]
    milliseconds: u64,
    /// Where the chart goes [default: out/kernels.png in the repository]
    #[arg(long, value_name = "PNG")]
    chart: Option<PathBuf>,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn run(arguments: Arguments) -> Result<()> {
    let device = Device::new()?;
    let large = arguments.size.map_or(device.info().kind == AdapterKind::Discrete, |size| size == Size::Large);
    let budget = Duration::from_millis(arguments.milliseconds);
    let mut chosen = contests::ALL.to_vec();
    chosen.retain(|(name, _)| arguments.filter.as_ref().is_none_or(|part| name.contains(part)));
    if chosen.is_empty() {
        let names: Vec<_> = contests::ALL.iter().map(|(name, _)| *name).collect();
        return Err(Error::other(format!("no contest has that in its name. They are: {}", names.join(", "))));
    }

    let clock = if device.has_timestamps() { "the device's timestamps" } else { "wall time" };
    println!("adapter: {}\nclock:   {clock}", device.info());
    let peak = |contest: Result<_>| Ok::<_, Error>(measure::run("peak", contest?, &device, budget)?.best_rate());
    let (arithmetic, copy) = (peak(contests::arithmetic(&device, large))?, peak(contests::copy(&device, large))?);
    println!("peaks:   {arithmetic:.1} GFLOP/s in f32 multiply-adds, {copy:.1} GB/s in a copy");
    let peak = |amount| if let Amount::Flops(_) = amount { arithmetic } else { copy };

    let mut outcomes = Vec::new();
    for (name, contest) in chosen {
        let outcome = measure::run(name, contest(&device, large)?, &device, budget)?;
        print_table(&outcome, peak(outcome.amount));
        outcomes.push(outcome);
        device.empty_cache();
    }
    let path =
        arguments.chart.unwrap_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("out/kernels.png"));
    chart::draw(&path, &device.info().to_string(), &outcomes, peak)
        .map_err(|error| Error::other(format!("{} can't be written: {error}", path.display())))?;
    println!("\nchart: {}", path.display());
    Ok(())
}

fn print_table(outcome: &Outcome, peak: f64) {
    println!("\n{}: {}", outcome.name, outcome.shapes);
    let (baseline, slowest) = &outcome.entries[0];
    for (label, seconds) in &outcome.entries {
        let (rate, unit) = (outcome.amount.rate(*seconds), outcome.amount.unit());
        let (time, share, ratio) = (1e3 * seconds, 100.0 * rate / peak, slowest / seconds);
        println!("  {label:<24} {time:>10.3} ms {rate:>9.2} {unit:<7} {share:>4.0}% of peak {ratio:>7.2}x {baseline}");
    }
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
