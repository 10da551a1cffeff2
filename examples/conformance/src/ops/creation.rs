//! Ops that make a tensor from nothing.

use rushlight::Scalar;
use rushlight::prelude::*;

use super::{Call, Value, all};

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let device = call.device;
    let options = || Ok::<_, Error>((device, call.keyword("dtype", DType::F32)?));
    let size = || call.get::<Vec<usize>>(0, "size");
    let model = || call.tensor(0, "input").and_then(|x| x.to_dtype(call.keyword("dtype", x.dtype())?));
    all([match call.op {
        "tensor" => literal(call.get(0, "data")?, call.get(1, "shape")?, call.get(2, "dtype")?, device)?,
        "noise" => noise(call)?,
        "zeros" => Tensor::zeros(size()?, options()?)?,
        "ones" => Tensor::ones(size()?, options()?)?,
        "full" => Tensor::full(size()?, call.get::<Scalar>(1, "fill_value")?, options()?)?,
        "arange" => {
            let range = match (call.optional(0, "start")?, call.optional::<Scalar>(1, "end")?) {
                (Some(end), None) => Scalar::Int(0)..end,
                (start, _) => start.unwrap_or(Scalar::Int(0))..call.get(1, "end")?,
            };
            let step = call.or(2, "step", Scalar::Int(1))?;
            match call.optional::<DType>(usize::MAX, "dtype")? {
                Some(dtype) => Tensor::arange_step(range, step, (device, dtype))?,
                None => Tensor::arange_step(range, step, device)?,
            }
        }
        "linspace" => Tensor::linspace(call.get(0, "start")?, call.get(1, "end")?, call.get(2, "steps")?, options()?)?,
        "eye" => match (call.get(0, "n")?, call.optional(1, "m")?) {
            (side, None) => Tensor::eye(side, options()?)?,
            (rows, Some(columns)) => Tensor::ones([rows, columns], options()?)?.tril(0)?.triu(0)?,
        },
        "zeros_like" => model()?.zeros_like()?,
        "ones_like" => model()?.ones_like()?,
        "full_like" => model()?.full_like(call.get::<Scalar>(1, "fill_value")?)?,
        _ => return Ok(None),
    }])
}

fn literal(data: Vec<Scalar>, shape: Vec<usize>, dtype: DType, device: &Device) -> Result<Tensor> {
    let both = |number: Scalar| match number {
        Scalar::Int(integer) => (integer as f64, integer),
        Scalar::Float(float) => (float, float.floor() as i64),
        other => (f64::from(other == Scalar::Bool(true)), i64::from(other == Scalar::Bool(true))),
    };
    let (floats, integers): (Vec<f64>, Vec<i64>) = data.into_iter().map(both).unzip();
    match dtype {
        _ if dtype.is_float() => Tensor::from_slice(&floats, shape, (device, dtype)),
        DType::I64 => Tensor::from_slice(&integers, shape, device),
        _ => Tensor::from_slice(&Vec::from_iter(integers.into_iter().map(|n| n as i32)), shape, (device, dtype)),
    }
}

fn noise(call: &Call<'_>) -> Result<Tensor> {
    let (shape, seed): (Vec<usize>, usize) = (call.get(0, "shape")?, call.get(1, "seed")?);
    let (low, high): (f64, f64) = (call.get(2, "low")?, call.get(3, "high")?);
    let element = |index: usize| {
        let h = (index as u32).wrapping_add((seed as u32).wrapping_mul(0x9E37_79B9));
        let h = (h ^ (h >> 16)).wrapping_mul(0x7FEB_352D);
        let h = (h ^ (h >> 15)).wrapping_mul(0x846C_A68B);
        low + (high - low) * (f64::from((h ^ (h >> 16)) >> 8) / f64::from(1 << 24))
    };
    literal(
        (0..shape.iter().product()).map(element).map(Scalar::from).collect(),
        shape,
        call.get(4, "dtype")?,
        call.device,
    )
}
