//! ONNX's element types, and the numbers that their bytes stand for.

use rushlight::{DType, Scalar, bf16, f16};

/// One element on the host. A `bool` is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Number {
    Int(i64),
    Float(f64),
}

impl Number {
    pub fn int(self) -> i64 {
        match self {
            Number::Int(value) => value,
            Number::Float(value) => value as i64,
        }
    }

    pub fn float(self) -> f64 {
        match self {
            Number::Int(value) => value as f64,
            Number::Float(value) => value,
        }
    }

    pub fn is_true(self) -> bool {
        self.float() != 0.0
    }
}

impl From<bool> for Number {
    fn from(value: bool) -> Number {
        Number::Int(value.into())
    }
}

impl From<Number> for Scalar {
    fn from(number: Number) -> Scalar {
        match number {
            Number::Int(value) => Scalar::Int(value),
            Number::Float(value) => Scalar::Float(value),
        }
    }
}

/// The types that can be read, by their codes in a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Element {
    F32 = 1,
    U8 = 2,
    I8 = 3,
    U16 = 4,
    I16 = 5,
    I32 = 6,
    I64 = 7,
    Bool = 9,
    F16 = 10,
    F64 = 11,
    BF16 = 16,
    U4 = 21,
    I4 = 22,
}

use Element::*;

impl Element {
    /// Those that ops compute with. The rest are only for quantized values, which are held in a wider dtype.
    const PLAIN: [Element; 9] = [F32, F16, BF16, I64, I32, I8, U8, Bool, F64];

    pub fn of_code(code: i64) -> Option<Element> {
        Element::PLAIN.into_iter().chain([U16, I16, U4, I4]).find(|element| *element as i64 == code)
    }

    pub fn of_dtype(dtype: DType) -> Element {
        Element::PLAIN.into_iter().find(|element| element.dtype() == dtype).unwrap_or(F32)
    }

    /// ONNX's name for a code.
    pub fn name(code: i64) -> String {
        let names = "undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 complex64 \
            complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2";
        let name = usize::try_from(code).ok().and_then(|code| names.split(' ').nth(code));
        name.map_or_else(|| format!("number {code}"), String::from)
    }

    pub fn is_plain(self) -> bool {
        Element::PLAIN.contains(&self)
    }

    pub fn is_float(self) -> bool {
        self.dtype().is_float()
    }

    /// What holds it on the device.
    pub fn dtype(self) -> DType {
        match self {
            F32 | F64 => DType::F32,
            F16 => DType::F16,
            BF16 => DType::BF16,
            I64 => DType::I64,
            I32 | U16 | I16 => DType::I32,
            I8 | I4 => DType::I8,
            U8 | U4 => DType::U8,
            Bool => DType::Bool,
        }
    }

    pub fn bits(self) -> usize {
        match self {
            U4 | I4 => 4,
            U16 | I16 => 16,
            F64 => 64,
            _ => 8 * self.dtype().size(),
        }
    }

    /// The least and the greatest value of an integer type.
    pub fn range(self) -> (i64, i64) {
        let signed = i64::MAX >> (64 - self.bits());
        match self {
            Bool => (0, 1),
            U4 | U8 | U16 => (0, 2 * signed + 1),
            _ => (-signed - 1, signed),
        }
    }

    /// What a cast to this type makes of `number`. An integer wraps.
    pub fn convert(self, number: Number) -> Number {
        let (float, spare_bits) = (number.float(), 64 - self.bits());
        match self {
            F64 => Number::Float(float),
            F32 => Number::Float(f64::from(float as f32)),
            F16 => Number::Float(f16::from_f64(float).into()),
            BF16 => Number::Float(bf16::from_f64(float).into()),
            Bool => number.is_true().into(),
            U4 | U8 | U16 => Number::Int(number.int() & self.range().1),
            I4 | I8 | I16 | I32 | I64 => Number::Int(number.int() << spare_bits >> spare_bits),
        }
    }

    /// The elements of little-endian bytes. Of two that share a byte, the first is in its low bits.
    pub fn decode(self, bytes: &[u8]) -> impl Iterator<Item = Number> {
        (0..bytes.len() * 8 / self.bits()).map(move |index| {
            let (bit, mut word) = (index * self.bits(), [0; 8]);
            let size = self.bits().div_ceil(8);
            word[..size].copy_from_slice(&bytes[bit / 8..][..size]);
            let word = u64::from_le_bytes(word) >> (bit % 8);
            match self {
                F64 => Number::Float(f64::from_bits(word)),
                F32 => Number::Float(f32::from_bits(word as u32).into()),
                F16 => Number::Float(f16::from_bits(word as u16).into()),
                BF16 => Number::Float(bf16::from_bits(word as u16).into()),
                _ => self.convert(Number::Int(word as i64)),
            }
        })
    }

    /// The inverse of `decode`.
    pub fn encode(self, numbers: impl Iterator<Item = Number>) -> Vec<u8> {
        let mut bytes = Vec::with_capacity((numbers.size_hint().0 * self.bits()).div_ceil(8));
        for (index, number) in numbers.enumerate() {
            let word = match self {
                F64 => number.float().to_bits(),
                F32 => (number.float() as f32).to_bits().into(),
                F16 => f16::from_f64(number.float()).to_bits().into(),
                BF16 => bf16::from_f64(number.float()).to_bits().into(),
                U4 | I4 => number.int() as u64 & 15,
                _ => number.int() as u64,
            };
            match bytes.last_mut() {
                Some(last) if self.bits() == 4 && index % 2 == 1 => *last |= (word as u8) << 4,
                _ => bytes.extend(&word.to_le_bytes()[..self.bits().div_ceil(8)]),
            }
        }
        bytes
    }

    /// The bytes of `count` elements of this type, as those of another.
    pub fn recode(self, bytes: Vec<u8>, count: usize, to: Element) -> Vec<u8> {
        if self == to { bytes } else { to.encode(self.decode(&bytes).take(count)) }
    }
}
