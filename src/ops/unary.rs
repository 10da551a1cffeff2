//! Mathematical functions of one element.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::{Autocast, Primitive};
use crate::tensor::{Tensor, op};

/// The gradient of the input, from that of the result and one saved tensor.
type Rule = fn(&Tensor, &Tensor) -> Result<Tensor>;

impl Tensor {
    /// The op named after `primitive`, a function with fractional results whose gradient `rule` gives from its input.
    #[track_caller]
    pub(super) fn saving_input(&self, primitive: Primitive, rule: Rule) -> Result<Tensor> {
        self.function(primitive, rule, |x, _| x)
    }

    /// The op named after `primitive`, a function with fractional results whose gradient `rule` gives from its result.
    #[track_caller]
    pub(super) fn saving_result(&self, primitive: Primitive, rule: Rule) -> Result<Tensor> {
        self.function(primitive, rule, |_, result| result)
    }

    #[track_caller]
    fn function(
        &self,
        primitive: Primitive,
        rule: Rule,
        saved: for<'a> fn(&'a Tensor, &'a Tensor) -> &'a Tensor,
    ) -> Result<Tensor> {
        op(primitive.name(), || {
            let x = if primitive.autocast() == Autocast::F32 { self.widened()? } else { self.clone() };
            let result = x.map(primitive, x.dtype().or_float())?;
            result.gradient_for(&x, [saved(&x, &result)], move |grad, [saved]| rule(grad, saved));
            Ok(result)
        })
    }

    /// The op named after `primitive`, which rounds floats and leaves integers as they are.
    #[track_caller]
    fn rounding(&self, primitive: Primitive) -> Result<Tensor> {
        op(primitive.name(), || {
            let result =
                if self.dtype().is_float() { self.map(primitive, self.dtype())? } else { self.cast(self.dtype())? };
            result.gradient_for(self, [], |grad, []| grad.zeros_like());
            Ok(result)
        })
    }

    pub(super) fn check_number(&self) -> Result<()> {
        ensure!(self.dtype() != DType::Bool, "it is not defined for bool: use a logical op, or convert with to_dtype");
        Ok(())
    }

    /// The negative of each element.
    #[track_caller]
    pub fn neg(&self) -> Result<Tensor> {
        op("neg", || {
            self.check_number()?;
            let result = self.map(Primitive::Neg, self.dtype())?;
            result.gradient_for(self, [], |grad, []| grad.neg());
            Ok(result)
        })
    }

    /// The absolute value of each element.
    #[track_caller]
    pub fn abs(&self) -> Result<Tensor> {
        op("abs", || {
            self.check_number()?;
            let result = self.map(Primitive::Abs, self.dtype())?;
            result.gradient_for(self, [self], |grad, [x]| grad * x.sign());
            Ok(result)
        })
    }

    /// -1, 0 or 1, by the sign of each element. NaN gives 0.
    #[track_caller]
    pub fn sign(&self) -> Result<Tensor> {
        op("sign", || {
            let result = self.map(Primitive::Sign, self.dtype())?;
            result.gradient_for(self, [], |grad, []| grad.zeros_like());
            Ok(result)
        })
    }

    /// Each element, rounded down.
    #[track_caller]
    pub fn floor(&self) -> Result<Tensor> {
        self.rounding(Primitive::Floor)
    }

    /// Each element, rounded up.
    #[track_caller]
    pub fn ceil(&self) -> Result<Tensor> {
        self.rounding(Primitive::Ceil)
    }

    /// Each element, rounded to the nearest whole number, and halves to the even one.
    #[track_caller]
    pub fn round(&self) -> Result<Tensor> {
        self.rounding(Primitive::Round)
    }

    /// [`round`](Tensor::round), to so many `decimals`. A negative number rounds to tens, hundreds and so on.
    #[track_caller]
    pub fn round_with(&self, decimals: i32) -> Result<Tensor> {
        op("round", || {
            let scale = 10f64.powf(f64::from(decimals).abs());
            ensure!((scale as f32).is_finite(), "{decimals} decimals are beyond the range of a float");
            let rounded =
                |x: &Tensor| if decimals < 0 { (x / scale)?.round()? * scale } else { (x * scale)?.round()? / scale };
            self.activation(rounded, Tensor::zeros_like)
        })
    }

    /// Each element, rounded towards zero.
    #[track_caller]
    pub fn trunc(&self) -> Result<Tensor> {
        self.rounding(Primitive::Trunc)
    }

    /// The square of each element.
    #[track_caller]
    pub fn square(&self) -> Result<Tensor> {
        op("square", || self.pow(2))
    }

    /// The square root of each element.
    #[track_caller]
    pub fn sqrt(&self) -> Result<Tensor> {
        self.saving_result(Primitive::Sqrt, |grad, y| grad / (y * 2.0))
    }

    /// One over the square root of each element.
    #[track_caller]
    pub fn rsqrt(&self) -> Result<Tensor> {
        self.saving_result(Primitive::Rsqrt, |grad, y| grad * -0.5 * y.pow(3)?)
    }

    /// One over each element.
    #[track_caller]
    pub fn reciprocal(&self) -> Result<Tensor> {
        self.saving_result(Primitive::Reciprocal, |grad, y| grad.neg() * y.square()?)
    }

    /// e to the power of each element.
    #[track_caller]
    pub fn exp(&self) -> Result<Tensor> {
        self.saving_result(Primitive::Exp, |grad, y| grad * y)
    }

    /// 2 to the power of each element.
    #[track_caller]
    pub fn exp2(&self) -> Result<Tensor> {
        self.saving_result(Primitive::Exp2, |grad, y| grad * (y * LN_2))
    }

    /// `exp(x) - 1`, accurate near zero.
    #[track_caller]
    pub fn expm1(&self) -> Result<Tensor> {
        self.saving_result(Primitive::Expm1, |grad, y| grad * (y + 1.0))
    }

    /// The natural logarithm of each element.
    #[track_caller]
    pub fn log(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Log, |grad, x| grad / x)
    }

    /// The base-2 logarithm of each element.
    #[track_caller]
    pub fn log2(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Log2, |grad, x| grad / (x * LN_2))
    }

    /// The base-10 logarithm of each element.
    #[track_caller]
    pub fn log10(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Log10, |grad, x| grad / (x * LN_10))
    }

    /// `log(1 + x)`, accurate near zero.
    #[track_caller]
    pub fn log1p(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Log1p, |grad, x| grad / (x + 1.0))
    }

    /// The error function of each element.
    #[track_caller]
    pub fn erf(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Erf, |grad, x| grad * FRAC_2_SQRT_PI * x.square()?.neg()?.exp()?)
    }

    /// The inverse of [`erf`](Tensor::erf) for each element.
    #[track_caller]
    pub fn erfinv(&self) -> Result<Tensor> {
        self.saving_input(Primitive::Erfinv, |grad, x| grad / FRAC_2_SQRT_PI * x.erfinv()?.square()?.exp()?)
    }
}

in_place! {
    neg_ = neg();
    abs_ = abs();
    sign_ = sign();
    floor_ = floor();
    ceil_ = ceil();
    round_ = round();
    trunc_ = trunc();
    square_ = square();
    sqrt_ = sqrt();
    rsqrt_ = rsqrt();
    reciprocal_ = reciprocal();
    exp_ = exp();
    exp2_ = exp2();
    expm1_ = expm1();
    log_ = log();
    log2_ = log2();
    log10_ = log10();
    log1p_ = log1p();
    erf_ = erf();
    erfinv_ = erfinv();
}
