//! What the host spends on ops, on wgpu's `noop` back end, which runs no kernel: `cargo bench --bench host --features noop`.
//!
//! Each figure is a ratio of two costs from this one run. A cost is the least of many tries, which other programs
//! disturb least. An argument picks the rows whose names contain it.

#[path = "../examples/workloads/steps.rs"]
#[expect(dead_code, reason = "only the training steps are used")]
mod steps;

use std::time::{Duration, Instant};

use rushlight::prelude::*;

/// The dispatches that the library puts in one submit, and so the bare loop too.
const PER_SUBMIT: usize = 256;

/// Does some work, and returns the time that counts.
type Trial = Box<dyn FnMut() -> Result<Duration>>;
type Work = Box<dyn FnMut() -> Result<()>>;

/// A trial, and the units of work in it.
struct Side(Trial, usize);

/// This thread's time on a core. The `noop` back end never waits, and has no threads of its own.
#[cfg(unix)]
fn clock() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(not(unix))]
fn clock() -> Duration {
    static START: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    START.elapsed()
}

fn timed(mut work: impl FnMut() -> Result<()> + 'static) -> Trial {
    Box::new(move || {
        let start = clock();
        work().map(|()| clock() - start)
    })
}

/// Work on a device that has done it before.
fn warm(prepare: impl Fn(&Device) -> Result<Work>) -> Result<Trial> {
    let mut work = prepare(&Device::new()?)?;
    (0..4).try_for_each(|_| work())?;
    Ok(timed(work))
}

/// Work on a new device each time, so that it is planned and its kernels are compiled.
fn first(prepare: impl Fn(&Device) -> Result<Work> + 'static) -> Result<Trial> {
    Ok(Box::new(move || {
        let device = Device::new()?;
        let work = prepare(&device)?;
        device.synchronize()?;
        timed(work)()
    }))
}

/// A bind group and a dispatch for each sum, with nothing but wgpu.
fn bare(sums: usize) -> Result<Trial> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle().with_env()
    });
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).map_err(Error::other)?;
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default())).map_err(Error::other)?;
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::include_wgsl!("add.wgsl")),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let layout = pipeline.get_bind_group_layout(0);
    let usage = wgpu::BufferUsages::STORAGE;
    let buffer = wgpu::BufferDescriptor { label: None, size: 256, usage, mapped_at_creation: false };
    let mut buffers = [(); 3].map(|()| device.create_buffer(&buffer));
    Ok(timed(move || {
        for _ in 0..sums / PER_SUBMIT {
            let mut encoder = device.create_command_encoder(&Default::default());
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for _ in 0..PER_SUBMIT {
                let entry =
                    |n: usize| wgpu::BindGroupEntry { binding: n as u32, resource: buffers[n].as_entire_binding() };
                let descriptor =
                    wgpu::BindGroupDescriptor { label: None, layout: &layout, entries: &[0, 1, 2].map(entry) };
                pass.set_pipeline(&pipeline);
                pass.set_bind_group(0, &device.create_bind_group(&descriptor), &[]);
                pass.dispatch_workgroups(1, 1, 1);
                buffers.swap(0, 2);
            }
            drop(pass);
            queue.submit([encoder.finish()]);
        }
        device.poll(wgpu::PollType::wait_indefinitely()).map(drop).map_err(Error::other)
    }))
}

/// Eager sums of two tensors of `len` elements.
fn sums(count: usize, len: usize) -> impl Fn(&Device) -> Result<Work> {
    move |device| {
        let (x, y) = (Tensor::rand([len], device)?, Tensor::rand([len], device)?);
        Ok(Box::new(move || (0..count).try_fold(x.clone(), |x, _| x + &y)?.device().synchronize()))
    }
}

/// A chain of `ops` elementwise ops in one `compile`.
fn chain(ops: usize) -> impl Fn(&Device) -> Result<Work> {
    move |device| {
        let (x, y) = (Tensor::rand([16], device)?, Tensor::rand([16], device)?);
        let chain = move || (0..ops / 2).try_fold(x.clone(), |x, _| (x + &y)?.tanh());
        Ok(Box::new(move || compile(&chain)?.device().synchronize()))
    }
}

/// A compiled training step of a network with `layers` linear layers.
fn training(layers: usize, batch: usize) -> impl Fn(&Device) -> Result<Work> {
    move |device| {
        let layer = |model: Sequential, _| Ok::<_, Error>(model.push(Linear::new(64, 64, device)?).push(Relu));
        let model = (0..layers).try_fold(Sequential::new(), layer)?;
        let mut optimizer = AdamW::new(model.parameters(), 1e-3)?;
        let x = Tensor::rand([batch, 64], device)?;
        Ok(Box::new(move || {
            let loss = compile(|| {
                optimizer.zero_grad();
                let loss = model.forward(&x)?.mse_loss(&x)?;
                loss.backward()?;
                optimizer.step()?;
                Ok(loss)
            })?;
            loss.item::<f32>().map(drop)
        }))
    }
}

/// The microseconds for a unit of each side's work. The sides take turns, so that they meet the same conditions.
fn costs<const N: usize>(mut sides: [Side; N]) -> Result<[f64; N]> {
    let (start, mut least, mut tries) = (Instant::now(), [f64::INFINITY; N], 0);
    while tries < 3 || start.elapsed() < Duration::from_secs(1) {
        for (Side(trial, units), least) in sides.iter_mut().zip(&mut least) {
            *least = least.min(1e6 * trial()?.as_secs_f64() / *units as f64);
        }
        tries += 1;
    }
    Ok(least)
}

fn main() -> Result<()> {
    // SAFETY: no other thread has started.
    unsafe {
        std::env::set_var("WGPU_BACKEND", "noop");
        std::env::set_var("WGPU_NOOP_BACKEND", "1");
        std::env::set_var("RUSHLIGHT_AUTOTUNE", "off");
        std::env::remove_var("RUSHLIGHT_DEVICE");
        std::env::remove_var("WGPU_ADAPTER_NAME");
    }
    if !cfg!(feature = "noop") {
        println!("The host's costs were not measured: run cargo bench --bench host --features noop");
        return Ok(());
    }
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    println!(
        "adapter: {}\n{:<50} {:>9} {:>9} {:>6} {:>7}",
        Device::new()?.info(),
        "",
        "µs",
        "against",
        "ratio",
        "at most"
    );

    const SUMS: usize = 2 * PER_SUBMIT;
    type Sides = fn() -> Result<[Side; 2]>;
    let rows: [(&str, f64, Sides); 7] = [
        ("eager op, against a bare dispatch", 2.0, || Ok([Side(warm(sums(SUMS, 16))?, SUMS), Side(bare(SUMS)?, SUMS)])),
        ("eager op, 10⁶ against 10⁵ elements", 1.5, || {
            Ok([Side(warm(sums(SUMS, 1_000_000))?, SUMS), Side(warm(sums(SUMS, 100_000))?, SUMS)])
        }),
        ("training layer, batch 640 against 64", 1.5, || {
            Ok([Side(warm(training(8, 640))?, 8), Side(warm(training(8, 64))?, 8)])
        }),
        ("warm chain op, 10,000 against 1,000", 1.5, || {
            Ok([Side(warm(chain(10_000))?, 10_000), Side(warm(chain(1000))?, 1000)])
        }),
        ("first chain op, 10,000 against 1,000", 1.5, || {
            Ok([Side(first(chain(10_000))?, 10_000), Side(first(chain(1000))?, 1000)])
        }),
        ("warm training layer, 200 against 20", 1.5, || {
            Ok([Side(warm(training(200, 64))?, 200), Side(warm(training(20, 64))?, 20)])
        }),
        ("first training layer, 200 against 20", 1.5, || {
            Ok([Side(first(training(200, 64))?, 200), Side(first(training(20, 64))?, 20)])
        }),
    ];
    for (name, bound, sides) in rows.into_iter().filter(|(name, ..)| name.contains(&filter)) {
        let [cost, baseline] = costs(sides()?)?;
        let verdict = if cost <= bound * baseline { "" } else { "  missed" };
        println!("{name:<50} {cost:>9.2} {baseline:>9.2} {:>6.2} {bound:>7.1}{verdict}", cost / baseline);
    }
    for name in ["tiny_ops", "mlp_step", "cnn_step", "gpt_step"].into_iter().filter(|name| name.contains(&filter)) {
        let side = |compiled| warm(|device| steps::workload(name, compiled, device)).map(|trial| Side(trial, 1));
        let [compiled, eager] = costs([side(true)?, side(false)?])?;
        let name = format!("{name}, compiled against eager");
        println!("{name:<50} {compiled:>9.2} {eager:>9.2} {:>6.2}", compiled / eager);
    }
    Ok(())
}
