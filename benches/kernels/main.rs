//! Compares kernel variants, and fused with unfused work: `cargo bench --bench kernels`.

mod chart;
mod contests;
mod measure;
mod tables;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use rushlight::AdapterKind;
use rushlight::prelude::*;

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

    let chart =
        arguments.chart.unwrap_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("out/kernels.png"));
    tables::print(&chosen, &device, large, budget, &chart)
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
