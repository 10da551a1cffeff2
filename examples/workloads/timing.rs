//! Times a workload by the rules of `benches/peers/README.md`.

use std::time::{Duration, Instant};

use rushlight::prelude::*;

use crate::steps::Step;

/// Returns one line of JSON. With `tune`, the autotuner finishes its search before the timed steps.
pub fn measure(workload: &str, step: &mut Step, device: &Device, tune: bool) -> Result<String> {
    device.synchronize()?;
    let first = milliseconds(step)?;
    (0..3).try_for_each(|_| step())?;
    if tune {
        device.tune()?;
    }

    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 5 || start.elapsed() < Duration::from_secs(2) {
        times.push(milliseconds(step)?);
    }
    times.sort_by(f64::total_cmp);
    let median = times[times.len() / 2];

    device.reset_peak_bytes();
    let before = device.stats();
    step()?;
    let stats = device.stats().since(&before);
    let (dispatches, submits) = (stats.dispatches, stats.submits);
    let (moved, peak) = (stats.bytes_read + stats.bytes_written, stats.peak_bytes);
    Ok(format!(
        "{{\"workload\": \"{workload}\", \"first_ms\": {first:.3}, \"median_ms\": {median:.3}, \
         \"dispatches\": {dispatches}, \"submits\": {submits}, \"bytes_moved\": {moved}, \"peak_bytes\": {peak}}}"
    ))
}

fn milliseconds(step: &mut Step) -> Result<f64> {
    let start = Instant::now();
    step()?;
    Ok(1e3 * start.elapsed().as_secs_f64())
}
