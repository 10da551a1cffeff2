//! Compares kernel variants, and fused with unfused work: `cargo bench`.
//!
//! Criterion reports each time. The ratios printed at the end compare the medians of this one run.

use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput};
use rushlight::prelude::*;
use rushlight::{Variant, with_variants};

type Work<'a> = Box<dyn Fn() -> Result<Tensor> + 'a>;

/// Several ways to do one job. The first is the baseline.
struct Contest<'a> {
    name: &'static str,
    /// Floating-point operations, or bytes that must move.
    throughput: Throughput,
    entries: Vec<(String, Work<'a>)>,
}

impl<'a> Contest<'a> {
    /// `work` under each of `variants`, and as the library chooses.
    fn of_variants(
        name: &'static str,
        operations: u64,
        variants: &[Variant],
        work: &'a dyn Fn() -> Result<Tensor>,
    ) -> Self {
        let forced = |&variant: &Variant| {
            (variant.to_string(), Box::new(move || with_variants(&[variant], || compile(work))) as Work)
        };
        let mut entries: Vec<_> = variants.iter().map(forced).collect();
        entries.push(("chosen".into(), Box::new(move || compile(work))));
        Contest { name, throughput: Throughput::Elements(operations), entries }
    }

    /// Returns a line for each entry that ran.
    fn run(self, criterion: &mut Criterion, device: &Device) -> Vec<String> {
        let mut group = criterion.benchmark_group(self.name);
        group.throughput(self.throughput);
        let mut medians = Vec::new();
        for (label, work) in &self.entries {
            let mut times = Vec::new();
            group.bench_function(label, |bencher| {
                bencher.iter_custom(|iterations| {
                    let time = measure(device, iterations, work).expect("the benchmark's work should run");
                    times.push(time.as_secs_f64() / iterations as f64);
                    time
                });
            });
            times.sort_by(f64::total_cmp);
            medians.extend(times.get(times.len() / 2).map(|&median| (label, median)));
        }
        let line = |&(label, time): &(&String, f64)| {
            let (baseline, baseline_time) = medians[0];
            format!("{:<22} {label:<21} {:>9.3} ms  {:>6.2}x {baseline}", self.name, 1e3 * time, baseline_time / time)
        };
        medians.iter().map(line).collect()
    }
}

/// The time from the first call until the device has finished. One run before it compiles the kernels.
fn measure(device: &Device, iterations: u64, work: &Work<'_>) -> Result<Duration> {
    let mut result = work()?;
    device.synchronize()?;
    let start = Instant::now();
    for _ in 0..iterations {
        result = work()?;
    }
    device.synchronize()?;
    drop(result);
    Ok(start.elapsed())
}

fn main() -> Result<()> {
    let device = Device::new()?;
    let random = |shape: &[usize]| (Tensor::rand(shape, &device)? * 2.0)? - 1.0;

    let (left, right) = (random(&[512, 512])?, random(&[512, 512])?);
    let matmul = || left.matmul(&right);

    let (images, weight) =
        (random(&[64, 16, 14, 14])?.requires_grad_(true)?, random(&[32, 16, 3, 3])?.requires_grad_(true)?);
    let (upstream, conv_operations) = (random(&[64, 32, 14, 14])?, 2 * 64 * 14 * 14 * 32 * 16 * 9);
    let conv = || images.conv2d(&weight, None, ConvOptions::new().padding(1));
    let gradient = |input| Ok(rushlight::grad(&[&conv()?], &[input], Backward::new().gradient(&upstream))?.remove(0));
    let (input_gradient, weight_gradient) = (|| gradient(&images), || gradient(&weight));

    let [a, b, c] = [(); 3].map(|()| random(&[1 << 22]));
    let (a, b, c) = (a?, b?, c?);
    let chain = || (&a * &b + &c)?.tanh()? * 0.5 + a.relu()?;
    let modes: Vec<(String, Work)> =
        vec![("eager".into(), Box::new(chain)), ("compiled".into(), Box::new(|| compile(chain)))];

    let contests = [
        Contest::of_variants("matmul_512", 2 * 512u64.pow(3), Variant::MATMUL, &matmul),
        Contest::of_variants("conv_forward", conv_operations, Variant::CONV, &conv),
        Contest::of_variants("conv_input_gradient", conv_operations, Variant::CONV, &input_gradient),
        Contest::of_variants("conv_weight_gradient", conv_operations, Variant::CONV, &weight_gradient),
        Contest { name: "chain_4m", throughput: Throughput::Bytes(16 << 22), entries: modes },
    ];
    let quick = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(500));
    let mut criterion = quick.measurement_time(Duration::from_secs(2)).configure_from_args();
    let lines: Vec<String> = contests.into_iter().flat_map(|contest| contest.run(&mut criterion, &device)).collect();
    criterion.final_summary();
    println!("\nadapter: {}\n{}", device.info(), lines.join("\n"));
    Ok(())
}
