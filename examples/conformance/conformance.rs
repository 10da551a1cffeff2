//! Runs files of conformance cases: `cargo run --release --example conformance -- FILE...`.
//!
//! `tests/conformance/README.md` describes the cases.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

use rushlight::{Device, Result};
use rushlight_conformance::{self as runner, Kernels};

/// Runs each case eager, compiled, and compiled again, and compares the results with PyTorch's.
#[derive(Parser)]
struct Arguments {
    /// Files with one case a line
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Run only the cases whose names contain this
    #[arg(long)]
    only: Option<String>,
    /// Force a family of kernel variants
    #[arg(long, value_enum, default_value_t = Kernels::Chosen)]
    kernels: Kernels,
    /// Use wgpu's default limits, not the adapter's own
    #[arg(long)]
    default_limits: bool,
    /// Start no case after this many seconds, and take the cases from all over the files
    #[arg(long)]
    seconds: Option<u64>,
    /// Check no values. This gathers the kernels from a device that compiles them and runs none
    #[arg(long)]
    ignore_values: bool,
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

fn run(arguments: &Arguments) -> Result<bool> {
    let mut cases = Vec::new();
    for file in &arguments.files {
        cases.extend(runner::load(file)?);
    }
    cases.retain(|case| arguments.only.as_ref().is_none_or(|part| case.name.contains(part)));
    if cases.is_empty() {
        return Err(rushlight::Error::other("there are no cases to run"));
    }
    if arguments.ignore_values {
        cases.iter_mut().for_each(runner::Case::ignore_values);
    }
    let device = Device::builder().default_limits(arguments.default_limits).build()?;
    eprintln!("adapter: {}", device.info());
    Ok(runner::print_results(&cases, &device, arguments.kernels, arguments.seconds.map(Duration::from_secs)))
}
