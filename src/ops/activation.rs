//! Activation functions.

use std::f64::consts::PI;

use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::Primitive;
use crate::tensor::args::keepdim;
use crate::tensor::{Reduced, Tensor, op};

impl Tensor {
    /// An op computed in `f32` by `value`, which saves only its input. `slope` is its derivative there.
    pub(super) fn activation(
        &self,
        value: impl FnOnce(&Tensor) -> Result<Tensor>,
        slope: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Tensor> {
        self.check_float()?;
        let result = self.in_f32(value)?;
        result.gradient_for(self, [self], move |grad, [x]| grad * slope(&x.to_dtype(DType::F32)?));
        Ok(result)
    }

    /// What `value` makes of this tensor as `f32`, unrecorded and in this tensor's dtype.
    pub(super) fn in_f32(&self, value: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        unrecorded(|| value(&self.to_dtype(DType::F32)?)?.to_dtype(self.dtype()))
    }

    /// `max(x, 0)` for each element.
    #[track_caller]
    pub fn relu(&self) -> Result<Tensor> {
        op("relu", || {
            self.check_number()?;
            let result = self.map(Primitive::Relu, self.dtype())?;
            result.gradient_for(self, [&result], |grad, [y]| y.le(0)?.choose(0.0, grad));
            Ok(result)
        })
    }

    /// `1 / (1 + exp(-x))` for each element.
    #[track_caller]
    pub fn sigmoid(&self) -> Result<Tensor> {
        self.saving_result(Primitive::Sigmoid, |grad, y| grad * (1.0 - y) * y)
    }

    /// `x * sigmoid(x)` for each element.
    #[track_caller]
    pub fn silu(&self) -> Result<Tensor> {
        let slope = |x: &Tensor| {
            let gate = x.sigmoid()?;
            &gate * ((x * (1.0 - &gate))? + 1.0)
        };
        op("silu", || self.activation(|x| x * x.sigmoid(), slope))
    }

    /// `x` times the standard normal distribution function at `x`, for each element.
    #[track_caller]
    pub fn gelu(&self) -> Result<Tensor> {
        op("gelu", || self.activation(|x| x * x.ndtr(), |x| x.ndtr()? + x * normal_density(x)))
    }

    /// [`gelu`](Tensor::gelu) by its `tanh` approximation: PyTorch's `approximate="tanh"`.
    #[track_caller]
    pub fn gelu_tanh(&self) -> Result<Tensor> {
        const CUBIC: f64 = 0.044715;
        // (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its accuracy far from zero.
        let gain = 2.0 * (2.0 / PI).sqrt();
        let gate = move |x: &Tensor| (x * ((x.square()? * (gain * CUBIC))? + gain))?.sigmoid();
        let slope = move |x: &Tensor| {
            let gate = gate(x)?;
            &gate + &gate * (1.0 - &gate) * x * ((x.square()? * (3.0 * gain * CUBIC))? + gain)?
        };
        op("gelu_tanh", || self.activation(|x| x * gate(x), slope))
    }

    /// The standard normal distribution function of each element.
    #[track_caller]
    pub fn ndtr(&self) -> Result<Tensor> {
        // PyTorch saves an intermediate, so the input may change. A copy costs nothing until it does.
        op("ndtr", || self.copy()?.saving_input(Primitive::Ndtr, |grad, x| grad * normal_density(x)))
    }

    /// `exp(x) / sum(exp(x))` along `dim`.
    #[track_caller]
    pub fn softmax(&self, dim: isize) -> Result<Tensor> {
        op("softmax", || {
            let x = self.widened()?;
            let result = x.shifted(dim, |shifted| {
                let weights = shifted.exp()?;
                &weights / weights.sum(keepdim(dim))
            })?;
            result.gradient_for(&x, [&result], move |grad, [y]| y * (grad - (grad * y)?.sum(keepdim(dim))));
            Ok(result)
        })
    }

    /// [`softmax`](Tensor::softmax) of the negated elements.
    #[track_caller]
    pub fn softmin(&self, dim: isize) -> Result<Tensor> {
        op("softmin", || self.neg()?.softmax(dim))
    }

    /// The logarithm of [`softmax`](Tensor::softmax), computed without underflow.
    #[track_caller]
    pub fn log_softmax(&self, dim: isize) -> Result<Tensor> {
        op("log_softmax", || {
            let x = self.widened()?;
            let result = x.shifted(dim, |shifted| shifted - shifted.exp()?.sum(keepdim(dim))?.log())?;
            result.gradient_for(&x, [&result], move |grad, [y]| grad - y.exp()? * grad.sum(keepdim(dim)));
            Ok(result)
        })
    }

    /// What `value` makes of this tensor less its maximum along `dim`.
    fn shifted(&self, dim: isize, value: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        self.check_float()?;
        let along = Reduced::new(&keepdim(dim), self.shape())?;
        self.in_f32(|x| if x.numel() == 0 { Ok(x.clone()) } else { value(&(x - x.amax(&along))?) })
    }
}

fn normal_density(x: &Tensor) -> Result<Tensor> {
    (x.square()? * -0.5)?.exp()? * (2.0 * PI).sqrt().recip()
}

in_place! {
    relu_ = relu();
    sigmoid_ = sigmoid();
    silu_ = silu();
    gelu_ = gelu();
    gelu_tanh_ = gelu_tanh();
    ndtr_ = ndtr();
}
