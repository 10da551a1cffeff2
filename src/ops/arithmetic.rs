//! Arithmetic on two broadcast operands.

use crate::dtype::{DType, Scalar};
use crate::error::{Result, ensure, invalid};
use crate::graph::Primitive;
use crate::tensor::args::Operand;
use crate::tensor::args::sealed::Input;
use crate::tensor::{Arg, Tensor, map, op, promote};

/// How [`Tensor::div_with`] makes a quotient whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rounding {
    /// Towards zero, as Rust's `/` does for integers.
    Trunc,
    /// Down, as [`floor_divide`](Tensor::floor_divide) does.
    Floor,
}

/// Applies `primitive` in the promoted type, unrecorded.
pub(super) fn binary<'a>(primitive: Primitive, a: impl Into<Arg<'a>>, b: impl Into<Arg<'a>>) -> Result<Tensor> {
    let (a, b) = (a.into(), b.into());
    let dtype = promote(a, b);
    map(primitive, &[a, b], dtype, dtype)
}

/// Like `binary`, for a function that has fractional results.
pub(super) fn fractional<'a>(primitive: Primitive, a: impl Into<Arg<'a>>, b: impl Into<Arg<'a>>) -> Result<Tensor> {
    let (a, b) = (a.into(), b.into());
    let dtype = promote(a, b).or_float();
    map(primitive, &[a, b], dtype, dtype)
}

impl Tensor {
    /// `self + other`.
    #[track_caller]
    pub fn add(&self, other: impl Operand) -> Result<Tensor> {
        op("add", || {
            let other = other.input()?;
            let result = binary(Primitive::Add, self, &other)?;
            for input in [Some(self), other.tensor()].into_iter().flatten() {
                result.gradient_for(input, [], |grad, []| Ok(grad.clone()));
            }
            Ok(result)
        })
    }

    /// `self - other`.
    #[track_caller]
    pub fn sub(&self, other: impl Operand) -> Result<Tensor> {
        op("sub", || subtract(&Input::Tensor(self.clone()), &other.input()?))
    }

    /// `other - self`.
    #[track_caller]
    pub fn rsub(&self, other: impl Operand) -> Result<Tensor> {
        op("rsub", || subtract(&other.input()?, &Input::Tensor(self.clone())))
    }

    /// `self * other`.
    #[track_caller]
    pub fn mul(&self, other: impl Operand) -> Result<Tensor> {
        op("mul", || {
            let other = other.input()?;
            let result = binary(Primitive::Mul, self, &other)?;
            match other {
                Input::Tensor(other) => {
                    result.gradient_for(self, [&other], |grad, [other]| grad * other);
                    result.gradient_for(&other, [self], |grad, [x]| grad * x);
                }
                Input::Scalar(factor) => {
                    result.gradient_for(self, [], move |grad, []| grad * factor);
                    result.count_as_saving();
                }
            }
            Ok(result)
        })
    }

    /// `self / other`. Integers are divided as floats.
    #[track_caller]
    pub fn div(&self, other: impl Operand) -> Result<Tensor> {
        op("div", || {
            let other = other.input()?;
            let result = fractional(Primitive::Div, self, &other)?;
            match other {
                Input::Tensor(other) => {
                    result.gradient_for(self, [&other], |grad, [b]| grad / b);
                    result.gradient_for(&other, [self, &other], |grad, [a, b]| grad.neg() * (a / b / b)?);
                }
                Input::Scalar(divisor) => {
                    result.gradient_for(self, [], move |grad, []| grad / divisor);
                    result.count_as_saving();
                }
            }
            Ok(result)
        })
    }

    /// `self / other` as a whole number. Integers stay integers.
    #[track_caller]
    pub fn div_with(&self, other: impl Operand, rounding: Rounding) -> Result<Tensor> {
        op("div", || {
            let other = other.input()?;
            match rounding {
                Rounding::Floor => self.floor_divide(&other),
                Rounding::Trunc if promote(self.into(), (&other).into()).is_float() => self.div(&other)?.trunc(),
                Rounding::Trunc => (self - self.fmod(&other))?.floor_divide(&other),
            }
        })
    }

    /// Each element to the power of `exponent`.
    #[track_caller]
    pub fn pow(&self, exponent: impl Operand) -> Result<Tensor> {
        op("pow", || {
            let exponent = exponent.input()?;
            let base = self.widened()?;
            let exponent = match exponent {
                Input::Scalar(exponent) => return base.pow_scalar(exponent),
                Input::Tensor(exponent) => exponent.widened()?,
            };
            let result = binary(Primitive::Pow, &base, &exponent)?;
            result.gradient_for(&base, [&base, &exponent], |grad, [a, b]| {
                (grad * b * a.pow(b - 1.0)?)?.masked_fill(&b.eq(0)?, 0.0)
            });
            result.gradient_for(&exponent, [&base, &exponent, &result], |grad, [a, b, y]| {
                grad * (y * a.log())?.masked_fill(&a.eq(0)?.logical_and(&b.ge(0)?)?, 0.0)
            });
            Ok(result)
        })
    }

    /// `self / other`, rounded down. An integer divided by zero is a fault, which the next read reports.
    #[track_caller]
    pub fn floor_divide(&self, other: impl Operand) -> Result<Tensor> {
        op("floor_divide", || {
            let other = other.input()?;
            let result = self.whole_division(Primitive::FloorDivide, &other)?;
            for input in [Some(self), other.tensor()].into_iter().flatten() {
                result.gradient_for(input, [], |grad, []| grad.zeros_like());
            }
            Ok(result)
        })
    }

    /// What [`floor_divide`](Tensor::floor_divide) leaves over, with the sign of `other`: Python's `%`.
    #[track_caller]
    pub fn remainder(&self, other: impl Operand) -> Result<Tensor> {
        op("remainder", || self.left_over(Primitive::Remainder, other.input()?, |a, b| a.floor_divide(b)))
    }

    /// What a division that rounds towards zero leaves over, with the sign of `self`: Rust's `%`.
    #[track_caller]
    pub fn fmod(&self, other: impl Operand) -> Result<Tensor> {
        op("fmod", || self.left_over(Primitive::Fmod, other.input()?, |a, b| (a / b)?.trunc()))
    }

    /// The larger of each pair of elements. NaN wins.
    #[track_caller]
    pub fn maximum(&self, other: impl Operand) -> Result<Tensor> {
        op("maximum", || self.extremum(Primitive::Maximum, other.input()?, |a, b| a.lt(b)))
    }

    /// The smaller of each pair of elements. NaN wins.
    #[track_caller]
    pub fn minimum(&self, other: impl Operand) -> Result<Tensor> {
        op("minimum", || self.extremum(Primitive::Minimum, other.input()?, |a, b| a.gt(b)))
    }

    /// Each element, brought into `min..=max`. A bound is a number, or a tensor that broadcasts.
    #[track_caller]
    pub fn clamp(&self, min: impl Operand, max: impl Operand) -> Result<Tensor> {
        op("clamp", || self.bounded(Some(min.input()?), Some(max.input()?)))
    }

    /// Each element, raised to at least `min`.
    #[track_caller]
    pub fn clamp_min(&self, min: impl Operand) -> Result<Tensor> {
        op("clamp_min", || self.bounded(Some(min.input()?), None))
    }

    /// Each element, lowered to at most `max`.
    #[track_caller]
    pub fn clamp_max(&self, max: impl Operand) -> Result<Tensor> {
        op("clamp_max", || self.bounded(None, Some(max.input()?)))
    }

    /// `self + weight * (end - self)`.
    #[track_caller]
    pub fn lerp(&self, end: &Tensor, weight: impl Operand) -> Result<Tensor> {
        op("lerp", || self + (end - self)? * weight)
    }

    fn whole_division(&self, primitive: Primitive, other: &Input) -> Result<Tensor> {
        let dtype = promote(self.into(), other.into());
        ensure!(dtype != DType::Bool, "it is not defined for bool");
        ensure!(
            dtype.is_float() || !matches!(other, Input::Scalar(n) if n.to_f64() == 0.0),
            "integers can't be divided by 0"
        );
        let result = binary(primitive, self, other)?;
        match other.tensor().filter(|_| !dtype.is_float() && result.numel() > 0) {
            Some(divisor) => {
                result.unless_any(&divisor.to_dtype(dtype)?.eq(0)?, invalid!("an integer was divided by 0"))
            }
            None => Ok(result),
        }
    }

    fn left_over(
        &self,
        primitive: Primitive,
        other: Input,
        quotient: fn(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let result = self.whole_division(primitive, &other)?;
        result.gradient_for(self, [], |grad, []| Ok(grad.clone()));
        if let Some(other) = other.tensor() {
            result.gradient_for(other, [self, other], move |grad, [a, b]| grad.neg()? * quotient(a, b));
        }
        Ok(result)
    }

    fn pow_scalar(&self, exponent: Scalar) -> Result<Tensor> {
        let (dtype, n) = (promote(self.into(), Arg::Scalar(exponent)), exponent.to_f64());
        ensure!(dtype.is_float() || n >= 0.0, "integers can't be raised to the negative power {exponent}");
        // Small literal exponents are worth a kernel of their own.
        let x = self.cast(dtype)?;
        let result = match n {
            1.0 => x,
            2.0 => binary(Primitive::Mul, &x, &x)?,
            3.0 => binary(Primitive::Mul, &binary(Primitive::Mul, &x, &x)?, &x)?,
            0.5 => x.map(Primitive::Sqrt, dtype)?,
            -0.5 => x.map(Primitive::Rsqrt, dtype)?,
            -1.0 => x.map(Primitive::Reciprocal, dtype)?,
            _ => binary(Primitive::Pow, &x, Arg::Scalar(exponent))?,
        };
        result.gradient_for(
            self,
            [self],
            move |grad, [x]| if n == 0.0 { grad.zeros_like() } else { grad * (x.pow(n - 1.0)? * n) },
        );
        Ok(result)
    }

    /// `loses(a, b)` is true where `a` is not chosen. A tie shares the gradient.
    fn extremum(
        &self,
        primitive: Primitive,
        other: Input,
        loses: fn(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let other = match other {
            Input::Tensor(other) => other,
            Input::Scalar(value) => Tensor::full([], value, (self.device(), promote(self.into(), Arg::Scalar(value))))?,
        };
        let result = binary(primitive, self, &other)?;
        for (own, rival) in [(self, &other), (&other, self)] {
            result.gradient_for(own, [own, rival], move |grad, [own, rival]| {
                own.eq(rival)?.choose(grad * 0.5, grad)?.masked_fill(&loses(own, rival)?, 0.0)
            });
        }
        Ok(result)
    }

    fn bounded(&self, min: Option<Input>, max: Option<Input>) -> Result<Tensor> {
        let mut result = self.clone();
        for (primitive, bound) in [(Primitive::Maximum, &min), (Primitive::Minimum, &max)] {
            let Some(bound) = bound else { continue };
            // An integer bound outside the dtype would wrap.
            let dtype = promote((&result).into(), bound.into());
            if let Input::Scalar(bound) = bound {
                ensure!(bound.bits(dtype).is_some(), "the bound {bound} doesn't fit in {dtype}");
            }
            result = binary(primitive, &result, bound)?;
        }
        let bounds = [
            min.unwrap_or(Input::Scalar(f64::NEG_INFINITY.into())),
            max.unwrap_or(Input::Scalar(f64::INFINITY.into())),
        ];
        if let [Input::Scalar(min), Input::Scalar(max)] = bounds {
            result.gradient_for(self, [self], move |grad, [x]| x.ge(min)?.logical_and(&x.le(max)?)?.choose(grad, 0.0));
        } else if result.dtype().is_float() {
            let [min, max] = bounds.map(|bound| result.source_of(bound, &[]));
            let saves @ [_, min, max] = [self, &min?, &max?];
            result.gradient_for(self, saves, |grad, [x, min, max]| {
                x.ge(min)?.logical_and(&x.le(max)?)?.choose(grad, 0.0)
            });
            result.gradient_for(min, saves, |grad, [x, min, max]| {
                x.lt(min)?.logical_and(&min.lt(max)?)?.choose(grad, 0.0)
            });
            result.gradient_for(max, saves, |grad, [x, min, max]| {
                x.gt(max)?.logical_or(&max.lt(min)?)?.choose(grad, 0.0)
            });
        }
        Ok(result)
    }
}

fn subtract(a: &Input, b: &Input) -> Result<Tensor> {
    ensure!(promote(a.into(), b.into()) != DType::Bool, "it is not defined for bool: use logical_xor or logical_not");
    let result = binary(Primitive::Sub, a, b)?;
    if let Some(a) = a.tensor() {
        result.gradient_for(a, [], |grad, []| Ok(grad.clone()));
    }
    if let Some(b) = b.tensor() {
        result.gradient_for(b, [], |grad, []| grad.neg());
    }
    Ok(result)
}

in_place! {
    add_ = add(other: impl Operand);
    sub_ = sub(other: impl Operand);
    mul_ = mul(other: impl Operand);
    div_ = div(other: impl Operand);
    pow_ = pow(exponent: impl Operand);
    floor_divide_ = floor_divide(other: impl Operand);
    remainder_ = remainder(other: impl Operand);
    fmod_ = fmod(other: impl Operand);
    maximum_ = maximum(other: impl Operand);
    minimum_ = minimum(other: impl Operand);
    clamp_ = clamp(min: impl Operand, max: impl Operand);
    clamp_min_ = clamp_min(min: impl Operand);
    clamp_max_ = clamp_max(max: impl Operand);
    lerp_ = lerp(end: &Tensor, weight: impl Operand);
}
