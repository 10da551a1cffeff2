//! The parts of `scripts/test-shaders`, which gives each the driver or the compiler that it needs.

#[path = "../amd.rs"]
mod amd;
mod compile;
mod driver;
mod tally;
mod validate;
mod values;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use gpu_check::training::{Course, Network};
use rushlight::{DType, Platform, Result};

use self::compile::Compiler;
use self::tally::Tally;

#[derive(Parser)]
struct Arguments {
    /// Takes a sample
    #[arg(long)]
    quick: bool,
    /// Gives the slow compilers every kernel
    #[arg(long)]
    all: bool,
    /// Where each platform's kernels are gathered
    #[arg(long, default_value = "target/shaders")]
    work: PathBuf,
    #[command(subcommand)]
    part: Part,
}

#[derive(clap::Subcommand)]
enum Part {
    /// Runs each platform's work through wgpu's validation, and gathers its kernels
    Validate,
    /// Checks values on a real adapter that poses as each platform
    Values,
    /// Puts the gathered kernels through a compiler, whose COMMAND takes paths and gives verdicts, a line each
    Compile {
        compiler: Compiler,
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Is the COMMAND for AMD's compiler
    Amd,
    /// Checks what AMD's driver reports, and what Rushlight makes of it
    Driver,
}

impl Arguments {
    fn folder(&self, platform: Platform) -> PathBuf {
        self.work.join("kernels").join(platform.to_string())
    }
}

/// Whether the case of that `number` is among one in `every`. Each platform takes others.
fn is_sampled(number: usize, every: usize, platform: Platform) -> bool {
    (number + platform as usize * every / Platform::ALL.len()).is_multiple_of(every)
}

/// Networks of 24 layers, whose optimizers bind more buffers than any platform allows.
fn deep_courses(quick: bool) -> Vec<Course> {
    let mut courses = Vec::new();
    for network in [Network::Mlp, Network::Gpt, Network::ResNet] {
        for (sgd, clips) in [(false, true), (true, false), (false, false), (true, true)] {
            courses.push(Course { network, layers: 24, sgd, clips, precision: DType::F32 });
        }
    }
    courses.push(Course { precision: DType::F16, ..courses[4] });
    courses.truncate(if quick { 2 } else { usize::MAX });
    courses
}

fn run(arguments: &Arguments, tally: &Tally) -> Result<()> {
    match &arguments.part {
        Part::Validate => validate::run(arguments, tally),
        Part::Values => values::run(arguments, tally),
        Part::Compile { compiler, command } => compile::run(*compiler, command, arguments, tally),
        Part::Amd => compile::serve_amd(),
        Part::Driver => driver::run(tally),
    }
}

fn main() -> ExitCode {
    let tally = Tally::default();
    if let Err(error) = run(&Arguments::parse(), &tally) {
        tally.record("the run", Err(error));
    }
    tally.print()
}
