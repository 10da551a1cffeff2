//! A Wasserstein GAN with a gradient penalty learns a ring of eight clusters.
//!
//! The penalty is a function of a gradient, so its own gradient is a second derivative. A whole round, five steps of
//! the critic and one of the generator, is one `compile`.

use clap::Parser;
use rushlight::prelude::*;

const MODES: usize = 8;
const NOISE: usize = 8;
const BATCH: usize = 128;

/// Trains a GAN with a gradient penalty, and prints how near its samples are to the data.
#[derive(Parser)]
struct Args {
    /// Steps of the generator
    #[arg(long, default_value_t = 1500)]
    steps: usize,
    /// Seed of the data and the initial weights
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Run each op by itself, without `compile`
    #[arg(long)]
    eager: bool,
}

fn mlp(inputs: usize, outputs: usize, device: &Device) -> Result<Sequential> {
    Ok(Sequential::new()
        .push(Linear::new(inputs, 64, device)?)
        .push(LeakyRelu::new(0.2))
        .push(Linear::new(64, 64, device)?)
        .push(LeakyRelu::new(0.2))
        .push(Linear::new(64, outputs, device)?))
}

/// How far the critic's slope is from 1, at random points between real and generated samples.
fn gradient_penalty(critic: &Sequential, real: &Tensor, fake: &Tensor) -> Result<Tensor> {
    let between = real.lerp(fake, Tensor::rand([BATCH, 1], real))?.requires_grad_(true)?;
    let slope = grad_with(&critic.forward(&between)?.sum(..)?, &between, BackwardOptions::new().create_graph(true))?;
    (slope[0].norm(2.0, 1)? - 1.0)?.square()?.mean(..)
}

fn main() -> Result<()> {
    train(&Args::parse()).map(drop)
}

/// Returns each mean distance that it prints, from a sample to the nearest cluster.
fn train(args: &Args) -> Result<Vec<f32>> {
    let device = Device::new()?;
    device.manual_seed(args.seed);
    println!("adapter: {}", device.info());

    let angles = (Tensor::arange(0..MODES, &device)? * (std::f64::consts::TAU / MODES as f64))?;
    let centres = (Tensor::stack([angles.cos(), angles.sin()], 1)? * 2.0)?;
    let (generator, critic) = (mlp(NOISE, 2, &device)?, mlp(2, 1, &device)?);
    let mut generator_optimizer = Adam::builder().betas(0.5, 0.9).build(generator.parameters(), 1e-3)?;
    let mut critic_optimizer = Adam::builder().betas(0.5, 0.9).build(critic.parameters(), 1e-3)?;
    let generate = |count| generator.forward(&Tensor::randn([count, NOISE], &device)?);
    let score = |points: &Tensor| critic.forward(points)?.mean(..);

    let mut round = || {
        for _ in 0..5 {
            let real = centres.index([&Tensor::randint(0..MODES, [BATCH], &device)?])?;
            let (real, fake) = ((&real + real.randn_like()? * 0.05)?, no_grad(|| generate(BATCH))?);
            critic_optimizer.zero_grad();
            (score(&fake)? - score(&real)? + (0.1 * gradient_penalty(&critic, &real, &fake)?)?)?.backward()?;
            critic_optimizer.step()?;
        }
        generator_optimizer.zero_grad();
        score(&generate(BATCH)?)?.neg()?.backward()?;
        generator_optimizer.step()
    };

    let mut distances = Vec::new();
    for step in 1..=args.steps {
        if args.eager { round() } else { compile(&mut round) }?;
        if step == 1 || step % 250 == 0 || step == args.steps {
            let (distance, nearest) = no_grad(|| generate(1000)?.cdist(&centres, 2.0)?.min(1))?;
            // A cluster is found if a fiftieth of the samples are near it.
            let found: i32 = nearest.index([&distance.lt(0.3)?])?.bincount(MODES)?.ge(20)?.sum(..)?.item()?;
            let distance: f32 = distance.mean(..)?.item()?;
            println!("step {step:4}   mean distance {distance:.3}   {found} of {MODES} clusters");
            distances.push(distance);
        }
    }
    Ok(distances)
}

#[test]
fn samples_move_towards_the_clusters() -> Result<()> {
    let distances = train(&Args { steps: 60, seed: 0, eager: false })?;
    assert!(distances[1] < 0.75 * distances[0], "{distances:?}");
    Ok(())
}
