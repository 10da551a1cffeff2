//! Checks and times Rushlight on this machine's GPU, the most telling things first, and writes a report as it goes.

#[path = "../../../benches/kernels/chart.rs"]
mod chart;
mod check;
mod child;
#[path = "../../../benches/kernels/contests.rs"]
mod contests;
#[path = "../../../benches/kernels/measure.rs"]
mod measure;
mod report;
mod speed;
mod stage;
#[path = "../../../benches/kernels/tables.rs"]
mod tables;
#[path = "../../../examples/workloads/timing.rs"]
mod timing;

use std::env::consts::{ARCH, OS};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use gpu_check::steps;
use rushlight::{Error, Result};

use self::check::Check;
use self::report::Report;
use self::stage::Stage;

/// Checks and times Rushlight on this machine's GPU, through wgpu and through CUDA, and writes report.md as it goes.
///
/// RUSHLIGHT_DEVICE (such as wgpu:1 or cuda:0) picks one device, and WGPU_BACKEND (such as dx12) one graphics API.
#[derive(Parser)]
#[command(disable_help_subcommand = true, override_usage = "gpu-check [OPTIONS]")]
struct Arguments {
    /// The time limit. The report says what it left undone
    #[arg(long, default_value_t = 470, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Time small problems, even on a discrete GPU
    #[arg(long, conflicts_with = "large")]
    small: bool,
    /// Time large problems, even on an integrated GPU. The largest needs 16 GB
    #[arg(long)]
    large: bool,
    /// A Python whose PyTorch is timed too
    #[arg(long, value_name = "PROGRAM", default_value = if cfg!(windows) { "python" } else { "python3" })]
    python: String,
    /// Where report.md and the charts go
    #[arg(long, value_name = "FOLDER", default_value = "out/gpu-report")]
    out: PathBuf,
    #[command(subcommand)]
    stage: Option<Stage>,
}

/// Returns whether nothing failed.
fn run(arguments: Arguments) -> Result<bool> {
    let path = arguments.out.join("report.md");
    let report = std::fs::create_dir_all(&arguments.out).and_then(|()| Report::create(&path));
    let check = Check {
        report: report.map_err(|error| Error::other(format!("{} can't be written: {error}", path.display())))?,
        program: std::env::current_exe().map_err(Error::other)?,
        out: arguments.out,
        start: Instant::now(),
        limit: Duration::from_secs(arguments.seconds.into()),
    };
    let commit = option_env!("RUSHLIGHT_COMMIT").map(|commit| format!(" {commit}")).unwrap_or_default();
    check.report.say(format!("# Rushlight{commit} on {OS}, {ARCH}\n"));

    let targets = match std::env::var("RUSHLIGHT_DEVICE").ok().filter(|name| !name.is_empty()) {
        Some(name) => check.open(&[&name]),
        None if cfg!(target_vendor = "apple") => check.open(&["wgpu"]),
        None => check.open(&["wgpu", "cuda:0"]),
    };
    if targets.is_empty() {
        return Err(Error::other("no device could be opened"));
    }
    for (title, stage) in [("Each family of kernels against the plain one", "families"), ("Training", "training")] {
        for target in &targets {
            check.section(title, target, &[stage], check.left(100) / 2);
        }
    }

    // Where wgpu has only a software adapter and CUDA has a card, the card is what people want timed.
    let large = arguments.large || (!arguments.small && targets.iter().any(|target| target.is_discrete));
    let timed: Vec<_> = targets.iter().filter(|target| !large || arguments.large || target.is_discrete).collect();
    check.workloads(&timed, large, &arguments.python, 60);
    for (done, target) in timed.iter().enumerate() {
        let chart = check.out.join(format!("kernels-{}.png", target.name.replace(':', "")));
        let words = ["contests", if large { "large" } else { "small" }, &chart.to_string_lossy()];
        check.section("The speed of each kernel", target, &words, check.left(80) / (timed.len() - done) as u32);
    }
    check.conformance(&targets);

    let passed = check.report.close(check.start.elapsed().as_secs());
    println!("The report is {}.", path.display());
    Ok(passed)
}

fn main() -> ExitCode {
    let mut arguments = Arguments::parse();
    let outcome = match arguments.stage.take() {
        Some(stage) => stage.run().map(|()| true),
        None => run(arguments),
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}
