//! Times runs of a model.

use std::io::Write;
use std::time::Instant;

use clap::Args;
use rushlight::prelude::*;
use rushlight_onnx::Model;

#[derive(Args)]
pub struct Timing {
    /// The runs to time, after those that compile and tune its kernels.
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Also prints the time of each kernel.
    #[arg(long)]
    profile: bool,
}

const WARM_UP_RUNS: usize = 3;

impl Timing {
    pub fn run(&self, model: &Model, inputs: &[(String, Tensor)], out: &mut impl Write) -> Result<()> {
        let device = model.device();
        let run = || model.run(inputs.iter().map(|(name, tensor)| (name, tensor)));
        let milliseconds = || {
            let start = Instant::now();
            let reads: Vec<_> = run()?.iter().map(|(_, tensor)| tensor.read_bytes()).collect();
            reads.into_iter().try_for_each(|read| read.wait().map(drop))?;
            Ok::<_, Error>(start.elapsed().as_secs_f64() * 1e3)
        };
        device.synchronize()?;
        writeln!(out, "adapter: {}\nfirst run: {:.1} ms", device.info().name, milliseconds()?)?;
        (0..WARM_UP_RUNS).try_for_each(|_| milliseconds().map(drop))?;
        device.tune()?;
        let mut times = (0..self.runs).map(|_| milliseconds()).collect::<Result<Vec<_>>>()?;
        times.sort_by(f64::total_cmp);
        let (median, least, most) = (times[times.len() / 2], times[0], times[times.len() - 1]);
        writeln!(out, "median: {median:.2} ms, from {least:.2} to {most:.2} in {} runs", self.runs)?;

        let before = device.stats();
        run()?;
        let cost = device.stats().since(&before);
        writeln!(out, "dispatches: {}\nreadbacks: {}", cost.dispatches, cost.readbacks)?;
        writeln!(out, "peak device memory: {:.1} MB", device.stats().peak_bytes as f64 / 1e6)?;
        if self.profile {
            writeln!(out, "{}", device.profile(run)?.1)?;
        }
        Ok(())
    }
}
