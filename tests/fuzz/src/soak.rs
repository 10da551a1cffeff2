//! Trains for a long time with changing batch sizes, and checks that memory stays level: `scripts/soak`.

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use rushlight::prelude::*;

const LARGEST_BATCH: usize = 48;
const MAX_GROWTH: f64 = 0.05;

/// Trains a small network with a new batch size in each step. After warm-up, the device's bytes must not grow, and the
/// process's resident memory by less than 5%.
#[derive(Parser)]
struct Arguments {
    /// The first tenth are the warm-up, which needs 470 to meet every batch size in every kind of step
    #[arg(default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(10..))]
    steps: u32,
}

fn resident_bytes() -> Result<f64> {
    let output =
        std::process::Command::new("ps").args(["-o", "rss=", "-p", &std::process::id().to_string()]).output()?;
    Ok(1024.0 * String::from_utf8_lossy(&output.stdout).trim().parse::<f64>().map_err(Error::other)?)
}

fn main() -> Result<ExitCode> {
    let steps = Arguments::parse().steps as usize;
    let device = Device::new()?;
    println!("adapter: {}", device.info());
    let model = Sequential::new()
        .push(Embedding::new(16, 8, &device)?)
        .push(Conv1d::new(6, 4, 3, &device)?)
        .push(BatchNorm::new(4, &device)?)
        .push(ReluInPlace)
        .push(Flatten)
        .push(Dropout::new(0.1))
        .push(Linear::new(24, 4, &device)?);
    let mut optimizer = AdamW::new(model.parameters(), 3e-3)?;
    let (start, mut loss, mut levels) = (Instant::now(), 0.0, Vec::new());
    for number in 1..=steps {
        let batch = 2 + number * 31 % (LARGEST_BATCH - 1);
        let ids: Vec<i32> = (0..6 * batch).map(|place| ((number + place * place / 3) % 16) as i32).collect();
        let mut step = || {
            let ids = Tensor::from_slice(&ids, [batch, 6], &device)?;
            let loss = model.forward(&ids)?.cross_entropy(&ids.select(1, 0)?.remainder(4)?)?;
            optimizer.zero_grad();
            loss.backward().and_then(|()| optimizer.step()).map(|()| loss)
        };
        // Some steps are eager, and most are never read.
        let result = if number % 10 == 0 { step() } else { compile(step) }?;
        if number % 5 == 3 {
            loss = result.item::<f32>()?;
        }
        if number % (steps / 10) == 0 {
            device.synchronize()?;
            let (stats, resident) = (device.stats(), resident_bytes()?);
            let (held, seconds) = (stats.live_bytes + stats.cached_bytes, start.elapsed().as_secs());
            println!(
                "step {number}: loss {loss:.4}, device {held} bytes, resident {:.1} MB, {seconds} s",
                1e-6 * resident
            );
            levels.push((held, resident));
        }
    }
    let (held, resident) = levels.iter().fold((0, 0.0), |most, level| (level.0.max(most.0), level.1.max(most.1)));
    let (more_bytes, growth) = (held - levels[0].0, resident / levels[0].1 - 1.0);
    println!("after warm-up, device bytes grew by {more_bytes}, and resident memory by {:.1}%", 100.0 * growth);
    let failed = [more_bytes == 0, growth < MAX_GROWTH, loss < 1.0].iter().filter(|holds| !**holds).count();
    println!("{} passed, {failed} failed", 3 - failed);
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
