//! The stages of the check. Each runs in a process of its own, so that a driver's crash or hang ends only that stage.
//!
//! A stage prints its part of the report, in which a fault is a line that starts with `FAILED`.

use std::path::PathBuf;
use std::time::Duration;

use gpu_check::training::{Course, Network};
use gpu_check::{cases, families, steps};
use rushlight::prelude::*;
use rushlight_conformance::{Kernels, print_results};

use crate::{contests, tables, timing};

#[derive(clap::Subcommand)]
pub enum Stage {
    #[command(hide = true)]
    Open,
    #[command(hide = true)]
    Families,
    #[command(hide = true)]
    Training,
    #[command(hide = true)]
    Workload { name: String },
    #[command(hide = true)]
    Contests { size: String, chart: PathBuf },
    #[command(hide = true)]
    Conformance { kernels: Kernels, seconds: u64 },
}

impl Stage {
    pub fn run(self) -> Result<()> {
        let device = &Device::new()?;
        let known_fallbacks = device.fallbacks();
        match self {
            Stage::Open => {
                println!("{:?} {}", device.info().kind, device.info());
                known_fallbacks.iter().for_each(|fallback| println!("{fallback}"));
            }
            Stage::Families => {
                check_families(device);
                device.fallbacks()[known_fallbacks.len()..].iter().for_each(|fallback| println!("FAILED {fallback}"));
            }
            Stage::Training => check_training(device),
            Stage::Workload { name } => {
                let step = steps::workload(&name, true, device);
                match step.and_then(|mut step| timing::measure(&name, &mut step, device, false)) {
                    Err(error) if steps::is_too_large(&error) => println!("too large"),
                    outcome => println!("{}", outcome?),
                }
            }
            Stage::Contests { size, chart } => {
                tables::print(contests::ALL, device, size == "large", Duration::from_millis(100), &chart)?;
            }
            Stage::Conformance { kernels, seconds } => {
                print_results(&cases::all(), device, kernels, Some(Duration::from_secs(seconds)));
            }
        }
        Ok(())
    }
}

fn check_families(device: &Device) {
    for family in families::ALL {
        for variant in family.variants(device) {
            match family.check(variant, device) {
                Ok(()) => println!("ok     {}, {variant}", family.name),
                Err(error) => println!("FAILED {}, {variant}: {error}", family.name),
            }
        }
    }
}

fn check_training(device: &Device) {
    let adamw = |network, layers, precision| Course { network, layers, sgd: false, clips: true, precision };
    let courses = [
        adamw(Network::Mlp, 24, DType::F32),
        adamw(Network::Gpt, 2, DType::F32),
        Course { sgd: true, ..adamw(Network::ResNet, 6, DType::F32) },
        adamw(Network::Gpt, 2, DType::F16),
        adamw(Network::Gpt, 2, DType::BF16),
    ];
    for course in courses {
        match course.plain_losses(device).and_then(|plain| course.check(device, true, &plain)) {
            Ok(losses) if losses.last() < losses.first() => println!("ok     {course}: losses {losses:.3?}"),
            Ok(losses) => println!("FAILED {course}: the loss doesn't fall: {losses:?}"),
            Err(error) => println!("FAILED {course}: {error}"),
        }
    }
}
