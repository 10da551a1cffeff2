//! How long a program waits for its kernels: `cargo bench --bench latency -- start`, or `-- tuning`.

use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use rushlight::prelude::*;

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// The first training step of a small U-Net, which compiles its kernels. Empty the driver's own cache before it.
    Start,
    /// The calls of a small inference, in rounds with the autotuner and without it.
    Tuning,
}

/// Times the waits that compiling and tuning cause.
#[derive(Parser)]
struct Arguments {
    part: Part,
    /// How long each of the six rounds of `tuning` takes
    #[arg(long, default_value_t = 15)]
    seconds: u64,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn block(inputs: usize, outputs: usize, device: &Device) -> Result<Sequential> {
    let mut block = Sequential::new();
    for inputs in [inputs, outputs] {
        let conv = Conv2d::builder(inputs, outputs, 3).padding(1).build(device)?;
        block = block.push(conv).push(BatchNorm::new(outputs, device)?).push(Relu);
    }
    Ok(block)
}

fn start() -> Result<()> {
    let device = Device::builder().cache_dir(None).build()?;
    let [down, bottom, up] = [(3, 16), (16, 32), (48, 16)].map(|(inputs, outputs)| block(inputs, outputs, &device));
    let (down, bottom, up, head) = (down?, bottom?, up?, Conv2d::new(16, 3, 1, &device)?);
    let parameters = [down.parameters(), bottom.parameters(), up.parameters(), head.parameters()].concat();
    let (mut optimizer, x) = (AdamW::new(parameters, 1e-3)?, Tensor::rand([4, 3, 32, 32], &device)?);
    let mut step = || {
        let began = Instant::now();
        let loss = compile(|| {
            optimizer.zero_grad();
            let skip = down.forward(&x)?;
            let deep = bottom.forward(&skip.max_pool2d(2)?)?.interpolate(Resize::to([32, 32]).bilinear())?;
            let loss = head.forward(&up.forward(&Tensor::cat([&skip, &deep], 1)?)?)?.mse_loss(&x)?;
            loss.backward()?;
            optimizer.step()?;
            Ok(loss)
        })?;
        let recorded = began.elapsed();
        loss.item::<f32>()?;
        device.synchronize().map(|()| (recorded, began.elapsed()))
    };
    device.synchronize()?;
    let before = device.stats();
    let (recorded, first) = step()?;
    let kernels = device.stats().since(&before).pipelines_compiled;
    step()?;
    println!("adapter: {}", device.info());
    println!("{kernels} kernels, first step {first:.2?} ({recorded:.2?} in compile), third step {:.2?}", step()?.1);
    Ok(())
}

/// The times of all calls in a round but the first two, shortest first.
fn calls(autotune: bool, length: Duration) -> Result<Vec<Duration>> {
    let device = Device::builder().autotune(autotune).cache_dir(None).build()?;
    let mut model = Sequential::new();
    for width in [256, 320, 384] {
        model = model.push(Linear::new(256, width, &device)?).push(Tanh).push(Linear::new(width, 256, &device)?);
    }
    let x = Tensor::rand([64, 256], &device)?;
    let call = || {
        let began = Instant::now();
        compile(|| no_grad(|| model.forward(&x)))?.to_vec::<f32>().map(|_| began.elapsed())
    };
    call().and_then(|_| call())?;
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || began.elapsed() < length {
        times.push(call()?);
    }
    times.sort();
    let at = |share: f64| times[((times.len() - 1) as f64 * share) as usize];
    let (name, tuned) = (if autotune { "tuning" } else { "plain" }, device.tuning_stats().tuned);
    println!("{name:<7} {:>9.2?} {:>9.2?} {:>9.2?} {tuned:>14}", at(0.5), at(0.99), at(1.0));
    Ok(times)
}

fn tuning(length: Duration) -> Result<()> {
    println!(
        "adapter: {}\n{:>17} {:>9} {:>9} {:>14}",
        Device::new()?.info(),
        "median",
        "99%",
        "worst",
        "kernels tuned"
    );
    let worst = |autotune| Ok::<_, Error>(calls(autotune, length)?.pop().unwrap_or_default());
    let mut ratios = (0..3).map(|_| Ok(worst(true)?.div_duration_f64(worst(false)?))).collect::<Result<Vec<_>>>()?;
    ratios.sort_by(f64::total_cmp);
    println!("the worst call with tuning, against that without: {:.2}", ratios[1]);
    Ok(())
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    match arguments.part {
        Part::Start => start(),
        Part::Tuning => tuning(Duration::from_secs(arguments.seconds)),
    }
}
