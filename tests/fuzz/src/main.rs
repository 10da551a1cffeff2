//! Runs random programs for a time: `scripts/fuzz SECONDS`.

use std::process::ExitCode;
use std::time::{Instant, SystemTime};

use clap::Parser;
use proptest::test_runner::TestCaseError;
use rushlight_fuzz::{Devices, programs, runner};

/// Runs random programs eager, compiled, unfused and with forced variants, and shrinks those whose runs disagree.
#[derive(Parser)]
struct Arguments {
    /// Start no program after this long
    seconds: u64,
    /// The seed of the first program. Each later one has the next [default: from the clock]
    #[arg(long)]
    seed: Option<u64>,
    /// Stop after this many programs
    #[arg(long, default_value_t = u64::MAX, hide_default_value = true)]
    programs: u64,
    /// Stop after this many failures
    #[arg(long, default_value_t = 20)]
    failures: u64,
    /// The most steps in a program
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u8).range(1..))]
    steps: u8,
}

fn main() -> rushlight::Result<ExitCode> {
    let arguments = Arguments::parse();
    let first = arguments.seed.unwrap_or(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64);
    let (devices, strategy) = (Devices::open()?, programs(arguments.steps.into()));
    println!("adapter: {}\nseeds from {first}", devices.first().info());
    let (start, mut passed, mut failed) = (Instant::now(), 0, 0);
    while start.elapsed().as_secs() < arguments.seconds
        && passed + failed < arguments.programs
        && failed < arguments.failures
    {
        let seed = first.wrapping_add(passed + failed);
        match runner(seed, 1).run(&strategy, |program| program.check(&devices).map_err(TestCaseError::fail)) {
            Ok(()) => passed += 1,
            Err(failure) => {
                println!("FAILED --seed {seed} --steps {} --programs 1\n{failure}", arguments.steps);
                failed += 1;
            }
        }
        if (passed + failed).is_multiple_of(1000) {
            let (seconds, kernels) = (start.elapsed().as_secs(), devices.first().stats().pipelines_compiled);
            eprintln!("{} programs in {seconds} s, {kernels} kernels", passed + failed);
        }
    }
    println!("{passed} passed, {failed} failed");
    Ok(if failed == 0 && passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
