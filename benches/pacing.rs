//! How long an application's frame waits for the GPU while a paced worker trains: `cargo bench --bench pacing`.
//!
//! A frame pumps, submits a little work of its own, and waits for that. The device has no optional feature.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use rushlight::prelude::*;
use rushlight::{AdapterKind, wgpu30};

/// Times frames beside a training step of about ten budgets, and beside one with dispatches longer than a budget.
#[derive(Parser)]
struct Arguments {
    /// The frames that are timed, after as many again in which the kernels' times are learnt
    #[arg(long, default_value_t = 400, value_parser = clap::value_parser!(u32).range(1..))]
    frames: u32,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn trainer(device: &Device, layers: usize, width: usize) -> Result<impl FnMut() -> Result<()> + Send> {
    let layer = |model: Sequential, _| Ok::<_, Error>(model.push(Linear::new(width, width, device)?).push(Tanh));
    let (model, x) = ((0..layers).try_fold(Sequential::new(), layer)?, Tensor::randn([width, width], device)?);
    let mut optimizer = Sgd::new(model.parameters(), 1e-3)?;
    Ok(move || {
        compile(|| {
            optimizer.zero_grad();
            model.forward(&x)?.mse_loss(&x)?.backward()?;
            optimizer.step()
        })
    })
}

fn measure(device: &Device, (layers, width): (usize, usize), budgets_in_a_step: u32, frames: u32) -> Result<()> {
    let ((gpu, queue), mut step) = (wgpu30::handles(device)?, trainer(device, layers, width)?);
    let mut times = (0..7).map(|_| Ok(device.time(&mut step)?.1)).collect::<Result<Vec<_>>>()?;
    times.sort();
    let budget = times[3] / budgets_in_a_step;
    // As many dispatches are timed alone as the frames will meet.
    let mut longest = Duration::ZERO;
    for _ in 0..frames.div_ceil(10) {
        let profile = device.profile(&mut step)?.1;
        longest = profile.kernels().iter().map(|kernel| kernel.time / kernel.calls as u32).fold(longest, Duration::max);
    }

    let usage = wgpu::BufferUsages::COPY_DST;
    let own = gpu.create_buffer(&wgpu::BufferDescriptor { label: None, size: 256, usage, mapped_at_creation: false });
    let (pacer, should_stop) = (device.pace()?, AtomicBool::new(false));
    let mut waits = thread::scope(|scope| {
        let worker =
            scope.spawn(|| std::iter::repeat_with(&mut step).take_while(|_| !should_stop.load(Relaxed)).collect());
        let frame = |_| {
            thread::sleep(Duration::from_millis(2));
            let start = Instant::now();
            pacer.pump(budget)?;
            queue.write_buffer(&own, 0, &[0; 256]);
            let submission_index = Some(queue.submit([]));
            gpu.poll(wgpu::PollType::Wait { submission_index, timeout: None }).map_err(Error::other)?;
            Ok(start.elapsed())
        };
        let waits: Result<Vec<Duration>> = (0..2 * frames).map(frame).collect();
        should_stop.store(true, Relaxed);
        drop(pacer);
        worker.join().unwrap_or_else(|_| Err(Error::other("the worker panicked"))).and_then(|()| waits)
    })?
    .split_off(frames as usize);
    waits.sort();

    let bound = longest.max(2 * budget);
    println!(
        "\n{layers} layers of {width}: a step takes {:.1?}, its longest dispatch {longest:.1?}, a budget {budget:.1?}",
        times[3]
    );
    for (label, share) in [("median", 0.5), ("99th percentile", 0.99), ("longest", 1.0)] {
        let wait = waits[((waits.len() - 1) as f64 * share) as usize];
        let (budgets, of_bound) = (wait.div_duration_f64(budget), wait.div_duration_f64(bound));
        println!(
            "  {label:<16} {wait:>9.1?} {budgets:>6.2} budgets {of_bound:>6.2}x the greater of two budgets and a dispatch"
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let device = Device::builder().default_limits(true).autotune(false).build()?;
    println!("adapter: {}", device.info());
    let width = if device.info().kind == AdapterKind::Software { 192 } else { 1536 };
    measure(&device, (24, width), 10, arguments.frames)?;
    measure(&device, (2, 2 * width), 30, arguments.frames)
}
