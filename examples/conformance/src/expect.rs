//! Compares a tensor with what a case wants.

use rushlight::prelude::*;
use serde_json::Value as Json;

use super::call::number;

pub fn value(tensor: &Tensor, want: &Json) -> Result<()> {
    let facts: [(&str, Json); 4] = [
        ("shape", tensor.shape().into()),
        ("dtype", tensor.dtype().to_string().into()),
        ("version", tensor.version().into()),
        ("requires_grad", tensor.requires_grad().into()),
    ];
    for (index, (key, got)) in facts.iter().enumerate() {
        if (index < 2 || !want[key].is_null()) && want[key] != *got {
            return Err(Error::other(format!("{key} is {got}, not {}", want[key])));
        }
    }

    let elements: Vec<f64> = if tensor.dtype().is_float() {
        tensor.to_vec()?
    } else {
        tensor.to_vec::<i32>()?.into_iter().map(f64::from).collect()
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
        let wanted = number(wanted)?;
        let close = wanted.is_finite() && (got - wanted).abs() <= atol + rtol * wanted.abs();
        if !(close || got == wanted || (got.is_nan() && wanted.is_nan())) {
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
