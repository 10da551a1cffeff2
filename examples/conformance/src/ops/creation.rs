//! Ops that make a tensor from nothing.

use rushlight::Scalar;
use rushlight::prelude::*;

use super::{Call, Value, all};

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let device = call.device;
    let options = || Ok::<_, Error>((device, call.keyword("dtype", DType::F32)?));
    let size = || call.get::<Vec<usize>>(0, "size");
    all([match call.op {
        "tensor" => literal(call.get(0, "data")?, call.get(1, "shape")?, call.get(2, "dtype")?, device)?,
        "noise" => noise(call)?,
        "zeros" => Tensor::zeros(size()?, options()?)?,
        "ones" => Tensor::ones(size()?, options()?)?,
        "full" => Tensor::full(size()?, call.get::<Scalar>(1, "fill_value")?, options()?)?,
        "arange" => Tensor::arange_step(
            call.get::<Scalar>(0, "start")?..call.get(1, "end")?,
            call.or(2, "step", Scalar::Int(1))?,
            options()?,
        )?,
        "linspace" => Tensor::linspace(call.get(0, "start")?, call.get(1, "end")?, call.get(2, "steps")?, options()?)?,
        "eye" => Tensor::eye(call.get(0, "n")?, options()?)?,
        "zeros_like" => call.tensor(0, "input")?.zeros_like()?,
        "ones_like" => call.tensor(0, "input")?.ones_like()?,
        "full_like" => call.tensor(0, "input")?.full_like(call.get::<Scalar>(1, "fill_value")?)?,
        _ => return Ok(None),
    }])
}

fn literal(data: Vec<f64>, shape: Vec<usize>, dtype: DType, device: &Device) -> Result<Tensor> {
    if dtype.is_float() {
        return Tensor::from_slice(&data, shape, (device, dtype));
    }
    Tensor::from_slice(&data.iter().map(|x| x.floor() as i64).collect::<Vec<_>>(), shape, (device, dtype))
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
    literal((0..shape.iter().product()).map(element).collect(), shape, call.get(4, "dtype")?, call.device)
}
