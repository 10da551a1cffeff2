//! The number of steps that a parameter has taken.

use crate::dtype::Scalar;
use crate::error::Result;
use crate::executor::Device;
use crate::tensor::args::sealed::Input;
use crate::tensor::{Tensor, writes_are_conditional};

/// It lives on the host, where it costs nothing, until a `GradScaler` lets the device decide whether a step counts.
#[derive(Debug)]
pub(super) enum Counter {
    Host(u64),
    Device(Tensor),
}

impl Counter {
    pub fn advance(&mut self, device: &Device) -> Result<()> {
        if let (Counter::Host(steps), true) = (&*self, writes_are_conditional()) {
            *self = Counter::Device(Tensor::full([], *steps as i64, device)?);
        }
        match self {
            Counter::Host(steps) => *steps += 1,
            Counter::Device(steps) => drop(steps.add_(1)?),
        }
        Ok(())
    }

    /// `(1 - beta^steps)^power`, by which a running mean that started from zero is corrected.
    pub fn bias(&self, beta: f64, power: f64) -> Result<Input> {
        Ok(match self {
            Counter::Host(steps) => Input::Scalar(Scalar::Float((1.0 - beta.powf(*steps as f64)).powf(power))),
            Counter::Device(steps) => Input::Tensor((steps.clamp_min(1)? * beta.ln())?.expm1()?.neg()?.pow(power)?),
        })
    }

    /// `first` on the first step, and `later` on the others.
    pub fn pick(&self, first: f64, later: f64) -> Result<Input> {
        Ok(match self {
            Counter::Host(steps) => Input::Scalar(Scalar::Float(if *steps == 1 { first } else { later })),
            Counter::Device(steps) => Input::Tensor(steps.eq(1)?.choose(first, later)?),
        })
    }
}
