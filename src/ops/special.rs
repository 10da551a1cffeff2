//! The special functions of statistics.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

use super::arithmetic::fractional;
use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::Primitive;
use crate::tensor::args::Operand;
use crate::tensor::args::sealed::Input;
use crate::tensor::{Tensor, op, promote};

impl Tensor {
    /// `1 - erf(x)` for each element, accurate where that is tiny.
    #[track_caller]
    pub fn erfc(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Erfc, |grad, x| grad * -FRAC_2_SQRT_PI * x.square()?.neg()?.exp()?)
    }

    /// The logarithm of the magnitude of the gamma function of each element.
    #[track_caller]
    pub fn lgamma(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Lgamma, |grad, x| grad * x.digamma())
    }

    /// The derivative of [`lgamma`](Tensor::lgamma) at each element.
    #[track_caller]
    pub fn digamma(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Digamma, |grad, x| grad * trigamma(&x.to_dtype(DType::F32)?))
    }

    /// `log(x / (1 - x))` for each element: the inverse of [`sigmoid`](Tensor::sigmoid).
    #[track_caller]
    pub fn logit(&self) -> Result<Tensor> {
        let slope = |x: &Tensor| x.ge(0)?.logical_and(&x.le(1)?)?.choose((x * (1.0 - x))?.reciprocal(), f64::NAN);
        op("logit", || self.to_dtype(self.dtype().or_float())?.activation(|x| (x / (1.0 - x))?.log(), slope))
    }

    /// [`logit`](Tensor::logit) of each element, once that is at least `eps` away from 0 and 1.
    #[track_caller]
    pub fn logit_with(&self, eps: f64) -> Result<Tensor> {
        op("logit", || {
            ensure!((0.0..=0.5).contains(&eps), "eps must be between 0 and 0.5, not {eps}");
            self.to_dtype(DType::F32)?.clamp(eps, 1.0 - eps)?.logit()?.to_dtype(self.dtype().or_float())
        })
    }

    /// `log(exp(self) + exp(other))`, computed without overflow.
    #[track_caller]
    pub fn logaddexp(&self, other: &Tensor) -> Result<Tensor> {
        op("logaddexp", || {
            let result = fractional(Primitive::LogAddExp, self, other)?;
            for (own, rival) in [(self, other), (other, self)] {
                result.gradient_for(own, [own, rival], |grad, [own, rival]| grad * (own - rival)?.sigmoid());
            }
            Ok(result)
        })
    }

    /// `self * log(other)`, and 0 where `self` is, unless `other` is NaN.
    #[track_caller]
    pub fn xlogy(&self, other: impl Operand) -> Result<Tensor> {
        op("xlogy", || {
            let (y, dtype) = self.float_operand(other.input()?)?;
            let logarithm = |y: &Tensor| y.to_dtype(DType::F32)?.log();
            let result = unrecorded(|| {
                self.eq(0)?
                    .logical_and(&y.isnan()?.logical_not()?)?
                    .choose(0.0, self.to_dtype(DType::F32)? * logarithm(&y))?
                    .to_dtype(dtype)
            })?;
            result.gradient_for(self, [self, &y], move |grad, [x, y]| {
                x.eq(0)?.logical_and(&y.le(0)?)?.choose(0.0, grad * logarithm(y))
            });
            result.gradient_for(&y, [self, &y], |grad, [x, y]| grad * x / y);
            Ok(result)
        })
    }

    /// Each element's magnitude, with the sign of `other`'s. Zeros have signs too.
    #[track_caller]
    pub fn copysign(&self, other: impl Operand) -> Result<Tensor> {
        op("copysign", || {
            let other = other.input()?;
            let result = fractional(Primitive::CopySign, self, &other)?;
            result.gradient_for(self, [self, &result], |grad, [x, y]| grad * x.sign() * y.sign()?);
            other.tensor().into_iter().for_each(|other| result.gradient_for(other, [], |grad, []| grad.zeros_like()));
            Ok(result)
        })
    }

    /// `other` as a tensor, and the dtype of a fractional function of the two.
    fn float_operand(&self, other: Input) -> Result<(Tensor, DType)> {
        let dtype = promote(self.into(), (&other).into()).or_float();
        match other {
            Input::Tensor(other) => Ok((other, dtype)),
            Input::Scalar(number) => Ok((Tensor::full([], number, (self.device(), DType::F32))?, dtype)),
        }
    }
}

/// The derivative of `digamma`. Six steps up reach where its asymptotic series holds, and below a half it is reflected.
fn trigamma(x: &Tensor) -> Result<Tensor> {
    let is_reflected = x.lt(0.5)?;
    let positive = is_reflected.choose(1.0 - x, x)?;
    let r = (&positive + 6.0)?.reciprocal()?;
    let z = r.square()?;
    let series = (1.0 / 6.0 - (&z * (1.0 / 30.0 - (&z / 42.0)?))?)?;
    let mut sum = (&r + z * (0.5 + (&r * series)?))?;
    for step in 0..6 {
        sum = (sum + (&positive + step)?.square()?.reciprocal())?;
    }
    let sine = (is_reflected.choose(x - x.round(), 0.5)? * PI)?.sin()?;
    is_reflected.choose(PI * PI / sine.square()? - &sum, &sum)
}

in_place! {
    erfc_ = erfc();
    lgamma_ = lgamma();
    digamma_ = digamma();
    logit_ = logit();
    xlogy_ = xlogy(other: impl Operand);
    copysign_ = copysign(other: impl Operand);
}
