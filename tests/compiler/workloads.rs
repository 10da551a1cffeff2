//! What the benchmark's training steps cost with a GPU's kernels, in figures that hold on any adapter.

#[allow(dead_code)]
#[path = "../../examples/workloads/steps.rs"]
mod steps;

use rushlight::prelude::*;
use rushlight::{Variant, with_variants};
use steps::models::{Gpt, GptSize};

use crate::common::*;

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

/// `batch` gives the inputs and the targets of a batch of some size.
fn check_batch_sizes(model: &dyn Layer, device: &Device, batch: impl Fn(usize) -> Result<[Tensor; 2]>) -> Result<()> {
    let mut optimizer = AdamW::new(model.parameters(), 1e-3)?;
    let mut compiled = Vec::new();
    // Every size from 1 to 100, out of order.
    for size in (0..100).map(|step| (63 + 37 * step) % 100 + 1) {
        let [x, targets] = batch(size)?;
        let step = || compile(|| train_step(model, &mut optimizer, &x, &targets))?.item::<f32>();
        compiled.push(counted(device, || with_variants(Variant::FOR_GPUS, step)).1.pipelines_compiled);
    }
    assert!(compiled.iter().sum::<u64>() <= 3 * compiled[0], "{compiled:?}");
    Ok(())
}

#[test]
fn a_hundred_batch_sizes_share_the_kernels_of_an_mlp() -> Result<()> {
    let device = device();
    let batch = |size| Ok([Tensor::rand([size, 784], &device)?, Tensor::randint(0..10, [size], &device)?]);
    check_batch_sizes(&steps::models::mlp(32, &device)?, &device, batch)
}

#[test]
fn a_hundred_batch_sizes_share_the_kernels_of_a_cnn() -> Result<()> {
    let device = device();
    let stage = |inputs, outputs| {
        let conv = Conv2d::builder(inputs, outputs, 3).padding(1).build(&device)?;
        Ok::<_, Error>(Sequential::new().push(conv).push(Relu).push(MaxPool2d::new(2)))
    };
    let model = Sequential::new().push(stage(1, 4)?).push(stage(4, 8)?).push(Flatten);
    let batch = |size| Ok([Tensor::rand([size, 1, 8, 8], &device)?, Tensor::randint(0..10, [size], &device)?]);
    check_batch_sizes(&model.push(Linear::new(32, 10, &device)?), &device, batch)
}

#[test]
fn a_hundred_batch_sizes_share_the_kernels_of_a_gpt() -> Result<()> {
    let device = device();
    let ids = |shape: &[usize]| Tensor::randint(0..64, shape, &device);
    let size = GptSize { length: 4, width: 16, heads: 1, layers: 2, vocabulary: 64 };
    check_batch_sizes(&Gpt::new(size, &device)?, &device, |size| Ok([ids(&[size, 4])?, ids(&[size * 4])?]))
}
