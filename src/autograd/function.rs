//! Ops that users define, with their own gradient.

use super::mode::no_grad;
use super::tape::{Gradients, RuleInput};
use crate::error::{Result, ensure};
use crate::layout::Layout;
use crate::site::short_name;
use crate::tensor::args::Tensors;
use crate::tensor::{Tensor, op};

/// An op with a gradient of your own.
///
/// ```
/// # use rushlight::{prelude::*, BackwardContext, ForwardContext, Function};
/// /// Rounds, and passes the gradient straight through where the input is between -1 and 1.
/// struct Quantize;
///
/// impl Function for Quantize {
///     fn forward(&self, context: &mut ForwardContext, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
///         context.save(inputs[0]);
///         Ok(vec![inputs[0].round()?])
///     }
///
///     fn backward(&self, context: &BackwardContext, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
///         Ok(vec![Some((&grads[0] * context.saved()[0].abs()?.le(1.0))?)])
///     }
/// }
///
/// # let device = Device::new()?;
/// let x = Tensor::new([0.4, 2.0], &device)?.requires_grad_(true)?;
/// Quantize.apply(&[&x])?[0].sum(..)?.backward()?;
/// assert_eq!(x.grad().unwrap().to_vec::<f32>()?, [1.0, 0.0]);
/// # Ok::<(), Error>(())
/// ```
pub trait Function: Sized + Send + Sync + 'static {
    /// Computes the results, with recording off. It must not write to an input that needs a gradient.
    fn forward(&self, context: &mut ForwardContext, inputs: &[&Tensor]) -> Result<Vec<Tensor>>;

    /// Gives each input's gradient, or `None`, from that of each result. A result that was not used gets zeros.
    fn backward(&self, context: &BackwardContext<'_>, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>>;

    /// Runs the op and records it under the type's name. Each result has a storage of its own.
    #[track_caller]
    fn apply(self, inputs: impl Tensors) -> Result<Vec<Tensor>> {
        let inputs = inputs.tensors()?;
        op(short_name::<Self>(), || apply(self, &Vec::from_iter(&inputs)))
    }
}

/// Where [`Function::forward`] saves tensors.
#[derive(Debug)]
pub struct ForwardContext {
    saved: Vec<Tensor>,
}

impl ForwardContext {
    /// Keeps a tensor for `backward`, which fails with a version error if the tensor has been changed in place by then.
    pub fn save(&mut self, tensor: &Tensor) {
        self.saved.push(tensor.clone());
    }
}

/// What [`Function::backward`] is told.
#[derive(Debug)]
pub struct BackwardContext<'a> {
    saved: &'a [Tensor],
    wanted: &'a [bool],
}

impl<'a> BackwardContext<'a> {
    pub(crate) fn new(saved: &'a [Tensor], wanted: &'a [bool]) -> Self {
        BackwardContext { saved, wanted }
    }

    /// The tensors that `forward` saved, in order.
    pub fn saved(&self) -> &[Tensor] {
        self.saved
    }

    /// Whether the gradient of input `index` will be used.
    pub fn needs_grad(&self, index: usize) -> bool {
        self.wanted.get(index) == Some(&true)
    }
}

fn apply<F: Function>(function: F, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    let versions: Vec<u64> = inputs.iter().map(|input| input.version()).collect();
    let mut context = ForwardContext { saved: Vec::new() };
    let returned = no_grad(|| function.forward(&mut context, inputs))?;
    for (index, (input, version)) in inputs.iter().zip(versions).enumerate() {
        ensure!(
            !input.is_tracked() || input.version() == version,
            "forward wrote to input {index}, which needs a gradient: write to a copy()"
        );
    }
    let results: Vec<Tensor> = returned.iter().map(|tensor| tensor.cast(tensor.dtype())).collect::<Result<_>>()?;

    // A saved result is the one that the caller gets, so that the caller's writes to it are seen.
    let is = |a: &Tensor, b: &Tensor| a.identity() == b.identity();
    let saves = context.saved.iter().map(|saved| match returned.iter().position(|tensor| is(tensor, saved)) {
        Some(index) if !inputs.iter().any(|input| is(input, saved)) => &results[index],
        _ => saved,
    });
    let likes: Vec<_> =
        results.iter().map(|result| (result.shape().to_vec(), result.dtype(), result.device().clone())).collect();
    let shapes: Vec<Vec<usize>> = inputs.iter().map(|input| input.shape().to_vec()).collect();
    Tensor::joint_gradient(&Vec::from_iter(&results), inputs, &Vec::from_iter(saves), move |call| {
        let grads = call.grads.iter().zip(&likes);
        let grads = grads.map(|(grad, (shape, dtype, device))| {
            grad.as_ref().map_or_else(|| Tensor::zeros(shape, (device, *dtype)), Tensor::copy)
        });
        checked_backward(&function, call, &grads.collect::<Result<Vec<_>>>()?, &shapes)
    });
    Ok(results)
}

fn checked_backward<F: Function>(
    function: &F,
    call: &RuleInput<'_>,
    grads: &[Tensor],
    shapes: &[Vec<usize>],
) -> Result<Gradients> {
    let gradients = function.backward(&BackwardContext { saved: call.saved, wanted: call.wanted }, grads)?;
    let (name, count) = (short_name::<F>(), gradients.len());
    ensure!(count == shapes.len(), "{name}::backward gave {count} gradients for {} inputs", shapes.len());
    for (index, (gradient, shape)) in gradients.iter().zip(shapes).enumerate() {
        let given = gradient.as_ref().map_or(&shape[..], Tensor::shape);
        let fits = Layout::dense(shape).broadcast(given).is_some();
        ensure!(fits, "{name}::backward gave a gradient of shape {given:?} for input {index}, of shape {shape:?}");
    }
    Ok(gradients.into())
}
