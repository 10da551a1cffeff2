//! A size or a stride that may be known only when a plan runs.
//!
//! The compiler and the kernels compute with a [`Size`] as they would with a number. While they are
//! [traced](super::trace), arithmetic on a size that varies is noted as a formula, and the outcome of each comparison as
//! a guard. What they make then serves all sizes that pass the guards, since it is what they would have made for those.
//!
//! Outside a trace every size is a constant, and costs what a number does.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::iter::{Product, Sum};
use std::ops::{Add, Div, Mul, Rem, Sub};

use smallvec::SmallVec;

use super::trace::{self, Binary};

/// Constants lie below this, and from here on a size is the number of a variable or a formula.
const FIRST_NUMBERED: i64 = 1 << 62;

#[derive(Clone, Copy, Default)]
pub(crate) struct Size(i64);

/// A shape, or its strides.
pub(crate) type Sizes = SmallVec<[Size; 4]>;

impl Size {
    pub const ZERO: Size = Size(0);
    pub const ONE: Size = Size(1);

    /// A constant. One that is too large for any tensor, such as an estimate of work, saturates.
    pub fn signed(value: i64) -> Size {
        Size(value.min(FIRST_NUMBERED - 1))
    }

    pub fn of_bytes(bytes: u64) -> Size {
        Size::signed(bytes.try_into().unwrap_or(i64::MAX))
    }

    pub(super) fn numbered(number: usize) -> Size {
        Size(FIRST_NUMBERED + number as i64)
    }

    /// Its value if it is a constant, and else its number.
    #[inline]
    pub(super) fn parts(self) -> Result<i64, usize> {
        if self.0 < FIRST_NUMBERED { Ok(self.0) } else { Err((self.0 - FIRST_NUMBERED) as usize) }
    }

    /// Equal for two sizes only if they are the same constant, variable or formula.
    pub(super) fn identity(self) -> i64 {
        self.0
    }

    pub fn constant(self) -> Option<i64> {
        self.parts().ok()
    }

    /// Its value, with a guard that it keeps this one.
    pub fn fixed(self) -> usize {
        self.observe(Size::ZERO, |value, _| value) as usize
    }

    /// The value that it has now, with no guard. No result of a kernel may depend on it.
    pub fn sample(self) -> i64 {
        self.constant().unwrap_or_else(|| trace::value_of(self))
    }

    /// `function` of two sizes.
    #[inline]
    pub fn with(self, other: impl Into<Size>, function: Binary) -> Size {
        let other = other.into();
        match (self.parts(), other.parts()) {
            (Ok(a), Ok(b)) => Size::signed(function(a, b)),
            _ => trace::binary(function, [self, other]),
        }
    }

    /// What `rule` makes of `sizes`. It is given constants, so the cases that it goes through need no guards.
    pub fn by_rule(sizes: &[Size], rule: impl Fn(&[Size]) -> Size + Send + Sync + 'static) -> Size {
        if sizes.iter().all(|size| size.constant().is_some()) {
            rule(sizes)
        } else {
            trace::rule(sizes, Box::new(rule))
        }
    }

    #[inline]
    fn observe(self, other: Size, function: Binary) -> i64 {
        let result = self.with(other, function);
        result.constant().unwrap_or_else(|| trace::guard(result))
    }

    /// Like `==`, but only "yes" is guarded. It is for a saving that a plan is right without.
    pub fn is_surely(self, other: Size) -> bool {
        self.sample() == other.sample() && self == other
    }

    /// Like `<=`, but only "yes" is guarded.
    pub fn is_surely_at_most(self, most: usize) -> bool {
        self.sample() <= most as i64 && self <= most
    }

    pub fn is_multiple_of(self, factor: impl Into<Size>) -> bool {
        self % factor.into() == 0
    }

    pub fn div_ceil(self, divisor: impl Into<Size>) -> Size {
        self.with(divisor, |a, b| (a + b - 1).checked_div(b).unwrap_or(0))
    }

    pub fn next_multiple_of(self, factor: impl Into<Size> + Copy) -> Size {
        self.div_ceil(factor) * factor.into()
    }

    pub fn next_power_of_two(self) -> Size {
        self.with(0, |a, _| (a as u64).next_power_of_two() as i64)
    }

    /// Zero for zero.
    pub fn ilog2(self) -> Size {
        self.with(0, |a, _| a.checked_ilog2().map_or(0, i64::from))
    }

    pub fn abs(self) -> Size {
        self.with(0, |a, _| a.abs())
    }

    pub fn min(self, other: impl Into<Size>) -> Size {
        self.with(other, i64::min)
    }

    pub fn max(self, other: impl Into<Size>) -> Size {
        self.with(other, i64::max)
    }
}

impl From<usize> for Size {
    #[inline]
    fn from(value: usize) -> Size {
        Size::of_bytes(value as u64)
    }
}

/// Each operator, with the operand that leaves the other as it is.
macro_rules! operators {
    ($($trait:ident $method:ident: $neutral:expr, $function:expr;)*) => {$(
        impl $trait for Size {
            type Output = Size;

            #[inline]
            fn $method(self, other: Size) -> Size {
                if Some(other.0) == $neutral { self } else { self.with(other, $function) }
            }
        }

        impl $trait<usize> for Size {
            type Output = Size;

            #[inline]
            fn $method(self, other: usize) -> Size {
                self.$method(Size::from(other))
            }
        }

        impl $trait<Size> for usize {
            type Output = Size;

            #[inline]
            fn $method(self, other: Size) -> Size {
                Size::from(self).$method(other)
            }
        }
    )*};
}

operators! {
    Add add: Some(0), i64::saturating_add;
    Sub sub: Some(0), i64::saturating_sub;
    Mul mul: Some(1), i64::saturating_mul;
    Div div: Some(1), |a, b| a.checked_div(b).unwrap_or(0);
    Rem rem: None, |a, b| a.checked_rem(b).unwrap_or(0);
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Size>>(sizes: I) -> Size {
        sizes.reduce(Size::add).unwrap_or(Size::ZERO)
    }
}

impl Product for Size {
    fn product<I: Iterator<Item = Size>>(sizes: I) -> Size {
        sizes.reduce(Size::mul).unwrap_or(Size::ONE)
    }
}

impl PartialEq for Size {
    #[inline]
    fn eq(&self, other: &Size) -> bool {
        self.0 == other.0 || self.observe(*other, |a, b| (a == b).into()) == 1
    }
}

impl Eq for Size {}

/// It adds nothing to a hash, since a formula may equal a constant or another formula.
impl Hash for Size {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// Each comparison guards only its own outcome, so that `a <= b` doesn't tell `<` from `==`.
impl PartialOrd for Size {
    fn partial_cmp(&self, other: &Size) -> Option<Ordering> {
        Some(self.observe(*other, |a, b| (a - b).signum()).cmp(&0))
    }

    #[inline]
    fn lt(&self, other: &Size) -> bool {
        self.0 != other.0 && self.observe(*other, |a, b| (a < b).into()) == 1
    }

    fn le(&self, other: &Size) -> bool {
        !other.lt(self)
    }

    fn gt(&self, other: &Size) -> bool {
        other.lt(self)
    }

    fn ge(&self, other: &Size) -> bool {
        !self.lt(other)
    }
}

impl PartialEq<usize> for Size {
    #[inline]
    fn eq(&self, other: &usize) -> bool {
        *self == Size::from(*other)
    }
}

impl PartialOrd<usize> for Size {
    fn partial_cmp(&self, other: &usize) -> Option<Ordering> {
        self.partial_cmp(&Size::from(*other))
    }

    fn lt(&self, other: &usize) -> bool {
        *self < Size::from(*other)
    }

    fn le(&self, other: &usize) -> bool {
        *self <= Size::from(*other)
    }

    fn gt(&self, other: &usize) -> bool {
        *self > Size::from(*other)
    }

    fn ge(&self, other: &usize) -> bool {
        *self >= Size::from(*other)
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sample().fmt(f)
    }
}

/// The elements of a shape.
pub(crate) fn count(shape: &[Size]) -> Size {
    shape.iter().copied().product()
}

pub(crate) fn sizes(shape: &[usize]) -> Sizes {
    shape.iter().map(|&size| size.into()).collect()
}
