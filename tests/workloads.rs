//! What the benchmark's training steps cost with a GPU's kernels, in figures that hold on any adapter.

mod common;
#[allow(dead_code)]
#[path = "../examples/workloads/steps.rs"]
mod steps;

use common::*;
use rushlight::prelude::*;
use rushlight::{Variant, with_variants};

fn check_step(name: &str, most_dispatches: u64) -> Result<()> {
    let [eager, compiled] = [false, true].map(|compiled| {
        let device = device();
        let mut step = steps::workload(name, compiled, &device)?;
        with_variants(Variant::FOR_GPUS, || {
            step()?;
            Ok(counted(&device, step).1)
        })
    });
    let (eager, compiled) = (eager?, compiled?);
    assert!(compiled.dispatches <= most_dispatches, "{compiled:?}");
    assert!(
        compiled.bytes_read + compiled.bytes_written < eager.bytes_read + eager.bytes_written,
        "{compiled:?} {eager:?}"
    );
    assert!(compiled.peak_bytes <= eager.peak_bytes, "{compiled:?} {eager:?}");
    Ok(())
}

#[test]
fn a_compiled_mlp_step_is_lean() -> Result<()> {
    check_step("mlp_step", 18)
}

#[test]
fn a_compiled_cnn_step_is_lean() -> Result<()> {
    check_step("cnn_step", 28)
}

#[test]
fn a_compiled_gpt_step_is_lean() -> Result<()> {
    check_step("gpt_step", 110)
}
