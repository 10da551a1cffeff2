//! Tensors from nothing but a shape: constants, ranges and random numbers.

use rushlight::{DType, Result, SampleOptions, Tensor};

use super::call::{size, sizes};
use super::{Call, Op};
use crate::array::Array;
use crate::element::{Element, Number};
use crate::graph::Attribute;
use crate::host::{Host, MAX_HOST_ELEMENTS};

pub(super) const OPS: &[Op] = &[
    // A well-formed one is a slot from the start, and never a step.
    Op::array("Constant", |_| Err(invalid!("it must have exactly one value")))
        .attributes("value value_float value_floats value_int value_ints"),
    Op::array("ConstantOfShape", filled).reads(&[0]).attributes("value"),
    Op::array("Range", range).reads(&[0, 1, 2]).attributes("stash_type"),
    Op::tensor("EyeLike", eye).attributes("dtype k"),
    Op::tensor("RandomNormal", normal).random().attributes("dtype mean scale seed shape"),
    Op::tensor("RandomNormalLike", normal).random().attributes("dtype mean scale seed"),
    Op::tensor("RandomUniform", uniform).random().attributes("dtype low high seed shape"),
    Op::tensor("RandomUniformLike", uniform).random().attributes("dtype low high seed"),
    Op::tensor("Bernoulli", |call| call.tensor(0)?.bernoulli()?.to_dtype(wanted(call)?.1))
        .random()
        .attributes("dtype seed"),
    Op::tensor("Multinomial", multinomial).random().attributes("dtype sample_size seed"),
    Op::tensors("Dropout", dropout).random().reads(&[1, 2]).since(7).attributes("ratio seed"),
];

fn filled(call: &Call<'_>) -> Result<Array> {
    let shape = sizes("a size", &call.ints(0)?)?;
    match call.step.attribute("value") {
        Some(Attribute::Tensor(slot)) => call.slots[*slot].array()?.reshape(&[])?.expand(&shape, call.place),
        _ => Array::full(&shape, Number::Int(0), Element::F32, call.place),
    }
}

fn range(call: &Call<'_>) -> Result<Array> {
    let (element, [start, limit, step]) =
        (call.array(0)?.element(), [call.number(0)?, call.number(1)?, call.number(2)?]);
    ensure!(step.is_true(), "its step is 0");
    let span = if element.is_float() {
        limit.float() - start.float()
    } else {
        (i128::from(limit.int()) - i128::from(start.int())) as f64
    };
    let count = size("the length of a range", (span / step.float()).ceil().max(0.0) as i64)?;
    if count > MAX_HOST_ELEMENTS {
        let wide = if element.is_float() { DType::F32 } else { element.dtype() };
        let places = Tensor::arange(0..count, (call.device()?, wide))?;
        return Ok(places.mul(step)?.add(start)?.to_dtype(element.dtype())?.into());
    }
    let nth = |index: i64| match start {
        Number::Int(start) => Number::Int(start.wrapping_add(index.wrapping_mul(step.int()))),
        Number::Float(start) => Number::Float(start + index as f64 * step.float()),
    };
    Ok(Host::new(element, &[count], (0..count as i64).map(nth)).into())
}

/// The shape and the dtype that the attributes give, or else the input.
fn wanted(call: &Call<'_>) -> Result<(Vec<usize>, DType)> {
    let (shape, element) = match call.step.list("shape") {
        Some(shape) => (sizes("a size", shape)?, Element::F32),
        None => (call.array(0)?.shape().to_vec(), call.array(0)?.element()),
    };
    Ok((shape, call.element("dtype").unwrap_or(element).dtype()))
}

fn eye(call: &Call<'_>) -> Result<Tensor> {
    let ((shape, dtype), device) = (wanted(call)?, call.device()?);
    let [rows, columns] = shape[..] else { return Err(invalid!("it takes a matrix, not shape {shape:?}")) };
    let offsets = (Tensor::arange(0..columns, device)? - Tensor::arange(0..rows, device)?.unsqueeze(1))?;
    offsets.eq(call.int("k", 0))?.to_dtype(dtype)
}

fn normal(call: &Call<'_>) -> Result<Tensor> {
    let (shape, dtype) = wanted(call)?;
    ((Tensor::randn(shape, call.device()?)? * call.float("scale", 1.0))? + call.float("mean", 0.0))?.to_dtype(dtype)
}

fn uniform(call: &Call<'_>) -> Result<Tensor> {
    let ((shape, dtype), low) = (wanted(call)?, call.float("low", 0.0));
    ((Tensor::rand(shape, call.device()?)? * (call.float("high", 1.0) - low))? + low)?.to_dtype(dtype)
}

fn multinomial(call: &Call<'_>) -> Result<Tensor> {
    let (count, options) = (call.count("sample_size", Some(1))?, SampleOptions::new().replacement(true));
    let classes = call.tensor(0)?.softmax(-1)?.multinomial_with(count, options)?;
    classes.to_dtype(call.element("dtype").unwrap_or(Element::I32).dtype())
}

fn dropout(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = call.tensor(0)?;
    if !call.optional_number(2)?.is_some_and(Number::is_true) {
        return Ok(vec![x.clone(), Tensor::full(x.shape(), true, x.device())?]);
    }
    let factors = x.ones_like()?.dropout(call.optional_number(1)?.map_or(0.5, Number::float))?;
    Ok(vec![(x * &factors)?, factors.ne(0)?])
}
