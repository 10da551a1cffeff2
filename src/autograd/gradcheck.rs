//! Compares gradients with finite differences.

use std::panic::Location;

use super::mode::{enable_grad, no_grad};
use super::{BackwardOptions, grad_with};
use crate::dtype::DType;
use crate::error::{Error, Result, ensure};
use crate::generator::{Draw, Generator, record_draws, replay_draws};
use crate::options::setters;
use crate::site::{Site, in_op};
use crate::tensor::Tensor;
use crate::tensor::args::Tensors;

/// Options for [`gradcheck_with`]. The defaults suit `f32` functions of inputs around 1.
#[derive(Clone, Debug)]
#[must_use]
pub struct GradcheckOptions {
    eps: f64,
    rtol: f64,
    atol: f64,
    max_elements: usize,
}

impl Default for GradcheckOptions {
    fn default() -> Self {
        GradcheckOptions { eps: 1e-2, rtol: 1e-2, atol: 2e-3, max_elements: 256 }
    }
}

/// Checks the gradient of `function` with respect to each input that needs one, against finite differences.
///
/// It takes a random weighted sum of the result, and fails with [`Error::GradientMismatch`]. The inputs don't change,
/// and every call gets the same random numbers.
///
/// ```
/// # use rushlight::{prelude::*, gradcheck};
/// # let device = Device::new()?;
/// let x = Tensor::randn([3, 4], &device)?.requires_grad_(true)?;
/// gradcheck(|x| x[0].softmax(1), &x)?;
/// assert!(gradcheck(|x| &x[0] * x[0].detach(), &x).is_err());
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn gradcheck(function: impl Fn(&[Tensor]) -> Result<Tensor>, inputs: impl Tensors) -> Result<()> {
    gradcheck_with(function, inputs, GradcheckOptions::new())
}

/// [`gradcheck`], with options.
#[track_caller]
pub fn gradcheck_with(
    function: impl Fn(&[Tensor]) -> Result<Tensor>,
    inputs: impl Tensors,
    options: GradcheckOptions,
) -> Result<()> {
    options.run(function, &Vec::from_iter(&inputs.tensors()?))
}

impl GradcheckOptions {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The step of the central differences: 0.01. Where it fails, a quarter and a sixteenth of it are tried, since
        /// it may have crossed a kink.
        eps: f64;
        /// The tolerance for each unit of the difference quotient's magnitude: 0.01.
        rtol: f64;
        /// The tolerance that is added to that: 0.002.
        atol: f64;
        /// The most elements of each input that are checked, evenly spread: 256.
        max_elements: usize;
    }

    #[track_caller]
    fn run(&self, function: impl Fn(&[Tensor]) -> Result<Tensor>, inputs: &[&Tensor]) -> Result<()> {
        let site = in_op("gradcheck", Location::caller(), || {
            ensure!(self.eps > 0.0 && self.max_elements > 0, "eps and max_elements must be positive");
            ensure!(inputs.iter().any(|input| input.requires_grad()), "no input needs a gradient");
            let narrow = inputs.iter().find(|input| input.requires_grad() && input.dtype() != DType::F32);
            ensure!(
                narrow.is_none(),
                "finite differences need f32 inputs, and one is {:?}",
                narrow.map(|input| input.dtype())
            );
            Ok(Site::current())
        })?;
        let leaves = inputs.iter().map(|input| private(input)?.requires_grad_(input.requires_grad()));
        let leaves: Vec<Tensor> = leaves.collect::<Result<_>>()?;
        let (output, draws) = record_draws(|| enable_grad(|| function(&leaves)));
        let output = output?;
        let weights = (Tensor::rand(output.shape(), (output.device(), &Generator::new(1)))? + 0.5)?;
        let probe = Probe { function: &function, leaves: &leaves, draws: &draws, weights: &weights };

        for (input, leaf) in leaves.iter().enumerate().filter(|(_, leaf)| leaf.requires_grad()) {
            let options = BackwardOptions::new().gradient(&weights).retain_graph(true);
            let gradient = if output.requires_grad() {
                grad_with(&output, [leaf], options)?.remove(0)
            } else {
                leaf.zeros_like()?
            };
            let (gradient, count) = (gradient.to_vec::<f64>()?, leaf.numel().min(self.max_elements));
            let mut suspects: Vec<usize> = (0..count).map(|index| index * leaf.numel() / count).collect();
            let mut mismatches = Vec::new();
            for eps in [self.eps, self.eps / 4.0, self.eps / 16.0] {
                let slopes = probe.slopes(input, &suspects, eps)?;
                let close = |&(element, slope): &(usize, f64)| {
                    (gradient[element] - slope).abs() <= self.atol + self.rtol * slope.abs()
                };
                mismatches = suspects.iter().copied().zip(slopes).filter(|pair| !close(pair)).collect();
                suspects = mismatches.iter().map(|&(element, _)| element).collect();
            }
            if let Some(&(element, numerical)) = mismatches.first() {
                return Err(Error::GradientMismatch { site, input, element, analytical: gradient[element], numerical });
            }
        }
        Ok(())
    }
}

/// A copy whose elements can be changed one by one, in the input's own layout if that allows it.
fn private(input: &Tensor) -> Result<Tensor> {
    if input.layout().overlaps() { input.cast(input.dtype()) } else { Ok(input.snapshot()) }
}

struct Probe<'a> {
    function: &'a dyn Fn(&[Tensor]) -> Result<Tensor>,
    leaves: &'a [Tensor],
    draws: &'a [Draw],
    weights: &'a Tensor,
}

impl Probe<'_> {
    /// The central difference quotient of the weighted result at each of an input's `elements`.
    fn slopes(&self, input: usize, elements: &[usize], eps: f64) -> Result<Vec<f64>> {
        let slope = |&element: &usize| {
            let change = (self.moved(input, element, eps)? - self.moved(input, element, -eps))?;
            no_grad(|| (change * self.weights)?.sum(..)? / (2.0 * eps))
        };
        let slopes: Vec<Tensor> = elements.iter().map(slope).collect::<Result<_>>()?;
        if slopes.is_empty() { Ok(Vec::new()) } else { Tensor::stack(&slopes, 0)?.to_vec() }
    }

    /// The result with one element moved. Recording stays on, since the function may itself take a gradient.
    fn moved(&self, input: usize, mut element: usize, by: f64) -> Result<Tensor> {
        let inputs: Vec<Tensor> = self.leaves.iter().map(Tensor::snapshot).collect();
        let mut cell = inputs[input].clone();
        for &size in inputs[input].shape().iter().rev() {
            cell = cell.select(-1, element % size)?;
            element /= size;
        }
        cell.add_(by)?;
        for (copy, leaf) in inputs.iter().zip(self.leaves) {
            copy.requires_grad_(leaf.requires_grad())?;
        }
        replay_draws(self.draws.to_vec(), || enable_grad(|| (self.function)(&inputs)))?.detach().to_dtype(DType::F32)
    }
}
