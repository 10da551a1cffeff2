//! The relatives of `relu`, and gates.

use crate::autograd::unrecorded;
use crate::error::{Result, ensure};
use crate::tensor::{Tensor, op};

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

    /// `log(1 + exp(x))` for each element, computed without overflow.
    #[track_caller]
    pub fn softplus(&self) -> Result<Tensor> {
        op("softplus", || self.widened()?.activation(|x| x.relu()? + x.abs()?.neg()?.exp()?.log1p(), |x| x.sigmoid()))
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
    softplus_ = softplus();
    logsigmoid_ = logsigmoid();
    mish_ = mish();
    hardtanh_ = hardtanh(min: f64, max: f64);
    relu6_ = relu6();
    hardsigmoid_ = hardsigmoid();
    hardswish_ = hardswish();
}
