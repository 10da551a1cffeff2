//! Learns to recover the rotations of 5,000 small point clouds, through a sparse matrix and a batched SVD.
//!
//! Each cloud is seen before and after a rotation, but some of the points after it are wrong. A network weighs each
//! pair of points. The weighted outer products add up to one 3 x 3 covariance for each cloud, and the rotation that
//! fits best comes from its SVD (the Kabsch algorithm). Only the rotations are supervised: the network finds out by
//! itself that a pair whose two lengths differ should not count.

use clap::Parser;
use rushlight::SparseCoo;
use rushlight::prelude::*;

const CLOUDS: usize = 5000;
const POINTS: usize = 8;
const WRONG_SHARE: f64 = 0.25;

/// Fits rotations to point clouds with outliers, by training a network through a batched SVD.
#[derive(Parser)]
struct Args {
    /// Optimizer steps
    #[arg(long, default_value_t = 100)]
    steps: usize,
    /// Seed of the data and the initial weights
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Run each op by itself, without `compile`
    #[arg(long)]
    eager: bool,
}

/// The rotation nearest to each matrix: `u @ vh`, with the last axis turned round where that is a reflection.
fn nearest_rotations(matrices: &Tensor) -> Result<Tensor> {
    let (u, _, vh) = matrices.svd()?;
    let handedness = u.matmul(&vh)?.detach().det()?.sign()?.view([-1, 1, 1])?;
    let last = (u.slice(s![.., .., 2..])? * handedness)?;
    Tensor::cat([u.slice(s![.., .., ..2])?, last], 2)?.matmul(&vh)
}

/// The cloud, row and column of each element of each pair's outer product.
fn covariance_cells(device: &Device) -> Result<Tensor> {
    let index = |size: usize, view: [isize; 4]| {
        Tensor::arange(0..size, (device, DType::I32))?.view(view)?.expand([CLOUDS, POINTS, 3, 3])?.reshape([-1])
    };
    Tensor::stack([index(CLOUDS, [-1, 1, 1, 1])?, index(3, [1, 1, -1, 1])?, index(3, [1, 1, 1, -1])?], 0)
}

fn main() -> Result<()> {
    fit(&Args::parse()).map(drop)
}

/// Returns the losses that it prints.
fn fit(args: &Args) -> Result<Vec<f32>> {
    let device = Device::new()?;
    device.manual_seed(args.seed);
    println!("adapter: {}", device.info());

    let truth = nearest_rotations(&Tensor::randn([CLOUDS, 3, 3], &device)?)?;
    let before = Tensor::randn([CLOUDS, POINTS, 3], &device)?;
    let measured = (before.matmul(&truth.t()?)? + before.randn_like()? * 0.01)?;
    let after = Tensor::rand([CLOUDS, POINTS, 1], &device)?.lt(WRONG_SHARE)?.choose(before.randn_like(), measured)?;

    let length = |points: &Tensor| points.square()?.sum(-1)?.sqrt();
    let features = Tensor::stack([length(&before)?, (length(&after)? - length(&before))?.abs()?], -1)?;
    let outer_products = (after.unsqueeze(3)? * before.unsqueeze(2))?;
    let cells = covariance_cells(&device)?;

    let model = Sequential::new().push(Linear::new(2, 16, &device)?).push(Tanh).push(Linear::new(16, 1, &device)?);
    let mut optimizer = Adam::new(model.parameters(), 0.05)?;
    let mut train = || {
        let weights = model.forward(&features)?.softmax(1)?;
        let entries = (weights.unsqueeze(3)? * &outer_products)?.view([-1])?;
        let covariances = SparseCoo::new(&cells, &entries, [CLOUDS, 3, 3])?.to_dense()?;
        // For rotations an angle apart, this distance is sqrt(8) * sin(angle / 2).
        let distances = ((nearest_rotations(&covariances)? - &truth)?.square()?.sum([1, 2])? + 1e-8)?.sqrt()?;
        let loss = distances.mean(..)?;
        optimizer.zero_grad();
        loss.backward()?;
        optimizer.step()?;
        Ok((loss, distances))
    };

    let mut losses = Vec::new();
    for step in 1..=args.steps {
        let (loss, distances) = if args.eager { train() } else { compile(&mut train) }?;
        if step == 1 || step % 10 == 0 || step == args.steps {
            let angle = |distance: f32| 2.0 * (distance / 8f32.sqrt()).min(1.0).asin().to_degrees();
            let error = distances.to_vec()?.into_iter().map(angle).sum::<f32>() / CLOUDS as f32;
            let loss = loss.item::<f32>()?;
            println!("step {step:4}   loss {loss:.4}   mean angle error {error:5.2}°");
            losses.push(loss);
        }
    }
    Ok(losses)
}

#[test]
fn the_loss_falls() -> Result<()> {
    let losses = fit(&Args { steps: 10, seed: 0, eager: false })?;
    assert!(losses[1] < 0.8 * losses[0], "{losses:?}");
    Ok(())
}
