//! WGSL's built-in functions. Those in the namespace `builtin` are in `builtins.cuh`.

use wgpu::naga::proc::TypeResolution;
use wgpu::naga::{BinaryOperator, MathFunction, ScalarKind, TypeInner};

use super::expression::{Expr, binary};
use super::function::Body;
use super::{Result, texts, unknown};

impl Body<'_> {
    pub fn math(&self, result: Expr, function: MathFunction, arguments: &[Expr]) -> Result<String> {
        use MathFunction::*;
        let at = |argument: usize, index: u32| self.operand(arguments[argument], index);
        let (width, kind) = (self.width(arguments[0]), self.kind(arguments[0]));
        let dot = |a: usize, b: usize| {
            let terms = texts(width, |i| Ok(binary(BinaryOperator::Multiply, kind, &at(a, i)?, &at(b, i)?)))?;
            let sum = terms.into_iter().reduce(|sum, term| binary(BinaryOperator::Add, kind, &sum, &term));
            Ok(format!("({})", sum.unwrap_or_default()))
        };
        let norm = |part: &dyn Fn(u32) -> Result<String>| match &texts(width, part)?[..] {
            [only] => Ok(format!("fabsf({only})")),
            parts => {
                Ok(format!("sqrtf({})", parts.iter().map(|x| format!("{x} * {x}")).collect::<Vec<_>>().join(" + ")))
            }
        };
        match function {
            Dot => self.each(result, |_| dot(0, 1)),
            Length => self.each(result, |_| norm(&|i| at(0, i))),
            Distance => self.each(result, |_| norm(&|i| Ok(format!("({} - {})", at(0, i)?, at(1, i)?)))),
            Normalize => self.each(result, |i| Ok(format!("{} / {}", at(0, i)?, norm(&|i| at(0, i))?))),
            Cross => self.each(result, |i| {
                let (j, k) = ((i + 1) % 3, (i + 2) % 3);
                Ok(format!("{} * {} - {} * {}", at(0, j)?, at(1, k)?, at(0, k)?, at(1, j)?))
            }),
            FaceForward => self.each(result, |i| Ok(format!("{} < 0.0f ? {x} : -{x}", dot(1, 2)?, x = at(0, i)?))),
            Reflect => self.each(result, |i| Ok(format!("{} - 2.0f * {} * {}", at(0, i)?, dot(0, 1)?, at(1, i)?))),
            Refract => self.each(result, |i| {
                Ok(format!("builtin::refract({}, {}, {}, {})", at(0, i)?, at(1, i)?, at(2, 0)?, dot(0, 1)?))
            }),
            Transpose => self.each_entry(result, |column, row| self.entry(arguments[0], row, column)),
            Determinant => {
                let rows: Vec<u32> = (0..self.ty(arguments[0]).components().unwrap_or(0)).collect();
                self.each(result, |_| self.minor(arguments[0], &rows))
            }
            Modf => self.pair(result, arguments[0], ["builtin::fraction", "truncf"]),
            Frexp => self.pair(result, arguments[0], ["builtin::significand", "builtin::exponent"]),
            Pack4x8snorm | Pack4x8unorm | Pack2x16snorm | Pack2x16unorm | Pack2x16float | Pack4xI8 | Pack4xU8
            | Pack4xI8Clamp | Pack4xU8Clamp => {
                let (name, bits) = (field_name(function), 32 / width);
                let field = |i| Ok(format!("builtin::pack_{name}<{bits}>({}) << {}", at(0, i)?, i * bits));
                Ok(texts(width, field)?.join(" | "))
            }
            Unpack4x8snorm | Unpack4x8unorm | Unpack2x16snorm | Unpack2x16unorm | Unpack2x16float | Unpack4xI8
            | Unpack4xU8 => {
                let (name, bits) = (field_name(function), 32 / self.width(result));
                self.each(result, |i| Ok(format!("builtin::unpack_{name}<{bits}>({} >> {})", at(0, 0)?, i * bits)))
            }
            _ => {
                let name = scalar_function(function, kind == Some(ScalarKind::Float))?;
                let operands = |i| texts(arguments.len() as u32, |argument| at(argument as usize, i));
                self.each(result, |i| Ok(format!("{name}({})", operands(i)?.join(", "))))
            }
        }
    }

    /// The determinant of `rows` of a matrix's last columns.
    fn minor(&self, matrix: Expr, rows: &[u32]) -> Result<String> {
        let column = self.ty(matrix).components().unwrap_or(0) - rows.len() as u32;
        if let [row] = *rows {
            return self.entry(matrix, column, row);
        }
        let term = |index: u32| {
            let mut others = rows.to_vec();
            let (row, sign) = (others.remove(index as usize), ['+', '-'][index as usize % 2]);
            Ok(format!("{sign} {} * {}", self.entry(matrix, column, row)?, self.minor(matrix, &others)?))
        };
        Ok(format!("({})", texts(rows.len() as u32, term)?.join(" ")))
    }

    /// A struct whose two members are `functions` of each component of `x`.
    fn pair(&self, result: Expr, x: Expr, functions: [&str; 2]) -> Result<String> {
        let TypeInner::Struct { members, .. } = self.ty(result) else { return unknown("result", self.ty(result)) };
        let parts = members.iter().zip(functions).map(|(member, function)| {
            let scalar = self.unit.inner(member.ty).scalar();
            let parts =
                texts(self.width(x), |i| Ok(self.unit.narrow(scalar, format!("{function}({})", self.operand(x, i)?))))?;
            self.unit.compose(&TypeResolution::Handle(member.ty), parts)
        });
        self.unit.compose(self.resolution(result), parts.collect::<Result<_>>()?)
    }
}

/// How a packing function encodes each field.
fn field_name(function: MathFunction) -> &'static str {
    use MathFunction::*;
    match function {
        Pack4x8snorm | Pack2x16snorm | Unpack4x8snorm | Unpack2x16snorm => "snorm",
        Pack4x8unorm | Pack2x16unorm | Unpack4x8unorm | Unpack2x16unorm => "unorm",
        Pack2x16float | Unpack2x16float => "float",
        Pack4xI8Clamp | Pack4xU8Clamp => "clamped",
        Unpack4xI8 => "signed",
        _ => "unsigned",
    }
}

/// The C++ for a function that works on each component alone.
fn scalar_function(function: MathFunction, float: bool) -> Result<&'static str> {
    use MathFunction::*;
    Ok(match function {
        Abs if float => "fabsf",
        Abs => "magnitude",
        Min => "least",
        Max => "greatest",
        Clamp => "clamp",
        Cos => "cosf",
        Cosh => "coshf",
        Sin => "sinf",
        Sinh => "sinhf",
        Tan => "tanf",
        Tanh => "tanhf",
        Acos => "acosf",
        Asin => "asinf",
        Atan => "atanf",
        Atan2 => "atan2f",
        Asinh => "asinhf",
        Acosh => "acoshf",
        Atanh => "atanhf",
        Ceil => "ceilf",
        Floor => "floorf",
        Round => "rintf",
        Trunc => "truncf",
        Ldexp => "ldexpf",
        Exp => "expf",
        Exp2 => "exp2f",
        Log => "logf",
        Log2 => "log2f",
        Pow => "powf",
        Fma => "fmaf",
        Sqrt => "sqrtf",
        InverseSqrt => "rsqrtf",
        Saturate => "builtin::saturate",
        Radians => "builtin::radians",
        Degrees => "builtin::degrees",
        Fract => "builtin::fract",
        Sign => "builtin::sign",
        Mix => "builtin::mix",
        Step => "builtin::step",
        SmoothStep => "builtin::smoothstep",
        QuantizeToF16 => "builtin::quantize",
        Dot4I8Packed => "builtin::dot_signed",
        Dot4U8Packed => "builtin::dot_unsigned",
        CountTrailingZeros => "builtin::trailing_zeros",
        CountLeadingZeros => "builtin::leading_zeros",
        CountOneBits => "builtin::one_bits",
        ReverseBits => "builtin::reverse_bits",
        ExtractBits => "builtin::extract_bits",
        InsertBits => "builtin::insert_bits",
        FirstTrailingBit => "builtin::first_trailing_bit",
        FirstLeadingBit => "builtin::first_leading_bit",
        other => return unknown("built-in function", &other),
    })
}
