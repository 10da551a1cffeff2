//! Circular and hyperbolic functions.

use super::arithmetic::fractional;
use crate::error::Result;
use crate::graph::Primitive;
use crate::tensor::args::Operand;
use crate::tensor::{Tensor, op};

impl Tensor {
    /// The sine of each element.
    #[track_caller]
    pub fn sin(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Sin, |grad, x| grad * x.cos())
    }

    /// The cosine of each element.
    #[track_caller]
    pub fn cos(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Cos, |grad, x| grad * x.sin()?.neg())
    }

    /// The tangent of each element.
    #[track_caller]
    pub fn tan(&self) -> Result<Tensor> {
        self.saving_result(Primitive::Tan, |grad, y| grad * (y.square()? + 1.0))
    }

    /// The angle whose sine is each element.
    #[track_caller]
    pub fn asin(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Asin, |grad, x| grad * (1.0 - x.square()?)?.rsqrt())
    }

    /// The angle whose cosine is each element.
    #[track_caller]
    pub fn acos(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Acos, |grad, x| grad * (1.0 - x.square()?)?.rsqrt()?.neg())
    }

    /// The angle whose tangent is each element.
    #[track_caller]
    pub fn atan(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Atan, |grad, x| grad / (x.square()? + 1.0))
    }

    /// The angle of each point `(x, self)`, between -π and π.
    #[track_caller]
    pub fn atan2(&self, x: &Tensor) -> Result<Tensor> {
        op("atan2", || {
            let result = fractional(Primitive::Atan2, self, x)?;
            let over_squared_radius = |grad: &Tensor, y: &Tensor, x: &Tensor| {
                let squared = (y.square()? + x.square())?;
                grad / squared.eq(0)?.choose(1.0, squared)
            };
            result.gradient_for(self, [self, x], move |grad, [y, x]| over_squared_radius(grad, y, x) * x);
            result.gradient_for(x, [self, x], move |grad, [y, x]| over_squared_radius(grad, y, x)?.neg() * y);
            Ok(result)
        })
    }

    /// `sqrt(self² + other²)`, computed without overflow.
    #[track_caller]
    pub fn hypot(&self, other: impl Operand) -> Result<Tensor> {
        op("hypot", || {
            let other = other.input()?;
            let result = fractional(Primitive::Hypot, self, &other)?;
            for leg in [Some(self), other.tensor()].into_iter().flatten() {
                result.gradient_for(leg, [leg, &result], |grad, [leg, y]| grad * (leg / y));
            }
            Ok(result)
        })
    }

    /// The hyperbolic sine of each element.
    #[track_caller]
    pub fn sinh(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Sinh, |grad, x| grad * x.cosh())
    }

    /// The hyperbolic cosine of each element.
    #[track_caller]
    pub fn cosh(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Cosh, |grad, x| grad * x.sinh())
    }

    /// The hyperbolic tangent of each element.
    #[track_caller]
    pub fn tanh(&self) -> Result<Tensor> {
        self.saving_result(Primitive::Tanh, |grad, y| grad * (1.0 - y.square()?))
    }

    /// The number whose hyperbolic sine is each element.
    #[track_caller]
    pub fn asinh(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Asinh, |grad, x| grad / x.hypot(1.0))
    }

    /// The positive number whose hyperbolic cosine is each element.
    #[track_caller]
    pub fn acosh(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Acosh, |grad, x| grad * ((x - 1.0)? * (x + 1.0))?.rsqrt())
    }

    /// The number whose hyperbolic tangent is each element.
    #[track_caller]
    pub fn atanh(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Atanh, |grad, x| grad / (1.0 - x.square()?))
    }
}

in_place! {
    sin_ = sin();
    cos_ = cos();
    tan_ = tan();
    asin_ = asin();
    acos_ = acos();
    atan_ = atan();
    atan2_ = atan2(x: &Tensor);
    sinh_ = sinh();
    cosh_ = cosh();
    tanh_ = tanh();
    asinh_ = asinh();
    acosh_ = acosh();
    atanh_ = atanh();
    hypot_ = hypot(other: impl Operand);
}
