//! What a model says of its inputs and outputs.

use std::fmt;

use prost::Message;
use rushlight::{DType, Result, Tensor};

use crate::element::Element;
use crate::file::proto::{DimProto, TypeProto, ValueInfoProto};

/// An input or an output of a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Its name in the file.
    pub name: String,
    /// Its dtype.
    pub dtype: DType,
    /// Its dimensions, if the file gives them.
    pub shape: Option<Vec<Dim>>,
}

/// A dimension of an input or an output.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Dim {
    /// It has this size.
    Fixed(usize),
    /// It may vary, and has a name such as `batch`.
    Named(String),
    /// It may vary.
    Unknown,
}

impl TensorInfo {
    /// The error says what it is, if it is not a tensor that we can hold. `f32` stands for a double only if it `may_narrow`.
    pub(crate) fn new(info: &ValueInfoProto, may_narrow: bool) -> Result<TensorInfo, String> {
        let kind = TypeProto::decode(info.kind()).ok().and_then(|kind| kind.tensor_type).ok_or("not a tensor")?;
        let element = Element::of_code(kind.elem_type.into()).filter(|element| element.is_plain());
        let element = element.ok_or_else(|| format!("of the type {}", Element::name(kind.elem_type.into())))?;
        if element == Element::F64 && !may_narrow {
            return Err("of the type double (set a precision, such as f32, to run it in that)".into());
        }
        let dim = |dim: DimProto| match dim.dim_value.map(usize::try_from) {
            Some(Ok(size)) => Dim::Fixed(size),
            _ if dim.dim_param.is_empty() => Dim::Unknown,
            _ => Dim::Named(dim.dim_param),
        };
        let shape = kind.shape.map(|shape| shape.dim.into_iter().map(dim).collect());
        Ok(TensorInfo { name: info.name.clone(), dtype: element.dtype(), shape })
    }

    /// `tensor` in this input's dtype, if it fits. Any float serves for a float, and `I32` for `I64`.
    pub(crate) fn accept(&self, tensor: &Tensor) -> Result<Tensor> {
        let (dtype, shape) = (tensor.dtype(), tensor.shape());
        let converts = dtype.is_float() && self.dtype.is_float() || (dtype, self.dtype) == (DType::I32, DType::I64);
        let allows = |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if fixed != size);
        let fits =
            self.shape.as_ref().is_none_or(|dims| dims.len() == shape.len() && dims.iter().zip(shape).all(allows));
        ensure!((dtype == self.dtype || converts) && fits, "the model takes {self}, and was given {dtype} {shape:?}");
        tensor.to_dtype(self.dtype)
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.dtype)?;
        match &self.shape {
            Some(dims) => write!(f, " [{}]", Vec::from_iter(dims.iter().map(Dim::to_string)).join(", ")),
            None => write!(f, " of any shape"),
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Dim::Fixed(size) => size.fmt(f),
            Dim::Named(name) => name.fmt(f),
            Dim::Unknown => f.write_str("?"),
        }
    }
}
