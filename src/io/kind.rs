//! The types of a file's elements, and the numbers that their bytes stand for.

use std::sync::Arc;

use bytemuck::pod_read_unaligned as read;
use half::{bf16, f16};

use crate::dtype::{DType, Scalar};

#[derive(Clone, PartialEq)]
pub(super) enum Kind {
    Ours(DType),
    Foreign(Foreign),
    /// One that can't be loaded, by its format's name for it. The file's other tensors still can.
    Lacking(Arc<str>),
}

/// A type that loads by conversion. The 8-bit floats are named for the bits of their exponent and mantissa. Those that end
/// in `Uz` have no negative zero, and use its bits for NaN.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Foreign {
    F64,
    I16,
    U16,
    U32,
    U64,
    E4M3,
    E4M3Uz,
    E5M2,
    E5M2Uz,
    E8M0,
}

impl Kind {
    /// The bytes of an element. One that is lacking is never read.
    pub fn size(&self) -> usize {
        match self {
            Kind::Ours(dtype) => dtype.size(),
            Kind::Foreign(Foreign::F64 | Foreign::U64) => 8,
            Kind::Foreign(Foreign::U32) => 4,
            Kind::Foreign(Foreign::I16 | Foreign::U16) => 2,
            Kind::Foreign(_) => 1,
            Kind::Lacking(_) => 0,
        }
    }

    pub fn decode(&self, bytes: &[u8]) -> Scalar {
        match self {
            Kind::Ours(DType::Bool) | Kind::Lacking(_) => (bytes != [0]).into(),
            Kind::Ours(DType::U8) => read::<u8>(bytes).into(),
            Kind::Ours(DType::I8) => read::<i8>(bytes).into(),
            Kind::Ours(DType::I32) => read::<i32>(bytes).into(),
            Kind::Ours(DType::I64) => read::<i64>(bytes).into(),
            Kind::Ours(DType::F16) => read::<f16>(bytes).into(),
            Kind::Ours(DType::BF16) => read::<bf16>(bytes).into(),
            Kind::Ours(DType::F32) => read::<f32>(bytes).into(),
            Kind::Foreign(foreign) => foreign.decode(bytes),
        }
    }
}

impl Foreign {
    /// What it loads as, unless another dtype is asked for.
    pub fn dtype(self) -> DType {
        match self {
            Foreign::F64 => DType::F32,
            Foreign::I16 | Foreign::U16 => DType::I32,
            Foreign::U32 | Foreign::U64 => DType::I64,
            Foreign::E4M3 | Foreign::E4M3Uz | Foreign::E5M2 | Foreign::E5M2Uz | Foreign::E8M0 => DType::BF16,
        }
    }

    fn decode(self, bytes: &[u8]) -> Scalar {
        match (self, bytes[0]) {
            (Foreign::F64, _) => read::<f64>(bytes).into(),
            (Foreign::I16, _) => Scalar::Int(read::<i16>(bytes).into()),
            (Foreign::U16, _) => Scalar::Int(read::<u16>(bytes).into()),
            (Foreign::U32, _) => read::<u32>(bytes).into(),
            (Foreign::U64, _) => {
                let value = read::<u64>(bytes);
                i64::try_from(value).map_or(Scalar::Float(value as f64), Scalar::Int)
            }
            (Foreign::E4M3, 0x7f | 0xff) | (Foreign::E4M3Uz | Foreign::E5M2Uz, 0x80) | (Foreign::E8M0, 0xff) => {
                f64::NAN.into()
            }
            (Foreign::E4M3, byte) => small_float(byte, 3, 7),
            (Foreign::E4M3Uz, byte) => small_float(byte, 3, 8),
            (Foreign::E5M2, byte) => f16::from_bits(u16::from(byte) << 8).into(),
            (Foreign::E5M2Uz, byte) => small_float(byte, 2, 16),
            (Foreign::E8M0, byte) => 2f64.powi(i32::from(byte) - 127).into(),
        }
    }
}

/// A finite float with a sign, an exponent and a mantissa of `digits` bits.
fn small_float(byte: u8, digits: u8, bias: i32) -> Scalar {
    let (exponent, mantissa) = (i32::from((byte & 0x7f) >> digits), byte & ((1 << digits) - 1));
    let significand = f64::from(mantissa) / f64::from(1 << digits) + f64::from(exponent > 0);
    let magnitude = significand * 2f64.powi(exponent.max(1) - bias);
    Scalar::Float(if byte < 0x80 { magnitude } else { -magnitude })
}
