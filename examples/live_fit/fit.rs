//! The network, and the thread that trains it.

use std::f64::consts::TAU;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use rushlight::prelude::*;

const FREQUENCIES: usize = 32;
const WIDTH: usize = 64;

pub struct Fit {
    /// Both are `[side * side, 3]`, and the window draws from their buffers.
    pub target: Tensor,
    pub prediction: Tensor,
    progress: Arc<Progress>,
    worker: Option<JoinHandle<Result<()>>>,
}

#[derive(Default)]
struct Progress {
    steps: AtomicU64,
    should_stop: AtomicBool,
}

impl Fit {
    pub fn new(pixels: &[f32], side: usize, device: &Device) -> Result<Fit> {
        let target = Tensor::from_slice(pixels, [side * side, 3], device)?;
        Ok(Fit { prediction: target.full_like(0.5)?, target, progress: Arc::default(), worker: None })
    }

    pub fn start(&mut self, side: usize) {
        let (target, prediction, progress) = (self.target.clone(), self.prediction.clone(), self.progress.clone());
        self.worker = Some(thread::spawn(move || train(&target, &prediction, side, &progress)));
    }

    /// The steps that have been queued.
    pub fn steps(&self) -> u64 {
        self.progress.steps.load(Relaxed)
    }

    pub fn has_ended(&self) -> bool {
        self.worker.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub fn ask_to_stop(&self) {
        self.progress.should_stop.store(true, Relaxed);
    }

    pub fn join(&mut self) -> Result<()> {
        self.worker.take().map_or(Ok(()), |worker| worker.join().map_err(|_| Error::other("the worker panicked"))?)
    }

    /// The mean squared error. It waits for the device.
    pub fn error(&self) -> Result<f32> {
        self.prediction.mse_loss(&self.target)?.item()
    }
}

/// Sines and cosines of each pixel's position along random directions, which let a small network learn edges.
fn features(side: usize, device: &Device) -> Result<Tensor> {
    let axis = Tensor::linspace(0.0, 1.0, side, device)?;
    let positions = Tensor::stack(&Tensor::meshgrid([&axis, &axis])?, -1)?.flatten(0, 1)?;
    let angles = (positions.matmul(&Tensor::randn([2, FREQUENCIES], device)?)? * (2.0 * TAU))?;
    Tensor::cat([angles.sin()?, angles.cos()?], 1)
}

/// An ordinary training loop. On a paced device, `compile` blocks while the thread is too far ahead of the frames.
fn train(target: &Tensor, prediction: &Tensor, side: usize, progress: &Progress) -> Result<()> {
    let device = target.device();
    let inputs = compile(|| features(side, device))?;
    let model = Sequential::new()
        .push(Linear::new(2 * FREQUENCIES, WIDTH, device)?)
        .push(Relu)
        .push(Linear::new(WIDTH, WIDTH, device)?)
        .push(Relu)
        .push(Linear::new(WIDTH, 3, device)?)
        .push(Sigmoid);
    let mut optimizer = Adam::new(model.parameters(), 0.01)?;
    while !progress.should_stop.load(Relaxed) {
        compile(|| {
            let colours = model.forward(&inputs)?;
            prediction.copy_(colours.detach())?;
            optimizer.zero_grad();
            // A difference saves neither operand, so the window may change the target at any moment.
            (colours - target)?.square()?.mean(..)?.backward()?;
            optimizer.step()
        })?;
        progress.steps.fetch_add(1, Relaxed);
    }
    Ok(())
}
