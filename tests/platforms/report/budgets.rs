//! What AMD's compiler may make of the kernels of a step in `f16`, for an RX 7900. These stand in for time on a card.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use gpu_check::steps::models::{GPT2, Gpt};
use gpu_check::steps::{self, Step};
use rushlight::prelude::*;
use rushlight::{KernelProfile, Stats};

use crate::amd::Amd;
use crate::compilers::{self, Made};
use crate::tally::Tally;

struct Judge<'a> {
    amd: Amd,
    folder: &'a Path,
    tally: &'a Tally,
    seen: HashSet<String>,
}

pub fn run(folder: &Path, tally: &Tally) -> Result<()> {
    fs::create_dir_all(folder).map_err(Error::other)?;
    let (device, mut judge) = (&Device::new()?, Judge { amd: Amd::open()?, folder, tally, seen: HashSet::new() });
    let stats = judge.step("GPT-2", gpt2(device)?, device)?;
    println!("GPT-2: {} dispatches, {} submits, {:.1} GB", stats.dispatches, stats.submits, gigabytes(&stats));
    tally.record("GPT-2's dispatches", at_most(stats.dispatches as f64, 400.0));
    tally.record("GPT-2's submits", at_most(stats.submits as f64, 20.0));
    tally.record("GPT-2's gigabytes", at_most(gigabytes(&stats), 27.6));
    judge.step("ResNet-50", steps::workload("resnet50_step_f16", true, device)?, device)?;
    judge.step("odd sizes", odd_sizes(device)?, device)?;

    for block in [BlockType::Q4_0, BlockType::Q4_1, BlockType::Q4_K] {
        tally.record(format_args!("a matrix in {block} times a vector"), judge.four_bits(block, device));
    }
    judge.step("a prompt", prompt(device)?, device)?;

    let [half, single] = [DType::F16, DType::F32].map(|dtype| {
        let (x, y) = (Tensor::rand([4097, 4097], (device, dtype))?, Tensor::rand([4097, 4097], (device, dtype))?);
        let (_, profile) = device.profile(|| compile(|| &x + &y))?;
        Ok::<_, Error>(judge.compile(&profile.kernels()[0])?.assembly.instructions() as f64)
    });
    let (half, single) = (half?, single?);
    println!("an add: {half} instructions in f16, {single} in f32");
    tally.record("an add in f16, over one in f32", at_most(half / single, 2.0));
    Ok(())
}

fn gigabytes(stats: &Stats) -> f64 {
    (stats.bytes_read + stats.bytes_written) as f64 / 1e9
}

fn at_most(figure: f64, budget: f64) -> Result<()> {
    if figure <= budget { Ok(()) } else { Err(Error::other(format!("{figure:.1} is more than {budget}"))) }
}

/// Without the loss scaling that the workload has, so that the figures are those of the model and AdamW alone.
fn gpt2(device: &Device) -> Result<Step> {
    let (model, ids) = (Gpt::like_gpt2(GPT2, device)?, steps::classes(8 * GPT2.length, GPT2.vocabulary, device)?);
    let mut optimizer = AdamW::new(model.parameters(), 1e-3)?;
    Ok(Box::new(move || {
        compile(|| {
            optimizer.zero_grad();
            autocast(DType::F16, || model.forward(&ids.view([8, GPT2.length])?)?.cross_entropy(&ids))?.backward()?;
            optimizer.step()
        })?;
        ids.device().synchronize()
    }))
}

/// Products, convolutions and attention with their gradients, at sizes that nothing divides. `docs/performance.md` tells which
/// widths of heads still spill.
fn odd_sizes(device: &Device) -> Result<Step> {
    type Job = (&'static [&'static [usize]], fn(&[Tensor]) -> Result<Tensor>);
    let attention =
        |x: &[Tensor]| x[0].scaled_dot_product_attention_with(&x[1], &x[2], AttentionOptions::new().causal(true));
    let unmasked = |x: &[Tensor]| x[0].scaled_dot_product_attention(&x[1], &x[2]);
    let convolution = |x: &[Tensor]| x[0].conv2d_with(&x[1], None, ConvOptions::new().padding(1));
    let jobs: [Job; 11] = [
        (&[&[4097, 3071], &[3071, 2049]], |x| x[0].matmul(&x[1])),
        (&[&[1031, 1027], &[1029, 1027]], |x| x[0].linear(&x[1], None)),
        (&[&[33, 67, 29, 27], &[131, 67, 3, 3]], convolution),
        (&[&[33, 67, 29, 27], &[131, 67, 1, 1]], |x| x[0].conv2d(&x[1], None)),
        (&[&[17, 35, 57, 55], &[61, 35, 5, 3]], |x| {
            x[0].conv2d_with(&x[1], None, ConvOptions::new().stride(2).padding(2))
        }),
        (&[&[7, 9, 1021, 64], &[7, 9, 1021, 64], &[7, 9, 1021, 64]], attention),
        (&[&[3, 11, 999, 128], &[3, 11, 999, 128], &[3, 11, 999, 128]], attention),
        (&[&[3, 11, 999, 128], &[3, 11, 999, 128], &[3, 11, 999, 128]], unmasked),
        (&[&[3, 11, 999, 96], &[3, 11, 999, 96], &[3, 11, 999, 96]], attention),
        (&[&[3, 11, 999, 112], &[3, 11, 999, 112], &[3, 11, 999, 112]], attention),
        (&[&[3, 11, 999, 77], &[3, 11, 999, 77], &[3, 11, 999, 77]], unmasked),
    ];
    let leaf = |shape: &&[usize]| Tensor::rand(*shape, (device, DType::F16))?.requires_grad_(true);
    let leaves = jobs.iter().map(|(shapes, _)| shapes.iter().map(leaf).collect()).collect::<Result<Vec<Vec<_>>>>()?;
    Ok(Box::new(move || {
        for ((_, work), leaves) in jobs.iter().zip(&leaves) {
            let result = compile(|| work(leaves))?;
            compile(|| grad_with(&result, leaves, BackwardOptions::new().gradient(&result.detach())))?;
        }
        leaves[0][0].device().synchronize()
    }))
}

/// A quantized matrix times the many rows of a prompt.
fn prompt(device: &Device) -> Result<Step> {
    let weight = Quantized::new(&Tensor::rand([8192, 2048], device)?, BlockType::Q4_0)?;
    let x = Tensor::rand([512, 2048], (device, DType::F16))?;
    Ok(Box::new(move || compile(|| weight.linear(&x))?.device().synchronize()))
}

impl Judge<'_> {
    /// A turn of the loop takes 32 weights of four rows. It loads those and the vector 16 bytes at a time, and each row's scales.
    fn four_bits(&self, block: BlockType, device: &Device) -> Result<()> {
        let (shape, x) = ([8192, 4096], Tensor::rand([1, 4096], device)?);
        let bytes = vec![0; shape[0] * shape[1] / block.weights() * block.bytes()];
        let weight = Quantized::from_bytes(&bytes, shape, block, device)?;
        let (_, profile) = device.profile(|| compile(|| weight.linear(&x)))?;
        let Made { spilled_bytes, assembly, .. } = self.compile(&profile.kernels()[0])?;
        let main = assembly.main_loop().ok_or_else(|| Error::other("it has no loop"))?;
        let for_each_weight = main.instructions as f64 / 128.0;
        println!("{block}: {for_each_weight:.2} instructions a weight, and {} loads for 128", main.loads);
        at_most(for_each_weight, 6.0).and(at_most(main.loads as f64, 16.0)).and(at_most(spilled_bytes.into(), 0.0))
    }

    /// Holds each kernel of a warm step to its budgets, and returns the step's counters.
    fn step(&mut self, name: &str, mut step: Step, device: &Device) -> Result<Stats> {
        (0..2).try_for_each(|_| step())?;
        let before = device.stats();
        step()?;
        let (stats, ((), profile)) = (device.stats().since(&before), device.profile(step)?);
        for kernel in profile.kernels().iter().filter(|kernel| kernel.wgsl().is_some()) {
            let what = format!("{name}, {} of {}", kernel.name, kernel.shapes);
            if kernel.bytes_read + kernel.bytes_written > 4_000_000 * kernel.calls {
                self.tally.record(format_args!("{what}: 256 workgroups"), at_most(256.0, kernel.workgroups as f64));
            }
            if self.seen.insert(kernel.wgsl().unwrap_or_default().into()) {
                self.tally.record(what, self.check(kernel));
            }
        }
        Ok(stats)
    }

    fn compile(&self, kernel: &KernelProfile) -> Result<Made> {
        let path = self.folder.join("kernel.wgsl");
        fs::write(&path, kernel.wgsl().unwrap_or_default()).map_err(Error::other)?;
        compilers::amd(&self.amd, &path)
    }

    fn check(&self, kernel: &KernelProfile) -> Result<()> {
        let (source, Made { spilled_bytes, assembly, .. }) = (kernel.wgsl().unwrap_or_default(), self.compile(kernel)?);
        let problem = |text: String| Err(Error::other(text));
        if spilled_bytes > 0 || source.contains("atomic<") {
            return problem(format!("it spills {spilled_bytes} bytes, or uses atomics"));
        }
        // The instructions for each matrix product in the main loop, and the loop's waits for memory.
        let (instructions, waits) = match kernel.name.split_once('_') {
            Some(("contract", _)) if source.contains("conv_group") => (20, 2),
            Some(("contract", _)) => (12, 2),
            Some(("attention", _)) => (45, 3),
            _ => return Ok(()),
        };
        match assembly.main_loop() {
            Some(main) if main.instructions <= instructions * main.matrix_products && main.waits <= waits => Ok(()),
            main => problem(format!("its main loop is {main:?}")),
        }
    }
}
