//! The relatives of `relu`, and gates.

use crate::autograd::unrecorded;
use crate::dtype::Category;
use crate::error::{Result, ensure};
use crate::options::setters;
use crate::tensor::{Tensor, op};

/// Options for [`Tensor::softplus_with`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SoftplusOptions {
    beta: f64,
    threshold: f64,
}

impl Default for SoftplusOptions {
    fn default() -> Self {
        SoftplusOptions { beta: 1.0, threshold: 20.0 }
    }
}

impl SoftplusOptions {
    /// PyTorch's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// How sharp the bend is: 1 by default.
        beta: f64;
        /// Where `beta * x` is above this, the result is `x`: 20 by default.
        threshold: f64;
    }
}

impl Tensor {
    /// Each positive element, and `slope` times each other one.
    #[track_caller]
    pub fn leaky_relu(&self, slope: f64) -> Result<Tensor> {
        op("leaky_relu", || self.activation(|x| x.gt(0)?.choose(x, x * slope), move |x| x.gt(0)?.choose(1.0, slope)))
    }

    /// [`leaky_relu`](Tensor::leaky_relu) with a learnt slope: one, or one for each channel of `[batch, channels, ..]`.
    #[track_caller]
    pub fn prelu(&self, weight: &Tensor) -> Result<Tensor> {
        op("prelu", || {
            let (x, weight) = (self.lowered()?, weight.lowered()?);
            x.check_float()?;
            x.check_same_dtype(&weight)?;
            ensure!(
                weight.ndim() <= 1 && (weight.numel() == 1 || x.shape().get(1) == Some(&weight.numel())),
                "a weight of shape {:?} doesn't fit the channels of shape {:?}",
                weight.shape(),
                x.shape()
            );
            let slope = if weight.numel() == 1 { weight.reshape(())? } else { weight.along(1, x.ndim())? };
            let result = unrecorded(|| x.gt(0)?.choose(&x, &x * &slope))?;
            result.gradient_for(&x, [&x, &slope], |grad, [x, slope]| x.gt(0)?.choose(grad, grad * slope));
            result.gradient_for(&slope, [&x], |grad, [x]| x.gt(0)?.choose(0.0, grad * x));
            Ok(result)
        })
    }

    /// Each positive element, and `alpha * (exp(x) - 1)` for each other one.
    #[track_caller]
    pub fn elu(&self, alpha: f64) -> Result<Tensor> {
        let slope = move |x: &Tensor| x.gt(0)?.choose(1.0, x.clamp_max(0)?.exp()? * alpha);
        op("elu", || self.activation(|x| x.gt(0)?.choose(x, x.expm1()? * alpha), slope))
    }

    /// [`elu`](Tensor::elu) with a continuous slope: `alpha * (exp(x / alpha) - 1)` below zero.
    #[track_caller]
    pub fn celu(&self, alpha: f64) -> Result<Tensor> {
        op("celu", || {
            ensure!(alpha != 0.0, "alpha can't be 0");
            self.activation(
                |x| x.gt(0)?.choose(x, (x / alpha)?.expm1()? * alpha),
                move |x| (x.clamp_max(0)? / alpha)?.exp(),
            )
        })
    }

    /// [`elu`](Tensor::elu), scaled so that a deep network keeps the mean and variance of its activations.
    #[track_caller]
    pub fn selu(&self) -> Result<Tensor> {
        op("selu", || self.elu(1.673_263_242_354_377_2)? * 1.050_700_987_355_480_5)
    }

    /// [`leaky_relu`](Tensor::leaky_relu) with a random slope in `lower..upper` for each element. It is always on, so for
    /// evaluation take `leaky_relu` with their mean.
    #[track_caller]
    pub fn rrelu(&self, lower: f64, upper: f64) -> Result<Tensor> {
        op("rrelu", || {
            self.check_float()?;
            self * self.gt(0)?.choose(1.0, self.zeros_like()?.uniform_(lower, upper))
        })
    }

    /// Each element that is above `threshold`, and `value` for each other one.
    #[track_caller]
    pub fn threshold(&self, threshold: f64, value: f64) -> Result<Tensor> {
        op("threshold", || self.masked_fill(&self.le(threshold)?, value))
    }

    /// Each element that is further than `lambda` from zero, and zero for each other one.
    #[track_caller]
    pub fn hardshrink(&self, lambda: f64) -> Result<Tensor> {
        op("hardshrink", || self.activation(|x| x.abs()?.le(lambda)?.choose(0.0, x), move |x| x.abs()?.gt(lambda)))
    }

    /// Each element, moved by up to `lambda` towards zero.
    #[track_caller]
    pub fn softshrink(&self, lambda: f64) -> Result<Tensor> {
        op("softshrink", || {
            ensure!(lambda >= 0.0, "lambda can't be {lambda}");
            self.activation(|x| x - x.clamp(-lambda, lambda), move |x| x.abs()?.gt(lambda))
        })
    }

    /// `x - tanh(x)` for each element.
    #[track_caller]
    pub fn tanhshrink(&self) -> Result<Tensor> {
        op("tanhshrink", || {
            self.to_dtype(self.dtype().or_float())?.activation(|x| x - x.tanh(), |x| x.tanh()?.square())
        })
    }

    /// `x / (1 + |x|)` for each element.
    #[track_caller]
    pub fn softsign(&self) -> Result<Tensor> {
        let slope = |x: &Tensor| (x.abs()? + 1.0)?.square()?.reciprocal();
        op("softsign", || self.to_dtype(self.dtype().or_float())?.activation(|x| x / (x.abs()? + 1.0), slope))
    }

    /// `log(1 + exp(x))` for each element, computed without overflow.
    #[track_caller]
    pub fn softplus(&self) -> Result<Tensor> {
        op("softplus", || self.widened()?.activation(|x| x.relu()? + x.abs()?.neg()?.exp()?.log1p(), |x| x.sigmoid()))
    }

    /// `softplus(beta * x) / beta` for each element.
    #[track_caller]
    pub fn softplus_with(&self, options: SoftplusOptions) -> Result<Tensor> {
        op("softplus", || {
            let SoftplusOptions { beta, threshold } = options;
            let value = |x: &Tensor| (x * beta)?.gt(threshold)?.choose(x, (x * beta)?.softplus()? / beta);
            self.widened()?.activation(value, move |x| (x * beta)?.gt(threshold)?.choose(1.0, (x * beta)?.sigmoid()))
        })
    }

    /// `log(sigmoid(x))` for each element, computed without underflow.
    #[track_caller]
    pub fn logsigmoid(&self) -> Result<Tensor> {
        op("logsigmoid", || self.activation(|x| x.neg()?.softplus()?.neg(), |x| x.neg()?.sigmoid()))
    }

    /// `x * tanh(softplus(x))` for each element.
    #[track_caller]
    pub fn mish(&self) -> Result<Tensor> {
        let slope = |x: &Tensor| {
            let gate = x.softplus()?.tanh()?;
            &gate + x * x.sigmoid() * (1.0 - gate.square()?)?
        };
        op("mish", || self.activation(|x| x * x.softplus()?.tanh(), slope))
    }

    /// Each element, brought into `min..=max`. Unlike [`clamp`](Tensor::clamp), it has no gradient at the bounds.
    #[track_caller]
    pub fn hardtanh(&self, min: f64, max: f64) -> Result<Tensor> {
        op("hardtanh", || {
            ensure!(min <= max, "the lower bound {min} is not below the upper bound {max}");
            if self.dtype().category() == Category::Integer {
                return self.clamp(min as i64, max as i64);
            }
            self.activation(|x| x.clamp(min, max), move |x| x.between(min, max))
        })
    }

    /// Each element, brought into `0..=6`.
    #[track_caller]
    pub fn relu6(&self) -> Result<Tensor> {
        op("relu6", || self.hardtanh(0.0, 6.0))
    }

    /// `relu6(x + 3) / 6` for each element.
    #[track_caller]
    pub fn hardsigmoid(&self) -> Result<Tensor> {
        op("hardsigmoid", || self.activation(|x| (x + 3.0)?.relu6()? / 6.0, |x| x.between(-3.0, 3.0)? / 6.0))
    }

    /// `x * hardsigmoid(x)` for each element.
    #[track_caller]
    pub fn hardswish(&self) -> Result<Tensor> {
        let slope = |x: &Tensor| x.between(-3.0, 3.0)?.choose((x / 3.0)? + 0.5, x.gt(0));
        op("hardswish", || self.activation(|x| x * x.hardsigmoid(), slope))
    }

    /// The first half of `dim` times the sigmoid of the second half.
    #[track_caller]
    pub fn glu(&self, dim: isize) -> Result<Tensor> {
        op("glu", || {
            self.check_float()?;
            let size = self.size(dim)?;
            ensure!(size.is_multiple_of(2), "dimension {dim} of shape {:?} can't be halved", self.shape());
            let (value, gate) = (self.narrow(dim, 0, size / 2)?, self.narrow(dim, size / 2, size / 2)?);
            let result = unrecorded(|| &value * gate.sigmoid())?;
            result.gradient_for(&value, [&gate], |grad, [gate]| grad * gate.sigmoid());
            result.gradient_for(&gate, [&value, &gate], |grad, [value, gate]| {
                let open = gate.sigmoid()?;
                grad * value * &open * (1.0 - &open)?
            });
            Ok(result)
        })
    }

    /// Whether each element lies strictly between the two.
    pub(super) fn between(&self, low: f64, high: f64) -> Result<Tensor> {
        self.gt(low)?.logical_and(&self.lt(high)?)
    }
}

in_place! {
    leaky_relu_ = leaky_relu(slope: f64);
    prelu_ = prelu(weight: &Tensor);
    elu_ = elu(alpha: f64);
    celu_ = celu(alpha: f64);
    selu_ = selu();
    threshold_ = threshold(threshold: f64, value: f64);
    softplus_ = softplus();
    logsigmoid_ = logsigmoid();
    mish_ = mish();
    hardtanh_ = hardtanh(min: f64, max: f64);
    relu6_ = relu6();
    hardsigmoid_ = hardsigmoid();
    hardswish_ = hardswish();
}
