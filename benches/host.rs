//! What the host spends on ops, on wgpu's `noop` back end, which runs no kernel: `cargo bench --bench host --features noop`.
//!
//! Each figure is a ratio of two costs from this one run. A cost is the least of many tries, which other programs
//! disturb least. An argument picks the rows whose names contain it.

#[cfg(feature = "noop")]
#[path = "../tests/llm/blank.rs"]
mod blank;
#[path = "../examples/workloads/steps.rs"]
#[expect(dead_code, reason = "only the training steps are used")]
mod steps;

use std::time::{Duration, Instant};

use rushlight::prelude::*;

use self::steps::trainer::in_mode;

/// The dispatches that the library puts in one submit, and so the bare loop too.
const PER_SUBMIT: usize = 256;
/// The steps in one try of a program whose sizes change.
const STEPS: usize = 30;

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

/// One token after another through 30 layers, each of which attends to all that its cache holds so far.
fn decoding(compiled: bool) -> impl Fn(&Device) -> Result<Work> {
    const CAPACITY: usize = 8192;
    move |device| {
        let matrix = || Tensor::rand([64, 64], device);
        let layer = |_| Ok(([matrix()?, matrix()?, matrix()?], Tensor::zeros([1, CAPACITY, 64], device)?));
        let layers = (0..30).map(layer).collect::<Result<Vec<_>>>()?;
        let (first, mut positions) = (Tensor::rand([1, 1, 64], device)?, (0..CAPACITY).cycle());
        let token = move |position: usize| {
            let mut x = first.clone();
            for ([mixing, up, down], cache) in &layers {
                let query = x.rms_norm([64], None)?.linear(mixing, None)?;
                cache.narrow(1, position, 1)?.copy_(&query)?;
                let seen = cache.narrow(1, 0, position + 1)?;
                x = (x + query.scaled_dot_product_attention(&seen, &seen)?)?;
                x = (&x + x.rms_norm([64], None)?.linear(up, None)?.silu()?.linear(down, None)?)?;
            }
            x.sum(..)
        };
        Ok(Box::new(move || {
            for position in positions.by_ref().take(STEPS) {
                in_mode(compiled, || token(position))?.item::<f32>()?;
            }
            Ok(())
        }))
    }
}

/// Tokens of a model with SmolLM2's sizes, in 4 bits and with the kernels for GPUs. Its unit is a dispatch.
#[cfg(feature = "noop")]
fn tokens() -> Result<Side> {
    use rushlight_llm::{Model, Options, Session};
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("blank.gguf");
    blank::write(&path, blank::SMOLLM2_135M)?;
    let model = Model::load(&path, &Device::builder().platform(rushlight::Platform::Amd).build()?)?;
    let run = move || {
        let mut session = Session::new(&model);
        let mut generation = session.generate(&[0; 20], &Options::new().ignore_end(true))?;
        let mut generate = |count| (0..count).try_for_each(|_| generation.next_token().transpose().map(drop));
        generate(4)?;
        let (before, start) = (model.device().stats(), clock());
        generate(STEPS)?;
        Ok::<_, Error>((clock() - start, model.device().stats().since(&before).dispatches as usize))
    };
    let (_, dispatches) = run()?;
    Ok(Side(Box::new(move || run().map(|(time, _)| time)), dispatches))
}

/// Training steps on inputs whose batch and length are the next of `sizes`.
fn training_on(
    model: impl Layer + 'static,
    mut sizes: impl Iterator<Item = [usize; 2]> + 'static,
    compiled: bool,
    device: &Device,
) -> Result<Work> {
    let (mut optimizer, device) = (AdamW::new(model.parameters(), 1e-3)?, device.clone());
    Ok(Box::new(move || {
        for [batch, length] in sizes.by_ref().take(STEPS) {
            let x = Tensor::zeros([batch, length, 64], &device)?;
            let loss = in_mode(compiled, || {
                optimizer.zero_grad();
                let loss = model.forward(&x)?.mse_loss(&x)?;
                loss.backward()?;
                optimizer.step()?;
                Ok(loss)
            })?;
            loss.item::<f32>()?;
        }
        Ok(())
    }))
}

/// An LSTM has another structure for each length.
fn recurrent(compiled: bool) -> impl Fn(&Device) -> Result<Work> {
    move |device| {
        let model = Lstm::new(64, 64, device)?;
        let sizes = (0..STEPS).map(|step| [8, 20 + 2 * step]).cycle();
        training_on(model, sizes, compiled, device)
    }
}

/// Four transformer layers, on batches of 2 to 62 sequences of 8 to 264 tokens. No pair comes again for 15,677 steps.
fn encoder(compiled: bool) -> impl Fn(&Device) -> Result<Work> {
    move |device| {
        let mut model = Sequential::new();
        for _ in 0..4 {
            model = model
                .push(TransformerEncoderLayer::builder(64, 4).dim_feedforward(128).batch_first(true).build(device)?);
        }
        let sizes = (0..).map(|step| [2 + step * 23 % 61, 8 + step * 101 % 257]);
        training_on(model, sizes, compiled, device)
    }
}

/// Clips the gradients of 10,000 tensors, and takes a step of AdamW.
fn many_tensors(compiled: bool) -> impl Fn(&Device) -> Result<Work> {
    move |device| {
        let tensor = |index: usize| Tensor::zeros([8 + index % 7], device)?.requires_grad_(true);
        let tensors = (0..10_000).map(tensor).collect::<Result<Vec<_>>>()?;
        for tensor in &tensors {
            tensor.square()?.sum(..)?.backward()?;
        }
        let mut optimizer = AdamW::new(&tensors, 1e-3)?;
        Ok(Box::new(move || {
            let norm = in_mode(compiled, || {
                let norm = clip_grad_norm_(&tensors, 1.0)?;
                optimizer.step()?;
                Ok(norm)
            })?;
            norm.item::<f32>().map(drop)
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
    let rows: &[(&str, f64, Sides)] = &[
        ("growing cache, compiled against eager", 1.3, || {
            Ok([Side(warm(decoding(true))?, STEPS), Side(warm(decoding(false))?, STEPS)])
        }),
        ("encoder of any size, compiled against eager", 1.3, || {
            Ok([Side(warm(encoder(true))?, STEPS), Side(warm(encoder(false))?, STEPS)])
        }),
        ("LSTM of 30 lengths, compiled against eager", 1.3, || {
            Ok([Side(warm(recurrent(true))?, STEPS), Side(warm(recurrent(false))?, STEPS)])
        }),
        ("10,000 tensors, compiled against eager", 1.3, || {
            Ok([Side(warm(many_tensors(true))?, 1), Side(warm(many_tensors(false))?, 1)])
        }),
        ("eager op, against a bare dispatch", 2.0, || Ok([Side(warm(sums(SUMS, 16))?, SUMS), Side(bare(SUMS)?, SUMS)])),
        #[cfg(feature = "noop")]
        ("a token's dispatch, against a bare one", 3.0, || Ok([tokens()?, Side(bare(SUMS)?, SUMS)])),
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
    for (name, bound, sides) in rows.iter().filter(|(name, ..)| name.contains(&filter)) {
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
