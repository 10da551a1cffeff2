//! A model's inputs from the command line: files, literal arrays, or made-up values.

use std::path::Path;

use clap::Args;
use rushlight::prelude::*;
use rushlight_onnx::{Dim, Model, TensorInfo, load_tensor};
use serde_json::Value;

#[derive(Args)]
pub struct Inputs {
    /// An input, from a file (.npy, .pb, .safetensors) or as an array such as [[1,2]]. One that is left out is made up:
    /// random floats, or ones.
    #[arg(value_name = "NAME=VALUE", value_parser = assignment)]
    given: Vec<(String, String)>,
    /// The size of a named dimension in inputs that are made up. The default is 1.
    #[arg(long = "dim", value_name = "NAME=SIZE", value_parser = assignment)]
    dims: Vec<(String, String)>,
}

fn assignment(text: &str) -> Result<(String, String), String> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("it has no =".into())
}

fn dims(info: &TensorInfo) -> &[Dim] {
    info.shape.as_deref().unwrap_or_default()
}

impl Inputs {
    /// Calls `work` with the tensors. Its error may be due to a size that was made up, and then says so.
    pub fn use_with<T>(&self, model: &Model, work: impl FnOnce(Vec<(String, Tensor)>) -> Result<T>) -> Result<T> {
        let is_made_up = |info: &&TensorInfo| self.given.iter().all(|(name, _)| *name != info.name);
        let varies = model.inputs().iter().filter(is_made_up).flat_map(dims).any(|dim| !matches!(dim, Dim::Fixed(_)));
        work(self.tensors(model)?).inspect_err(|error| {
            if varies && matches!(error, Error::InvalidArgument { .. }) {
                eprintln!("the model may need other sizes than those: give its inputs, or --dim NAME=SIZE");
            }
        })
    }

    fn tensors(&self, model: &Model) -> Result<Vec<(String, Tensor)>> {
        let (mut tensors, mut sizes) = (Vec::new(), Vec::new());
        for (name, size) in &self.dims {
            let dim = Dim::Named(name.clone());
            if !model.inputs().iter().any(|info| dims(info).contains(&dim)) {
                let all = Vec::from_iter(model.inputs().iter().map(TensorInfo::to_string)).join("; ");
                return Err(Error::other(format!("no input has a dimension {name:?}. The model takes {all}")));
            }
            sizes.push((dim, size.parse().map_err(|_| Error::other(format!("{size:?} is not a size")))?));
        }
        for (name, value) in &self.given {
            let info = model.inputs().iter().find(|info| info.name == *name);
            let tensor = match serde_json::from_str(value) {
                Ok(literal) => from_json(&literal, info.map_or(DType::F32, |info| info.dtype), model.device())?,
                Err(error) if value.starts_with('[') => {
                    return Err(Error::other(format!("{value} is not an array: {error}")));
                }
                Err(_) if Path::new(value).extension().is_some_and(|extension| extension == "pb") => {
                    load_tensor(value, model.device())?.1
                }
                Err(_) => Tensor::load(value, model.device())?,
            };
            sizes.extend(info.map_or(&[][..], dims).iter().cloned().zip(tensor.shape().iter().copied()));
            tensors.push((name.clone(), tensor));
        }
        for info in model.inputs().iter().filter(|info| self.given.iter().all(|(name, _)| *name != info.name)) {
            let size = |dim: &Dim| match dim {
                Dim::Fixed(size) => *size,
                Dim::Named(_) => sizes.iter().find(|(known, _)| known == dim).map_or(1, |(_, size)| *size),
                _ => 1,
            };
            let (shape, options): (Vec<usize>, _) =
                (dims(info).iter().map(size).collect(), (model.device(), info.dtype));
            let (tensor, how) = if info.dtype.is_float() {
                (Tensor::rand(&shape, options)?, "random")
            } else {
                (Tensor::ones(&shape, options)?, "all ones")
            };
            eprintln!("{} was not given, so it is {shape:?} and {how}", info.name);
            tensors.push((info.name.clone(), tensor));
        }
        Ok(tensors)
    }
}

fn from_json(literal: &Value, dtype: DType, device: &Device) -> Result<Tensor> {
    let (mut shape, mut level) = (Vec::new(), vec![literal]);
    while let Some(Value::Array(first)) = level.first() {
        shape.push(first.len());
        let rows =
            level.iter().map(|row| row.as_array().filter(|row| row.len() == first.len())).collect::<Option<Vec<_>>>();
        level = rows
            .ok_or_else(|| Error::other(format!("the rows of {literal} differ in length")))?
            .into_iter()
            .flatten()
            .collect();
    }
    let misfit = || Error::other(format!("{literal} is not an array of {dtype}"));
    if dtype.is_float() {
        let floats = level.iter().map(|value| value.as_f64()).collect::<Option<Vec<_>>>().ok_or_else(misfit)?;
        return Tensor::from_slice(&floats, shape, (device, dtype));
    }
    let ints = level
        .iter()
        .map(|value| value.as_i64().or(value.as_bool().map(i64::from)))
        .collect::<Option<Vec<_>>>()
        .ok_or_else(misfit)?;
    let tensor = Tensor::from_slice(&ints, shape, (device, dtype))?;
    if tensor.to_vec::<i64>()? == ints { Ok(tensor) } else { Err(misfit()) }
}
