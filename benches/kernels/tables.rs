//! Holds contests one after another, with a table for each and a chart of them all.

use std::path::Path;
use std::time::Duration;

use rushlight::prelude::*;

use crate::contests::{self, Maker};
use crate::measure::{self, Amount, Outcome};

/// Each entry is timed for about `budget`. The chart is drawn after each contest, so a run that is stopped leaves one.
pub fn print(
    chosen: &[(&'static str, Maker)],
    device: &Device,
    large: bool,
    budget: Duration,
    chart: &Path,
) -> Result<()> {
    let clock = if device.has_timestamps() { "the device's timestamps" } else { "wall time" };
    println!("adapter: {}\nclock:   {clock}", device.info());
    let peak = |contest: Result<_>| Ok::<_, Error>(measure::run("peak", contest?, device, budget)?.best_rate());
    let (arithmetic, copy) = (peak(contests::arithmetic(device, large))?, peak(contests::copy(device, large))?);
    println!("peaks:   {arithmetic:.1} GFLOP/s in f32 multiply-adds, {copy:.1} GB/s in a copy");
    let peak = |amount| if let Amount::Flops(_) = amount { arithmetic } else { copy };

    let mut outcomes = Vec::new();
    for &(name, contest) in chosen {
        let outcome = measure::run(name, contest(device, large)?, device, budget)?;
        print_table(&outcome, peak(outcome.amount));
        outcomes.push(outcome);
        device.empty_cache();
        crate::chart::draw(chart, &device.info().to_string(), &outcomes, peak)
            .map_err(|error| Error::other(format!("{} can't be written: {error}", chart.display())))?;
    }
    println!("\nchart: {}", chart.display());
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
