//! A running average of a model's weights.

use super::{Buffer, Module};
use crate::autograd::no_grad;
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::tensor::{Tensor, op};

/// A copy of a model whose parameters are the exponential moving average of the original's: PyTorch's `AveragedModel`.
///
/// The copy is in `f32`, frozen and in evaluation mode. It is a module too, so a checkpoint can hold it.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let model = Linear::new(4, 2, &device)?;
/// let average = Ema::new(&model, 0.999)?;
/// average.update(&model)?; // after each step
/// let y = average.module.forward(&Tensor::rand([1, 4], &device)?)?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct Ema<M> {
    /// The averaged model.
    pub module: M,
    n_averaged: Buffer,
    decay: f64,
}

impl<M: Module> Ema<M> {
    /// An average of which each update keeps the share `decay`.
    #[track_caller]
    pub fn new(model: &M, decay: f64) -> Result<Self> {
        op("Ema::new", || {
            let parameters = model.parameters();
            let device = parameters.first().ok_or_else(|| invalid!("there are no parameters to average"))?.device();
            let n_averaged = Buffer(Tensor::zeros([], (device, DType::I64))?);
            let mut average = Ema { module: model.to_dtype(DType::F32)?, n_averaged, decay: 0.0 };
            average.set_decay(decay)?;
            average.module.eval();
            average.module.freeze().map(|()| average)
        })
    }

    /// Changes the decay, as a warm-up of it does. Nothing is compiled again.
    #[track_caller]
    pub fn set_decay(&mut self, decay: f64) -> Result<()> {
        op("Ema::set_decay", || {
            ensure!((0.0..=1.0).contains(&decay), "the decay must be between 0 and 1, not {decay}");
            self.decay = decay;
            Ok(())
        })
    }

    /// Moves the average towards `model`'s parameters, and copies its buffers. The first update copies both.
    #[track_caller]
    pub fn update(&self, model: &M) -> Result<()> {
        op("Ema::update", || {
            let (parameters, buffers) = (
                paired(self.module.named_parameters(), model.parameters())?,
                paired(self.module.named_buffers(), model.buffers())?,
            );
            no_grad(|| {
                let is_first = self.n_averaged.eq(0)?;
                for (own, new) in parameters {
                    own.update(|old| is_first.choose(&new, old.lerp(&new, 1.0 - self.decay)))?;
                }
                buffers.iter().try_for_each(|(own, new)| own.copy_(new).map(drop))?;
                self.n_averaged.add_(1).map(drop)
            })
        })
    }
}

fn paired(own: Vec<(String, Tensor)>, new: Vec<Tensor>) -> Result<Vec<(Tensor, Tensor)>> {
    ensure!(own.len() == new.len(), "the average has {} tensors, and the model {}", own.len(), new.len());
    for ((name, own), new) in own.iter().zip(&new) {
        ensure!(
            own.shape() == new.shape(),
            "{name:?} has shape {:?} in the average, and {:?} in the model",
            own.shape(),
            new.shape()
        );
        own.check_same_device(new)?;
    }
    Ok(own.into_iter().map(|(_, own)| own).zip(new).collect())
}

crate::module!(impl[M: Module] Ema<M> { module, n_averaged; decay });
