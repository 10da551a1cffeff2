//! Integers that stand for `(value - zero point) * scale`. Their products are summed exactly, in 32 bits.

use rushlight::{DType, Result, Tensor};

use super::convolution::{self, convolve, per_channel};
use super::{Call, Op};
use crate::element::Element;

pub(super) const OPS: &[Op] = &[
    Op::tensor("QuantizeLinear", quantize).attributes("axis block_size output_dtype precision saturate"),
    Op::tensor("DequantizeLinear", dequantize).attributes("axis block_size output_dtype"),
    Op::tensors("DynamicQuantizeLinear", quantize_by_range),
    Op::tensor("MatMulInteger", |call| integer_product(call, [0, 2], [1, 3])),
    Op::tensor("QLinearMatMul", quantized_product),
    Op::tensor("ConvInteger", |call| integer_convolution(call, [0, 2], [1, 3], None))
        .attributes(convolution::ATTRIBUTES),
    Op::tensor("QLinearConv", quantized_convolution).attributes(convolution::ATTRIBUTES),
    Op::tensor("QuantizeLinear", quantize).attributes("axis").microsoft(),
    Op::tensor("DequantizeLinear", dequantize).attributes("axis").microsoft(),
];

/// A scale or a zero point, shaped to broadcast against `x`. There is one for all of it, for each place on an axis, or for each block.
fn spread(call: &Call<'_>, input: usize, x: &Tensor) -> Result<Tensor> {
    let given = call.tensor(input)?;
    if given.numel() == 1 {
        return given.reshape(());
    }
    let axis = call.axis(1, x.ndim())?;
    if !call.flag("block_size") {
        return given.reshape([vec![given.numel()], vec![1; x.ndim() - axis - 1]].concat());
    }
    given.repeat_interleave(call.count("block_size", None)?, axis as isize)?.narrow(axis as isize, 0, x.shape()[axis])
}

/// The nearest integers of type `element`, after a shift by the zero point.
pub(super) fn rounded(scaled: &Tensor, zero: Option<Tensor>, element: Element) -> Result<Tensor> {
    ensure!(!element.is_float(), "it can't quantize to {}", element.dtype());
    let (whole, (least, most)) = (scaled.to_dtype(DType::F32)?.round()?, element.range());
    zero.map_or(Ok(whole.clone()), |zero| whole + zero)?.clamp(least as f64, most as f64)?.to_dtype(element.dtype())
}

fn quantize(call: &Call<'_>) -> Result<Tensor> {
    let x = call.tensor(0)?;
    let zero = call.has(2).then(|| spread(call, 2, &x)).transpose()?;
    let of_zero = call.step.zero_point.or(zero.as_ref().map(|zero| Element::of_dtype(zero.dtype())));
    let scale = spread(call, 1, &x)?;
    let precision = call.element("precision").map_or(scale.dtype(), Element::dtype);
    let scaled = (x.to_dtype(precision)? / scale.to_dtype(precision))?;
    rounded(&scaled, zero, of_zero.or(call.element("output_dtype")).unwrap_or(Element::U8))
}

fn dequantize(call: &Call<'_>) -> Result<Tensor> {
    let mut x = call.tensor(0)?.to_dtype(DType::I32)?;
    if call.has(2) {
        x = (&x - spread(call, 2, &x))?;
    }
    let scale = spread(call, 1, &x)?;
    (x.to_dtype(DType::F32)? * &scale)?.to_dtype(call.element("output_dtype").map_or(scale.dtype(), Element::dtype))
}

fn quantize_by_range(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = call.tensor(0)?.to_dtype(DType::F32)?;
    let values = if x.numel() == 0 { Tensor::zeros([1], &x)? } else { x.clone() };
    let (least, most) = (values.amin(..)?.clamp_max(0.0)?, values.amax(..)?.clamp_min(0.0)?);
    let range = (most - &least)?;
    let scale = range.eq(0.0)?.choose(1.0, &range / 255.0)?;
    let zero = rounded(&(least.neg()? / &scale)?, None, Element::U8)?;
    Ok(vec![rounded(&(x / &scale)?, Some(zero.clone()), Element::U8)?, scale, zero])
}

/// The input less its zero point. A vector of those lies along the dimension that has `after` more after it.
pub(super) fn centred(call: &Call<'_>, [input, zero]: [usize; 2], after: usize) -> Result<Tensor> {
    let x = call.tensor(input)?.to_dtype(DType::I32)?;
    if call.has(zero) { x - along(call, zero, after) } else { Ok(x) }
}

pub(super) fn along(call: &Call<'_>, input: usize, after: usize) -> Result<Tensor> {
    let given = call.tensor(input)?;
    match given.shape() {
        [1] => given.reshape(()),
        &[count] => given.reshape([vec![count], vec![1; after]].concat()),
        _ => Ok(given),
    }
}

fn integer_product(call: &Call<'_>, left: [usize; 2], right: [usize; 2]) -> Result<Tensor> {
    centred(call, left, 1)?.matmul(&centred(call, right, 0)?)
}

/// Sums with the scale `scale`, as the output whose scale and zero point are the inputs 6 and 7.
fn requantized(call: &Call<'_>, sums: &Tensor, scale: Result<Tensor>) -> Result<Tensor> {
    let factor = (scale? / along(call, 6, 0)?.to_dtype(DType::F32))?;
    rounded(&(sums.to_dtype(DType::F32)? * factor)?, Some(along(call, 7, 0)?), call.array(7)?.element())
}

fn quantized_product(call: &Call<'_>) -> Result<Tensor> {
    let scale = along(call, 1, 1)?.to_dtype(DType::F32)? * along(call, 4, 0)?.to_dtype(DType::F32);
    requantized(call, &integer_product(call, [0, 2], [3, 5])?, scale)
}

fn integer_convolution(call: &Call<'_>, input: [usize; 2], weight: [usize; 2], bias: Option<Tensor>) -> Result<Tensor> {
    let weight = centred(call, weight, call.array(weight[0])?.rank().saturating_sub(1))?;
    convolve(call, &centred(call, input, 0)?, &weight, bias.as_ref())
}

fn quantized_convolution(call: &Call<'_>) -> Result<Tensor> {
    let sums = integer_convolution(call, [0, 2], [3, 5], call.optional_tensor(8)?)?;
    requantized(call, &sums, along(call, 1, 0)? * per_channel(&call.tensor(4)?, &sums))
}
