//! Times one of the workloads of `benches/peers/README.md`, by its rules, and prints one line of JSON.

mod steps;
mod timing;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum};
use rushlight::prelude::*;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    Eager,
    Compiled,
}

/// Times a workload, and prints one line of JSON.
#[derive(Parser)]
struct Arguments {
    /// Whether each step runs inside `compile`.
    mode: Mode,
    #[arg(value_parser = PossibleValuesParser::new(steps::NAMES))]
    workload: String,
    /// Finishes the autotuner's search after the warm-up, and before the timed steps.
    #[arg(long)]
    tune: bool,
    /// Prints a table of one warm step's kernels to stderr.
    #[arg(long)]
    profile: bool,
    /// Writes one warm step's kernels to FILE, as a Chrome trace.
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Prints one warm step's plans to stderr.
    #[arg(long)]
    plan: bool,
    /// Prints the WGSL of one warm step's kernels to stderr.
    #[arg(long)]
    wgsl: bool,
}

/// Profiles one more step, if any of its reports is asked for.
fn report(arguments: &Arguments, device: &Device, step: &mut steps::Step) -> Result<()> {
    if !(arguments.profile || arguments.plan || arguments.wgsl || arguments.trace.is_some()) {
        return Ok(());
    }
    let ((), profile) = device.profile(step)?;
    if arguments.wgsl {
        for (row, kernel) in profile.kernels().iter().enumerate() {
            eprintln!("// #{row} {} {}\n{}", kernel.name, kernel.shapes, kernel.wgsl().unwrap_or_default());
        }
    }
    if arguments.plan {
        eprintln!("{}", profile.plans().join("\n"));
    }
    if arguments.profile {
        eprintln!("{profile}");
    }
    let Some(path) = &arguments.trace else { return Ok(()) };
    let failed = |error| Error::other(format!("{} can't be written: {error}", path.display()));
    std::fs::write(path, profile.chrome_trace()).map_err(failed)
}

fn run(arguments: Arguments) -> Result<()> {
    let Arguments { mode, workload, .. } = &arguments;
    let device = Device::new()?;
    let mut step = steps::workload(workload, *mode == Mode::Compiled, &device)?;
    println!("{}", timing::measure(workload, &mut step, &device, arguments.tune)?);
    if arguments.tune {
        eprintln!("{:?}", device.tuning_stats());
    }
    report(&arguments, &device, &mut step)
}

fn main() -> ExitCode {
    run(Arguments::parse()).map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
