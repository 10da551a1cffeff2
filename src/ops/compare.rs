//! Comparisons, logic, and choosing by a mask.

use half::{bf16, f16};

use crate::dtype::{DType, Scalar};
use crate::error::{Result, ensure};
use crate::graph::Primitive;
use crate::options::setters;
use crate::tensor::args::Operand;
use crate::tensor::{Arg, Tensor, map, op, promote};

macro_rules! comparisons {
    ($($name:ident: $primitive:ident, $symbol:literal,)*) => {
        impl Tensor {$(
            #[doc = concat!("`self ", $symbol, " other` for each element, as `bool`.")]
            #[track_caller]
            pub fn $name(&self, other: impl Operand) -> Result<Tensor> {
                op(stringify!($name), || self.compare(Primitive::$primitive, (&other.input()?).into()))
            }
        )*}
    };
}

comparisons! {
    eq: Eq, "==",
    ne: Ne, "!=",
    lt: Lt, "<",
    le: Le, "<=",
    gt: Gt, ">",
    ge: Ge, ">=",
}

/// Options for [`Tensor::isclose_with`] and [`Tensor::allclose_with`].
#[derive(Clone, Debug)]
#[must_use]
pub struct CloseOptions {
    rtol: f64,
    atol: f64,
    equal_nan: bool,
}

impl Default for CloseOptions {
    fn default() -> Self {
        CloseOptions { rtol: 1e-5, atol: 1e-8, equal_nan: false }
    }
}

impl CloseOptions {
    /// PyTorch's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The tolerance for each unit of the other element's magnitude: 1e-5 by default.
        rtol: f64;
        /// The tolerance that is added to that: 1e-8 by default.
        atol: f64;
        /// Whether NaN is close to NaN.
        equal_nan: bool;
    }
}

impl Tensor {
    fn compare(&self, primitive: Primitive, other: Arg<'_>) -> Result<Tensor> {
        let dtype = promote(self.into(), other);
        // A number is rounded as the tensor's elements were, so that it can equal them.
        let other = match (other, dtype) {
            (Arg::Scalar(value), DType::F16) => Arg::Scalar(Scalar::from(f16::from_f64(value.to_f64()))),
            (Arg::Scalar(value), DType::BF16) => Arg::Scalar(Scalar::from(bf16::from_f64(value.to_f64()))),
            _ => other,
        };
        map(primitive, &[self.into(), other], dtype, DType::Bool)
    }

    /// Whether each element is NaN.
    #[track_caller]
    pub fn isnan(&self) -> Result<Tensor> {
        op("isnan", || map(Primitive::IsNan, &[self.into()], DType::F32, DType::Bool))
    }

    /// Whether each element is infinite.
    #[track_caller]
    pub fn isinf(&self) -> Result<Tensor> {
        op("isinf", || map(Primitive::IsInf, &[self.into()], DType::F32, DType::Bool))
    }

    /// Whether each element is neither infinite nor NaN.
    #[track_caller]
    pub fn isfinite(&self) -> Result<Tensor> {
        op("isfinite", || map(Primitive::IsFinite, &[self.into()], DType::F32, DType::Bool))
    }

    /// Whether each element is within `1e-8 + 1e-5 * |other|` of `other`'s. NaN is close to nothing.
    #[track_caller]
    pub fn isclose(&self, other: &Tensor) -> Result<Tensor> {
        op("isclose", || self.isclose_with(other, CloseOptions::new()))
    }

    /// Whether each element is within `atol + rtol * |other|` of `other`'s.
    #[track_caller]
    pub fn isclose_with(&self, other: &Tensor, options: CloseOptions) -> Result<Tensor> {
        op("isclose", || {
            self.check_same_dtype(other)?;
            let CloseOptions { rtol, atol, equal_nan } = options;
            ensure!(rtol >= 0.0 && atol >= 0.0, "the tolerances {rtol} and {atol} can't be negative");
            let (a, b) = (self.detach().to_dtype(DType::F32)?, other.detach().to_dtype(DType::F32)?);
            let gap = (a - &b)?.abs()?;
            let close =
                gap.le((b.abs()? * rtol)? + atol)?.logical_and(&gap.isfinite()?)?.logical_or(&self.eq(other)?)?;
            if equal_nan { close.logical_or(&self.isnan()?.logical_and(&other.isnan()?)?) } else { Ok(close) }
        })
    }

    /// Whether [`isclose`](Tensor::isclose) holds everywhere. It waits for the device.
    #[track_caller]
    pub fn allclose(&self, other: &Tensor) -> Result<bool> {
        op("allclose", || self.isclose(other)?.all(..)?.item())
    }

    /// Whether [`isclose_with`](Tensor::isclose_with) holds everywhere. It waits for the device.
    #[track_caller]
    pub fn allclose_with(&self, other: &Tensor, options: CloseOptions) -> Result<bool> {
        op("allclose", || self.isclose_with(other, options)?.all(..)?.item())
    }

    /// Whether each element is zero.
    #[track_caller]
    pub fn logical_not(&self) -> Result<Tensor> {
        op("logical_not", || self.eq(0))
    }

    /// Whether both elements are other than zero.
    #[track_caller]
    pub fn logical_and(&self, other: &Tensor) -> Result<Tensor> {
        op("logical_and", || self.to_dtype(DType::Bool)?.mul(other.to_dtype(DType::Bool)))
    }

    /// Whether either element is other than zero.
    #[track_caller]
    pub fn logical_or(&self, other: &Tensor) -> Result<Tensor> {
        op("logical_or", || self.to_dtype(DType::Bool)?.add(other.to_dtype(DType::Bool)))
    }

    /// Whether exactly one element is other than zero.
    #[track_caller]
    pub fn logical_xor(&self, other: &Tensor) -> Result<Tensor> {
        op("logical_xor", || self.to_dtype(DType::Bool)?.ne(other.to_dtype(DType::Bool)))
    }

    /// `if_true` where this `bool` tensor is true, and `if_false` elsewhere: PyTorch's `where`.
    #[doc(alias = "where")]
    #[track_caller]
    pub fn choose(&self, if_true: impl Operand, if_false: impl Operand) -> Result<Tensor> {
        op("choose", || {
            let (a, b) = (if_true.input()?, if_false.input()?);
            ensure!(self.dtype() == DType::Bool, "the condition must be bool, not {}", self.dtype());
            let dtype = promote((&a).into(), (&b).into());
            let result = map(Primitive::Choose, &[(&a).into(), (&b).into(), Arg::Raw(self)], dtype, dtype)?;
            if let Some(a) = a.tensor() {
                result.gradient_for(a, [self], |grad, [mask]| mask.choose(grad, 0.0));
            }
            if let Some(b) = b.tensor() {
                result.gradient_for(b, [self], |grad, [mask]| mask.choose(0.0, grad));
            }
            Ok(result)
        })
    }

    /// This tensor with `value`, a number or a scalar tensor, wherever `mask` is true.
    #[track_caller]
    pub fn masked_fill(&self, mask: &Tensor, value: impl Operand) -> Result<Tensor> {
        op("masked_fill", || mask.choose(self.filling(value.input()?), self))
    }
}

in_place! {
    eq_ = eq(other: impl Operand);
    ne_ = ne(other: impl Operand);
    lt_ = lt(other: impl Operand);
    le_ = le(other: impl Operand);
    gt_ = gt(other: impl Operand);
    ge_ = ge(other: impl Operand);
    logical_not_ = logical_not();
    logical_and_ = logical_and(other: &Tensor);
    logical_or_ = logical_or(other: &Tensor);
    logical_xor_ = logical_xor(other: &Tensor);
    masked_fill_ = masked_fill(mask: &Tensor, value: impl Operand);
}
