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
    /// A signed 32-bit integer, also the type of indices. Arithmetic wraps.
    I32,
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
            DType::Bool | DType::U8 => 1,
            DType::F16 | DType::BF16 => 2,
            DType::I32 | DType::F32 => 4,
        }
    }

    /// Whether this is a floating-point type. Only those can have gradients.
    pub const fn is_float(self) -> bool {
        matches!(self, DType::F16 | DType::BF16 | DType::F32)
    }

    pub(crate) fn category(self) -> Category {
        match self {
            DType::Bool => Category::Bool,
            DType::U8 | DType::I32 => Category::Integer,
            DType::F16 | DType::BF16 | DType::F32 => Category::Float,
        }
    }

    /// The type in which kernels hold and accumulate values of this type.
    pub(crate) fn wide(self) -> DType {
        if self.is_float() { DType::F32 } else { DType::I32 }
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
            std::cmp::Ordering::Equal => self.wide(),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            DType::Bool => "bool",
            DType::U8 => "u8",
            DType::I32 => "i32",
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

    /// The word that a kernel holds for this number as a `dtype`, or `None` if an integer type can't hold it.
    pub(crate) fn bits(self, dtype: DType) -> Option<u32> {
        let value = self.to_f64();
        let whole = |low: f64, high: f64| (low..=high).contains(&value.trunc()).then_some(value as i32 as u32);
        match dtype {
            DType::Bool => Some(u32::from(value != 0.0)),
            DType::U8 => whole(0.0, 255.0),
            DType::I32 => whole(i32::MIN.into(), i32::MAX.into()),
            DType::F16 | DType::BF16 | DType::F32 => Some((value as f32).to_bits()),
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

/// A Rust type that tensors are made from and read into: `f32`, `f16`, `bf16`, `i32`, `u8` and `bool`, and the 64-bit
/// types `f64`, `i64` and `usize`, which are narrowed on the way in.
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
    }
}

macro_rules! exact_elements {
    ($($host:ty => $dtype:ident),*) => {$(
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
        }
    )*};
}

macro_rules! converted_elements {
    ($($host:ty => $stored:ty, $dtype:ident, $narrow:expr, $widen:expr;)*) => {$(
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
        }
    )*};
}

exact_elements!(f32 => F32, f16 => F16, bf16 => BF16, i32 => I32, u8 => U8);
converted_elements! {
    bool => u8, Bool, |b| Some(u8::from(b)), |b| Some(b != 0);
    f64 => f32, F32, |x| Some(x as f32), |x| Some(f64::from(x));
    i64 => i32, I32, |n| i32::try_from(n).ok(), |n| Some(i64::from(n));
    usize => i32, I32, |n| i32::try_from(n).ok(), |n| usize::try_from(n).ok();
}
