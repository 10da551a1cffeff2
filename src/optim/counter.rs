//! The number of steps that a parameter has taken.

use super::count::{Count, Step};
use crate::error::Result;
use crate::executor::Device;
use crate::io::State;
use crate::tensor::args::sealed::Input;
use crate::tensor::{Tensor, writes_are_conditional};

/// It lives on the host, where it costs nothing, until a `GradScaler` lets the device decide whether a step counts.
#[derive(Clone, Debug)]
pub(super) enum Counter {
    Host(Count),
    Device(Tensor),
}

impl Counter {
    pub fn new() -> Counter {
        Counter::Host(Count::default())
    }

    pub fn advance(&mut self, step: &Step<'_>, device: &Device) -> Result<()> {
        if let (Counter::Host(count), true) = (&*self, writes_are_conditional()) {
            *self = Counter::Device(Tensor::new(count.concluded()? as usize, device)?);
        }
        match self {
            Counter::Host(count) => count.advance(step),
            Counter::Device(steps) => drop(steps.add_(1)?),
        }
        Ok(())
    }

    /// It is loaded to where it was saved from, since the host and the device round the corrections differently.
    pub fn visit(&mut self, state: &mut State<'_>, device: &Device) -> Result<()> {
        let mut other = match (state.holds("step", matches!(self, Counter::Device(_))), &*self) {
            (true, Counter::Host(_)) => Some(Counter::Device(Tensor::full([], 0, device)?)),
            (false, Counter::Device(_)) => Some(Counter::new()),
            _ => None,
        };
        match other.as_mut().unwrap_or(self) {
            Counter::Host(count) => count.visit("step", state)?,
            Counter::Device(steps) => state.tensor("step", steps),
        }
        if let Some(other) = other.filter(|_| state.is_restoring()) {
            *self = other;
        }
        Ok(())
    }

    /// `(1 - beta^steps)^power` for each pair, by which a running mean that started from zero is corrected.
    pub fn biases(&mut self, step: &Step<'_>, pairs: [(f64, f64); 2]) -> Result<[Input; 2]> {
        match self {
            Counter::Host(count) => {
                count.look_up(step, |steps| pairs.map(|(beta, power)| (1.0 - beta.powf(steps as f64)).powf(power)))
            }
            Counter::Device(steps) => {
                let bias = |(beta, power): (f64, f64)| (steps.clamp_min(1)? * beta.ln())?.expm1()?.neg()?.pow(power);
                Ok([bias(pairs[0])?, bias(pairs[1])?].map(Input::Tensor))
            }
        }
    }

    /// `first` on the first step, and `later` on the others.
    pub fn pick(&mut self, step: &Step<'_>, first: f64, later: f64) -> Result<Input> {
        match self {
            _ if first == later => Ok(Input::Scalar(first.into())),
            Counter::Host(count) => {
                let [picked, _] = count.look_up(step, |steps| [if steps == 1 { first } else { later }; 2])?;
                Ok(picked)
            }
            Counter::Device(steps) => steps.eq(1)?.choose(first, later).map(Input::Tensor),
        }
    }
}
