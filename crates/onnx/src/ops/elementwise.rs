//! Functions of each element. Those that shapes are computed with have a form for the host too.

use std::cmp::Ordering;

use rushlight::{DType, Result, Rounding, Tensor};

use super::{Call, Op};
use crate::array::{Array, Place};
use crate::element::{Element, Number};
use crate::graph::Attribute;
use crate::host::{Host, broadcast_shapes, check_shape};

pub(super) const OPS: &[Op] = &[
    Op::array("Identity", |call| call.array(0).cloned()),
    Op::array("Cast", |call| cast(call, call.element("to"))).attributes("to saturate round_mode"),
    Op::array("CastLike", |call| cast(call, Some(call.array(1)?.element()))).attributes("saturate round_mode"),
    Op::tensor("BitCast", bit_cast).attributes("to=1|2|3|6|9|10|16"),
    Op::array("Abs", |call| unary(call, Tensor::abs, i64::wrapping_abs, f64::abs)),
    Op::array("Neg", |call| unary(call, Tensor::neg, i64::wrapping_neg, |x| -x)),
    Op::array("Sign", |call| unary(call, Tensor::sign, i64::signum, |x| if x == 0.0 { x } else { x.signum() })),
    Op::array("Not", |call| unary(call, Tensor::logical_not, |x| i64::from(x == 0), |x| f64::from(x == 0.0))),
    Op::array("BitwiseNot", |call| unary(call, Tensor::bitwise_not, |x| !x, |x| x)),
    Op::array("Relu", |call| unary(call, Tensor::relu, |x| x.max(0), |x| if x < 0.0 { 0.0 } else { x })),
    Op::array("Floor", |call| of_float(call, Tensor::floor, f64::floor)),
    Op::array("Ceil", |call| of_float(call, Tensor::ceil, f64::ceil)),
    Op::array("Round", |call| of_float(call, Tensor::round, f64::round_ties_even)),
    Op::array("Sqrt", |call| of_float(call, Tensor::sqrt, f64::sqrt)),
    Op::array("Reciprocal", |call| of_float(call, Tensor::reciprocal, f64::recip)),
    Op::array("Exp", |call| of_float(call, Tensor::exp, f64::exp)),
    Op::array("Expm1", |call| of_float(call, Tensor::expm1, f64::exp_m1)),
    Op::array("Log", |call| of_float(call, Tensor::log, f64::ln)),
    Op::array("Log1p", |call| of_float(call, Tensor::log1p, f64::ln_1p)),
    Op::array("Sin", |call| of_float(call, Tensor::sin, f64::sin)),
    Op::array("Cos", |call| of_float(call, Tensor::cos, f64::cos)),
    Op::array("Tan", |call| of_float(call, Tensor::tan, f64::tan)),
    Op::array("Asin", |call| of_float(call, Tensor::asin, f64::asin)),
    Op::array("Acos", |call| of_float(call, Tensor::acos, f64::acos)),
    Op::array("Atan", |call| of_float(call, Tensor::atan, f64::atan)),
    Op::array("Sinh", |call| of_float(call, Tensor::sinh, f64::sinh)),
    Op::array("Cosh", |call| of_float(call, Tensor::cosh, f64::cosh)),
    Op::array("Tanh", |call| of_float(call, Tensor::tanh, f64::tanh)),
    Op::array("Asinh", |call| of_float(call, Tensor::asinh, f64::asinh)),
    Op::array("Acosh", |call| of_float(call, Tensor::acosh, f64::acosh)),
    Op::array("Atanh", |call| of_float(call, Tensor::atanh, f64::atanh)),
    Op::array("Sigmoid", |call| of_float(call, Tensor::sigmoid, |x| 1.0 / (1.0 + (-x).exp()))),
    Op::tensor("Erf", |call| call.tensor(0)?.erf()),
    Op::tensor("IsNaN", |call| call.tensor(0)?.isnan()),
    Op::tensor("IsInf", is_infinite).attributes("detect_negative detect_positive"),
    Op::array("Add", |call| ADD.of(call)),
    Op::array("Sub", |call| SUBTRACT.of(call)),
    Op::array("Mul", |call| MULTIPLY.of(call)),
    Op::array("Div", |call| DIVIDE.of(call)),
    Op::array("Mod", |call| if call.flag("fmod") { TRUNCATED_MODULO } else { MODULO }.of(call)).attributes("fmod"),
    Op::array("Pow", power),
    Op::array("Sum", |call| ADD.of(call)),
    Op::array("Mean", mean),
    Op::array("Max", |call| MAXIMUM.of(call)),
    Op::array("Min", |call| MINIMUM.of(call)),
    Op::array("Clip", clip).attributes("min max"),
    Op::array("And", |call| AND.of(call)),
    Op::array("Or", |call| OR.of(call)),
    Op::array("Xor", |call| XOR.of(call)),
    Op::array("BitwiseAnd", |call| AND.of(call)),
    Op::array("BitwiseOr", |call| OR.of(call)),
    Op::array("BitwiseXor", |call| XOR.of(call)),
    Op::tensor("BitShift", shift).attributes("direction=LEFT|RIGHT"),
    Op::array("Equal", |call| compare(call, |a, b| a.eq(b), Ordering::is_eq)),
    Op::array("Less", |call| compare(call, |a, b| a.lt(b), Ordering::is_lt)),
    Op::array("LessOrEqual", |call| compare(call, |a, b| a.le(b), Ordering::is_le)),
    Op::array("Greater", |call| compare(call, |a, b| a.gt(b), Ordering::is_gt)),
    Op::array("GreaterOrEqual", |call| compare(call, |a, b| a.ge(b), Ordering::is_ge)),
    Op::array("Where", choose),
    Op::tensor("LeakyRelu", |call| call.tensor(0)?.leaky_relu(call.float("alpha", 0.01))).attributes("alpha"),
    Op::tensor("PRelu", |call| call.tensor(0)?.lt(0)?.choose(call.tensor(0)? * call.tensor(1)?, call.tensor(0))),
    Op::tensor("ThresholdedRelu", |call| call.tensor(0)?.threshold(call.float("alpha", 1.0), 0.0)).attributes("alpha"),
    Op::tensor("Elu", |call| call.tensor(0)?.elu(call.float("alpha", 1.0))).attributes("alpha"),
    Op::tensor("Celu", |call| call.tensor(0)?.celu(call.float("alpha", 1.0))).attributes("alpha"),
    Op::tensor("Selu", selu).attributes("alpha gamma"),
    Op::tensor("Shrink", shrink).attributes("bias lambd"),
    Op::tensor("HardSigmoid", hard_sigmoid).attributes("alpha beta"),
    Op::tensor("HardSwish", |call| call.tensor(0)?.hardswish()),
    Op::tensor("Softplus", |call| call.tensor(0)?.softplus()),
    Op::tensor("Softsign", |call| call.tensor(0)?.softsign()),
    Op::tensor("Mish", |call| call.tensor(0)?.mish()),
    Op::tensor("Swish", |call| swish(call, 1.0)).attributes("alpha"),
    Op::tensor("SwiGLU", |call| swish(call, 1.0)? * call.tensor(1)).attributes("alpha"),
    Op::tensor("Gelu", gelu).attributes("approximate=none|tanh"),
    Op::tensor("GeGLU", |call| gelu(call)? * call.tensor(1)).attributes("approximate=none|tanh"),
    Op::tensor("Gelu", gelu).microsoft(),
    Op::tensor("BiasGelu", |call| with_bias(call)?.gelu()).microsoft(),
    Op::tensor("FastGelu", |call| with_bias(call)?.gelu_tanh()).microsoft(),
    Op::tensor("QuickGelu", |call| swish(call, 1.702)).attributes("alpha").microsoft(),
];

fn cast(call: &Call<'_>, to: Option<Element>) -> Result<Array> {
    call.array(0)?.cast(to.ok_or_else(|| invalid!("it names no type"))?, call.place)
}

fn bit_cast(call: &Call<'_>) -> Result<Tensor> {
    let (x, to) = (call.tensor(0)?, call.element("to").ok_or_else(|| invalid!("it names no type"))?.dtype());
    ensure!(x.dtype().size() == to.size(), "{} and {to} have different sizes", x.dtype());
    let bytes = if x.dtype() == DType::Bool { x.to_dtype(DType::U8)? } else { x };
    if to == DType::Bool { bytes.ne(0) } else { bytes.bitcast(to) }
}

type OnDevice = fn(&Tensor) -> Result<Tensor>;

fn unary(call: &Call<'_>, on_device: OnDevice, of_int: fn(i64) -> i64, of_float: fn(f64) -> f64) -> Result<Array> {
    let x = call.array(0)?;
    let Some(host) = x.host_for(x.shape()) else { return Ok(on_device(&call.tensor(0)?)?.into()) };
    let apply = |number: &Number| match *number {
        Number::Int(value) => Number::Int(of_int(value)),
        Number::Float(value) => Number::Float(of_float(value)),
    };
    Ok(Host::new(host.element, &host.shape, host.numbers.iter().map(apply)).into())
}

fn of_float(call: &Call<'_>, on_device: OnDevice, on_host: fn(f64) -> f64) -> Result<Array> {
    ensure!(call.array(0)?.element().is_float(), "it takes floats, not {}", call.array(0)?.element().dtype());
    unary(call, on_device, |x| x, on_host)
}

/// A function of two elements.
pub(super) struct Binary {
    on_device: fn(&Tensor, Right) -> Result<Tensor>,
    /// `None` is a division by zero.
    pub of_ints: fn(i64, i64) -> Option<i64>,
    pub of_floats: fn(f64, f64) -> f64,
}

/// Given a number, Rushlight can pick a cheaper kernel, and needs no check for a divisor of zero.
enum Right {
    Tensor(Tensor),
    Number(Number),
}

macro_rules! method {
    ($name:ident $(, $more:expr)?) => {
        |left: &Tensor, right: Right| match right {
            Right::Tensor(right) => left.$name(right $(, $more)?),
            Right::Number(right) => left.$name(right $(, $more)?),
        }
    };
}

pub(super) const ADD: Binary =
    Binary { on_device: method!(add), of_ints: |a, b| Some(a.wrapping_add(b)), of_floats: |a, b| a + b };
const SUBTRACT: Binary =
    Binary { on_device: method!(sub), of_ints: |a, b| Some(a.wrapping_sub(b)), of_floats: |a, b| a - b };
pub(super) const MULTIPLY: Binary =
    Binary { on_device: method!(mul), of_ints: |a, b| Some(a.wrapping_mul(b)), of_floats: |a, b| a * b };
const DIVIDE: Binary = Binary {
    on_device: |a, b| if a.dtype().is_float() { method!(div)(a, b) } else { method!(div_with, Rounding::Trunc)(a, b) },
    of_ints: |a, b| (b != 0).then(|| a.wrapping_div(b)),
    of_floats: |a, b| a / b,
};
const TRUNCATED_MODULO: Binary =
    Binary { on_device: method!(fmod), of_ints: |a, b| (b != 0).then(|| a.wrapping_rem(b)), of_floats: |a, b| a % b };
const MODULO: Binary = Binary {
    on_device: method!(remainder),
    of_ints: |a, b| {
        (b != 0).then(|| a.wrapping_rem(b)).map(|rest| if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest })
    },
    of_floats: |a, b| if a % b != 0.0 && (a < 0.0) != (b < 0.0) { a % b + b } else { (a % b).copysign(b) },
};
const POWER: Binary = Binary {
    on_device: method!(pow),
    of_ints: |a, b| Some(u32::try_from(b).map_or((a as f64).powf(b as f64) as i64, |b| a.wrapping_pow(b))),
    of_floats: f64::powf,
};
pub(super) const MAXIMUM: Binary = Binary {
    on_device: method!(maximum),
    of_ints: |a, b| Some(a.max(b)),
    of_floats: |a, b| if a > b || a.is_nan() { a } else { b },
};
pub(super) const MINIMUM: Binary = Binary {
    on_device: method!(minimum),
    of_ints: |a, b| Some(a.min(b)),
    of_floats: |a, b| if a < b || a.is_nan() { a } else { b },
};
const AND: Binary = Binary { on_device: method!(bitwise_and), of_ints: |a, b| Some(a & b), of_floats: |_, _| f64::NAN };
const OR: Binary = Binary { on_device: method!(bitwise_or), of_ints: |a, b| Some(a | b), of_floats: |_, _| f64::NAN };
const XOR: Binary = Binary { on_device: method!(bitwise_xor), of_ints: |a, b| Some(a ^ b), of_floats: |_, _| f64::NAN };

/// A shape, and the elements of `N` arrays of that shape.
type Broadcast<const N: usize> = (Vec<usize>, [Vec<Number>; N]);

/// The elements of `arrays`, broadcast against each other, if the result belongs on the host.
fn on_host<const N: usize>(arrays: [&Array; N]) -> Result<Option<Broadcast<N>>> {
    let shape = arrays.iter().try_fold(Vec::new(), |shape, array| broadcast_shapes(&shape, array.shape()))?;
    check_shape(&shape)?;
    if arrays.iter().any(|array| array.host_for(&shape).is_none()) {
        return Ok(None);
    }
    let numbers = arrays.map(|array| array.host().map(|host| host.broadcast(&shape)).unwrap_or_default());
    Ok(Some((shape, numbers)))
}

impl Binary {
    /// Folds all the inputs.
    fn of(&self, call: &Call<'_>) -> Result<Array> {
        (1..call.step.inputs.len())
            .try_fold(call.array(0)?.clone(), |left, right| self.apply(&left, call.array(right)?, call.place))
    }

    pub fn of_numbers(&self, a: Number, b: Number) -> Result<Number> {
        match (a, b) {
            (Number::Int(a), Number::Int(b)) => {
                (self.of_ints)(a, b).map(Number::Int).ok_or_else(|| invalid!("an integer is divided by zero"))
            }
            _ => Ok(Number::Float((self.of_floats)(a.float(), b.float()))),
        }
    }

    fn apply(&self, left: &Array, right: &Array, place: Place<'_>) -> Result<Array> {
        if let Some((shape, [a, b])) = on_host([left, right])? {
            let numbers = a.into_iter().zip(b).map(|(a, b)| self.of_numbers(a, b)).collect::<Result<Vec<_>>>()?;
            return Ok(Host::new(left.element(), &shape, numbers).into());
        }
        let is_scalar = right.rank() <= left.rank() && right.element() != Element::Bool;
        let right = match right.single().filter(|_| is_scalar) {
            Some(number) => Right::Number(number),
            None => Right::Tensor(right.tensor(place)?),
        };
        Ok((self.on_device)(&left.tensor(place)?, right)?.into())
    }
}

fn power(call: &Call<'_>) -> Result<Array> {
    let (base, result) = (call.array(0)?.element(), POWER.of(call)?);
    if base.is_float() { Ok(result) } else { result.cast(base, call.place) }
}

fn mean(call: &Call<'_>) -> Result<Array> {
    let count = Host::new(Element::F32, &[], [Number::Int(call.step.inputs.len() as i64)]);
    DIVIDE.apply(&ADD.of(call)?, &count.into(), call.place)
}

fn clip(call: &Call<'_>) -> Result<Array> {
    let mut x = call.array(0)?.clone();
    for (input, name, limit) in [(1, "min", MAXIMUM), (2, "max", MINIMUM)] {
        if let Some(Attribute::Float(bound)) = call.step.attribute(name) {
            x = limit.apply(&x, &Host::new(Element::F32, &[], [Number::Float(*bound)]).into(), call.place)?;
        } else if call.has(input) {
            x = limit.apply(&x, &call.array(input)?.reshape(&[])?, call.place)?;
        }
    }
    Ok(x)
}

fn compare(
    call: &Call<'_>,
    on_device: fn(&Tensor, Tensor) -> Result<Tensor>,
    holds: fn(Ordering) -> bool,
) -> Result<Array> {
    let Some((shape, [a, b])) = on_host([call.array(0)?, call.array(1)?])? else {
        return Ok(on_device(&call.tensor(0)?, call.tensor(1)?)?.into());
    };
    let outcomes = a.iter().zip(&b).map(|(a, b)| a.partial_cmp(b).is_some_and(holds).into());
    Ok(Host::new(Element::Bool, &shape, outcomes).into())
}

fn choose(call: &Call<'_>) -> Result<Array> {
    let Some((shape, [conditions, a, b])) = on_host([call.array(0)?, call.array(1)?, call.array(2)?])? else {
        return Ok(call.tensor(0)?.choose(call.tensor(1), call.tensor(2))?.into());
    };
    let chosen =
        conditions.iter().zip(a.into_iter().zip(b)).map(|(condition, (a, b))| if condition.is_true() { a } else { b });
    Ok(Host::new(call.array(1)?.element(), &shape, chosen).into())
}

fn shift(call: &Call<'_>) -> Result<Tensor> {
    let (x, count) = (call.tensor(0)?, call.tensor(1)?);
    if call.text("direction", "LEFT") == "LEFT" { x.bitwise_left_shift(count) } else { x.bitwise_right_shift(count) }
}

fn is_infinite(call: &Call<'_>) -> Result<Tensor> {
    let x = call.tensor(0)?;
    let wanted = x.lt(0)?.choose(call.int("detect_negative", 1) != 0, call.int("detect_positive", 1) != 0)?;
    x.isinf()?.logical_and(&wanted)
}

fn selu(call: &Call<'_>) -> Result<Tensor> {
    call.tensor(0)?.elu(call.float("alpha", 1.673_263_192_176_819))? * call.float("gamma", 1.050_701_022_148_132)
}

fn shrink(call: &Call<'_>) -> Result<Tensor> {
    let x = call.tensor(0)?;
    let shrunk = (&x - (x.sign()? * call.float("bias", 0.0)))?;
    x.abs()?.gt(call.float("lambd", 0.5))?.choose(shrunk, 0.0)?.to_dtype(x.dtype())
}

fn hard_sigmoid(call: &Call<'_>) -> Result<Tensor> {
    ((call.tensor(0)? * call.float("alpha", 0.2))? + call.float("beta", 0.5))?.clamp(0.0, 1.0)
}

fn swish(call: &Call<'_>, usual_alpha: f64) -> Result<Tensor> {
    let (x, alpha) = (call.tensor(0)?, call.float("alpha", usual_alpha));
    if alpha == 1.0 { x.silu() } else { &x * (&x * alpha)?.sigmoid() }
}

fn gelu(call: &Call<'_>) -> Result<Tensor> {
    if call.text("approximate", "none") == "tanh" { call.tensor(0)?.gelu_tanh() } else { call.tensor(0)?.gelu() }
}

fn with_bias(call: &Call<'_>) -> Result<Tensor> {
    if call.has(1) { call.tensor(0)? + call.tensor(1) } else { call.tensor(0) }
}
