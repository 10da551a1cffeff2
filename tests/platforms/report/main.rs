//! The parts of `scripts/kernel-report`: one records a workload's kernels, and the others compile and tabulate them.

#[path = "../amd.rs"]
mod amd;
mod assembly;
mod budgets;
mod compilers;
#[path = "../../../src/backend/cuda/libraries.rs"]
mod libraries;
#[path = "../../../src/backend/cuda/nvrtc.rs"]
#[allow(dead_code)]
mod nvrtc;
#[path = "../check/tally.rs"]
#[allow(dead_code)]
mod tally;
#[path = "../../../src/backend/cuda/translate/mod.rs"]
#[allow(dead_code)]
mod translate;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use gpu_check::steps;
use rushlight::prelude::*;
use serde_json::{Value, json};

use self::compilers::Made;

#[derive(Parser)]
enum Part {
    /// Prints a warm step's counters, and leaves its kernels in FOLDER
    Record {
        folder: PathBuf,
        #[arg(value_parser = PossibleValuesParser::new(steps::NAMES))]
        workload: String,
        #[arg(long)]
        eager: bool,
    },
    /// Prints a table of what AMD's compiler makes of them
    Amd { folder: PathBuf },
    /// Prints a table of what NVIDIA's compiler makes of them, for an ARCHITECTURE such as 89
    Nvidia { folder: PathBuf, architecture: i32 },
    /// Holds what AMD's compiler makes of GPT-2, ResNet-50, odd sizes and quantized products to their budgets
    Budgets { folder: PathBuf },
}

/// Writes each source to `N.wgsl`, and a row for each source and its shapes to `rows.json`, those that move most first.
fn record(folder: &Path, workload: &str, compiled: bool) -> Result<()> {
    let device = Device::new()?;
    let mut step = steps::workload(workload, compiled, &device)?;
    (0..3).try_for_each(|_| step())?;
    device.reset_peak_bytes();
    let before = device.stats();
    step()?;
    let stats = device.stats().since(&before);
    let (moved, peak) = ((stats.bytes_read + stats.bytes_written) as f64 / 1e9, stats.peak_bytes as f64 / 1e9);
    println!("A step has {} dispatches, moves {moved:.2} GB and holds {peak:.2} GB at its peak.\n", stats.dispatches);

    let ((), profile) = device.profile(step)?;
    let mut rows: Vec<rushlight::KernelProfile> = Vec::new();
    for kernel in profile.kernels().iter().filter(|kernel| kernel.wgsl().is_some()) {
        match rows.iter_mut().find(|row| row.shapes == kernel.shapes && row.wgsl() == kernel.wgsl()) {
            Some(row) => {
                row.calls += kernel.calls;
                row.bytes_read += kernel.bytes_read;
                row.bytes_written += kernel.bytes_written;
            }
            None => rows.push(kernel.clone()),
        }
    }
    rows.sort_by_key(|row| std::cmp::Reverse(row.bytes_read + row.bytes_written));

    let (mut numbers, mut listed) = (HashMap::new(), Vec::new());
    for row in &rows {
        let (source, next) = (row.wgsl().unwrap_or_default(), numbers.len());
        let number = *numbers.entry(source).or_insert(next);
        fs::write(folder.join(format!("{number}.wgsl")), source).map_err(Error::other)?;
        let mut ops = Vec::from_iter(row.origins.iter().map(describe));
        ops.dedup();
        listed.push(json!({
            "ops": ops.join(", "),
            "source": number, "name": row.name, "shapes": row.shapes, "calls": row.calls,
            "bytes": row.bytes_read + row.bytes_written, "workgroups": row.workgroups,
        }));
    }
    fs::write(folder.join("rows.json"), Value::Array(listed).to_string()).map_err(Error::other)
}

fn describe(origin: &rushlight::Origin) -> String {
    let op = origin.site.op();
    if origin.backward { format!("gradient of {op}") } else { op.into() }
}

/// `compile` is given a kernel's name and the path of its source.
fn tabulate(folder: &Path, compile: impl Fn(&str, &Path) -> Result<Made>) -> Result<()> {
    let text = fs::read_to_string(folder.join("rows.json")).map_err(Error::other)?;
    let (rows, mut compiled): (Vec<Value>, _) = (serde_json::from_str(&text).map_err(Error::other)?, HashMap::new());
    println!(
        "Rows that move the most come first. Source N is the file N.wgsl, and docs/profiling.md explains the columns.\n\n\
         | source | kernel | ops | shapes | calls | MB | workgroups | registers | spilled bytes | matrix units \
         | loop: instructions | matrix products | multiply-adds | loads | memory waits |\n|{}",
        " --- |".repeat(15)
    );
    for row in &rows {
        let [name, ops, shapes] = ["name", "ops", "shapes"].map(|key| row[key].as_str().unwrap_or_default());
        let number = &row["source"];
        if !compiled.contains_key(number) {
            compiled.insert(number, compile(name, &folder.join(format!("{number}.wgsl")))?);
        }
        let Made { registers, spilled_bytes, assembly } = &compiled[number];
        let main_loop = assembly.main_loop().map_or("none | | | |".into(), |it| {
            format!("{} | {} | {} | {} | {}", it.instructions, it.matrix_products, it.multiply_adds, it.loads, it.waits)
        });
        println!(
            "| {number} | `{name}` | {ops} | {shapes} | {} | {:.1} | {} | {registers} | {spilled_bytes} | {} | {main_loop} |",
            row["calls"],
            row["bytes"].as_f64().unwrap_or_default() / 1e6,
            row["workgroups"],
            if assembly.uses_matrix_units() { "yes" } else { "no" },
        );
    }
    Ok(())
}

fn main() -> ExitCode {
    let outcome = match Part::parse() {
        Part::Record { folder, workload, eager } => record(&folder, &workload, !eager),
        Part::Amd { folder } => {
            amd::Amd::open().and_then(|amd| tabulate(&folder, |_, path| compilers::amd(&amd, path)))
        }
        Part::Budgets { folder } => {
            let tally = tally::Tally::default();
            tally.record("the run", budgets::run(&folder, &tally));
            return tally.print();
        }
        Part::Nvidia { folder, architecture } => {
            tabulate(&folder, |name, path| compilers::nvidia(architecture, name, path))
        }
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
