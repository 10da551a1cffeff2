//! Element types, their promotion rules, and host scalars.

use std::fmt;

use half::{bf16, f16};

/// The type of a tensor's elements. Every adapter supports all of them, packed at their true size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `true` or `false`, one byte each.
    Bool,
    /// An unsigned 8-bit integer. Arithmetic wraps.
    U8,
    /// A signed 8-bit integer. Arithmetic wraps.
    I8,
    /// A signed 32-bit integer, which is what ops give as indices. Arithmetic wraps.
    I32,
    /// A signed 64-bit integer, which is what integers sum to. Arithmetic wraps.
    I64,
    /// An IEEE half-precision float. Arithmetic is done in `f32`.
    F16,
    /// The upper half of an `f32`. Arithmetic is done in `f32`.
    BF16,
    /// An IEEE single-precision float.
    F32,
}

/// The kinds of number, from narrowest to widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Category {
    Bool,
    Integer,
    Float,
}

impl DType {
    /// The bytes that one element takes.
    pub const fn size(self) -> usize {
        match self {
            DType::Bool | DType::U8 | DType::I8 => 1,
            DType::F16 | DType::BF16 => 2,
            DType::I32 | DType::F32 => 4,
            DType::I64 => 8,
        }
    }

    /// Whether this is a floating-point type. Only those can have gradients.
    pub const fn is_float(self) -> bool {
        matches!(self, DType::F16 | DType::BF16 | DType::F32)
    }

    pub(crate) fn category(self) -> Category {
        match self {
            DType::Bool => Category::Bool,
            DType::U8 | DType::I8 | DType::I32 | DType::I64 => Category::Integer,
            DType::F16 | DType::BF16 | DType::F32 => Category::Float,
        }
    }

    /// The type in which kernels hold and accumulate values of this type.
    pub(crate) fn wide(self) -> DType {
        match self {
            DType::Bool | DType::U8 | DType::I8 | DType::I32 => DType::I32,
            DType::I64 => DType::I64,
            DType::F16 | DType::BF16 | DType::F32 => DType::F32,
        }
    }

    /// The result type of a function that has fractional results.
    pub(crate) fn or_float(self) -> DType {
        if self.is_float() { self } else { DType::F32 }
    }

    /// The result type of arithmetic on two tensors.
    pub(crate) fn promote(self, other: DType) -> DType {
        match self.category().cmp(&other.category()) {
            std::cmp::Ordering::Less => other,
            std::cmp::Ordering::Greater => self,
            std::cmp::Ordering::Equal if self == other => self,
            std::cmp::Ordering::Equal if other == DType::I64 => other,
            std::cmp::Ordering::Equal => self.wide(),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            DType::Bool => "bool",
            DType::U8 => "u8",
            DType::I8 => "i8",
            DType::I32 => "i32",
            DType::I64 => "i64",
            DType::F16 => "f16",
            DType::BF16 => "bf16",
            DType::F32 => "f32",
        })
    }
}

/// A number on the host. Any Rust number or `bool` converts into one.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// A truth value.
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// A floating-point number.
    Float(f64),
}

impl Scalar {
    /// The dtype of a tensor made from this scalar alone.
    pub(crate) fn dtype(self) -> DType {
        match self {
            Scalar::Bool(_) => DType::Bool,
            Scalar::Int(value) if i32::try_from(value).is_err() => DType::I64,
            Scalar::Int(_) => DType::I32,
            Scalar::Float(_) => DType::F32,
        }
    }

    pub(crate) fn to_f64(self) -> f64 {
        match self {
            Scalar::Bool(value) => f64::from(value),
            Scalar::Int(value) => value as f64,
            Scalar::Float(value) => value,
        }
    }

    /// The number without its fraction, if an `i64` holds that.
    pub(crate) fn whole(self) -> Option<i64> {
        match self {
            Scalar::Bool(value) => Some(value.into()),
            Scalar::Int(value) => Some(value),
            Scalar::Float(value) => (i64::MIN as f64..i64::MAX as f64).contains(&value).then_some(value as i64),
        }
    }

    /// The bits that a kernel holds for this number as a `dtype`, or `None` if an integer type can't hold it. Only an `i64`
    /// needs more than the low word.
    pub(crate) fn bits(self, dtype: DType) -> Option<u64> {
        let within =
            |low: i64, high: i64| self.whole().filter(|value| (low..=high).contains(value)).map(|value| value as u64);
        match dtype {
            DType::Bool => Some(u64::from(self.to_f64() != 0.0)),
            DType::U8 => within(0, 255),
            DType::I8 => within(-128, 127),
            DType::I32 => within(i32::MIN.into(), i32::MAX.into()),
            DType::I64 => within(i64::MIN, i64::MAX),
            DType::F16 | DType::BF16 | DType::F32 => Some((self.to_f64() as f32).to_bits().into()),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scalar::Bool(value) => value.fmt(f),
            Scalar::Int(value) => value.fmt(f),
            Scalar::Float(value) => value.fmt(f),
        }
    }
}

macro_rules! scalars {
    ($($from:ty => $variant:ident($convert:expr)),* $(,)?) => {$(
        impl From<$from> for Scalar {
            fn from(value: $from) -> Scalar {
                Scalar::$variant($convert(value))
            }
        }
    )*};
}

scalars! {
    bool => Bool(bool::from),
    u8 => Int(i64::from),
    i8 => Int(i64::from),
    i32 => Int(i64::from),
    u32 => Int(i64::from),
    i64 => Int(i64::from),
    isize => Int(|n| n as i64),
    usize => Int(|n| i64::try_from(n).unwrap_or(i64::MAX)),
    f16 => Float(f64::from),
    bf16 => Float(f64::from),
    f32 => Float(f64::from),
    f64 => Float(f64::from),
}

/// A Rust type that tensors are made from and read into: `f32`, `f16`, `bf16`, `i64`, `i32`, `i8`, `u8` and `bool`.
/// There are also `f64`, which becomes `f32`, and `usize`, which becomes `i32` if it fits.
pub trait Element: sealed::Codec + Copy + Send + Sync + 'static {
    /// The dtype that holds this type on a device.
    const DTYPE: DType;
}

pub(crate) mod sealed {
    use std::borrow::Cow;

    /// Converts between host values and a device's bytes. An error is the value that doesn't fit.
    pub trait Codec: Sized {
        fn encode(values: &[Self]) -> Result<Cow<'_, [u8]>, String>;
        fn decode(bytes: &[u8]) -> Result<Vec<Self>, String>;
        /// An element of an `i64` tensor, if this type holds it.
        fn of_i64(value: i64) -> Option<Self>;
    }
}

macro_rules! exact_elements {
    ($($host:ty => $dtype:ident, $of_i64:expr;)*) => {$(
        impl Element for $host {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Codec for $host {
            fn encode(values: &[Self]) -> Result<std::borrow::Cow<'_, [u8]>, String> {
                Ok(bytemuck::cast_slice(values).into())
            }

            fn decode(bytes: &[u8]) -> Result<Vec<Self>, String> {
                Ok(bytemuck::pod_collect_to_vec(bytes))
            }

            fn of_i64(value: i64) -> Option<Self> {
                $of_i64(value)
            }
        }
    )*};
}

macro_rules! converted_elements {
    ($($host:ty => $stored:ty, $dtype:ident, $narrow:expr, $widen:expr, $of_i64:expr;)*) => {$(
        impl Element for $host {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Codec for $host {
            fn encode(values: &[Self]) -> Result<std::borrow::Cow<'_, [u8]>, String> {
                let mut bytes = Vec::with_capacity(values.len() * size_of::<$stored>());
                for &value in values {
                    let stored: Option<$stored> = $narrow(value);
                    bytes.extend(stored.ok_or_else(|| value.to_string())?.to_ne_bytes());
                }
                Ok(bytes.into())
            }

            fn decode(bytes: &[u8]) -> Result<Vec<Self>, String> {
                let stored = bytes.chunks_exact(size_of::<$stored>()).map(bytemuck::pod_read_unaligned::<$stored>);
                stored.map(|value| $widen(value).ok_or_else(|| value.to_string())).collect()
            }

            fn of_i64(value: i64) -> Option<Self> {
                $of_i64(value)
            }
        }
    )*};
}

exact_elements! {
    f32 => F32, |_| None;
    f16 => F16, |_| None;
    bf16 => BF16, |_| None;
    i64 => I64, Some;
    i32 => I32, |n| i32::try_from(n).ok();
    i8 => I8, |_| None;
    u8 => U8, |_| None;
}
converted_elements! {
    bool => u8, Bool, |b| Some(u8::from(b)), |b| Some(b != 0), |_| None;
    f64 => f32, F32, |x| Some(x as f32), |x| Some(f64::from(x)), |_| None;
    usize => i32, I32, |n| i32::try_from(n).ok(), |n| usize::try_from(n).ok(), |n| usize::try_from(n).ok();
}
