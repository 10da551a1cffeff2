//! The number of steps that a parameter has taken.

use crate::dtype::Scalar;
use crate::error::Result;
use crate::executor::Device;
use crate::io::State;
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
            Counter::Host(steps) => *steps = steps.saturating_add(1),
            Counter::Device(steps) => drop(steps.add_(1)?),
        }
        Ok(())
    }

    /// It is loaded to where it was saved from, since the host and the device round the corrections differently.
    pub fn visit(&mut self, state: &mut State<'_>, device: &Device) -> Result<()> {
        let mut visited = match (state.holds("step", matches!(self, Counter::Device(_))), &*self) {
            (true, Counter::Device(steps)) => Counter::Device(steps.clone()),
            (true, Counter::Host(_)) => Counter::Device(Tensor::full([], 0, device)?),
            (false, Counter::Host(steps)) => Counter::Host(*steps),
            (false, Counter::Device(_)) => Counter::Host(0),
        };
        match &mut visited {
            Counter::Host(steps) => state.value("step", steps)?,
            Counter::Device(steps) => state.tensor("step", steps),
        }
        if state.is_restoring() {
            *self = visited;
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
