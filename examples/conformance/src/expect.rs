//! Compares a tensor with what a case wants.

use rushlight::Readback;
use rushlight::prelude::*;
use serde_json::Value as Json;

use super::call::number;

/// A tensor's elements on their way to the host. They are awaited after the case has run, since a browser can't block.
pub enum Elements {
    Floats(Readback<Vec<f64>>),
    Integers(Readback<Vec<i64>>),
}

/// Checks all but the elements, and starts reading those.
pub fn start(tensor: &Tensor, want: &Json) -> Result<Elements> {
    // Where PyTorch has `int64`, an op that makes indices has `i32`, and a case may expect either by that name.
    let is_either = tensor.dtype() == DType::I64 && want["dtype"] == "i32";
    let facts: [(&str, Json); 4] = [
        ("shape", tensor.shape().into()),
        ("dtype", if is_either { DType::I32 } else { tensor.dtype() }.to_string().into()),
        ("version", tensor.version().into()),
        ("requires_grad", tensor.requires_grad().into()),
    ];
    for (index, (key, got)) in facts.iter().enumerate() {
        if (index < 2 || !want[key].is_null()) && want[key] != *got {
            return Err(Error::other(format!("{key} is {got}, not {}", want[key])));
        }
    }
    Ok(match tensor.dtype().is_float() {
        true => Elements::Floats(tensor.to_vec_async()),
        false => Elements::Integers(tensor.to_vec_async()),
    })
}

pub async fn finish(elements: Elements, want: &Json) -> Result<()> {
    let (elements, integers) = match elements {
        Elements::Floats(floats) => (floats.await?, Vec::new()),
        Elements::Integers(integers) => integers.await?.into_iter().map(|integer| (integer as f64, integer)).unzip(),
    };
    let positions: Vec<usize> = match want["at"].as_array() {
        Some(listed) => listed.iter().map(|position| Ok(number(position)? as usize)).collect::<Result<_>>()?,
        None => (0..elements.len()).collect(),
    };
    let data = want["data"].as_array().filter(|data| data.len() == positions.len());
    let data = data.ok_or_else(|| Error::other(format!("\"data\" should list {} elements", positions.len())))?;
    let (rtol, atol) = (number(&want["rtol"])?, number(&want["atol"])?);
    for (&position, wanted) in positions.iter().zip(data) {
        let got = *elements.get(position).ok_or_else(|| Error::other(format!("there is no element {position}")))?;
        // A float can't tell large integers from their neighbours.
        if let (Some(got), Some(wanted), 0.0) = (integers.get(position), wanted.as_i64(), rtol + atol)
            && *got != wanted
        {
            return Err(Error::other(format!("element {position} is {got}, not {wanted}")));
        }
        let wanted = number(wanted)?;
        let close = wanted.is_finite() && (got - wanted).abs() <= atol + rtol * wanted.abs();
        // Parsing may miss the last place of an `f64`, which an element doesn't have.
        if !(close
            || got == wanted
            || (integers.is_empty() && got == f64::from(wanted as f32))
            || (got.is_nan() && wanted.is_nan()))
        {
            return Err(Error::other(format!("element {position} is {got}, not {wanted}")));
        }
    }
    if !want["at"].is_null() {
        let (got, wanted) = (elements.iter().filter(|x| x.is_finite()).sum::<f64>(), number(&want["sum"])?);
        if (got - wanted).abs() > number(&want["sum_atol"])? {
            return Err(Error::other(format!("the sum is {got}, not {wanted}")));
        }
    }
    Ok(())
}
