//! A step's arguments, looked up as Python would: by position or by name.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use rushlight::prelude::*;
use rushlight::{Scalar, SparseCoo};
use serde_json::Value as Json;

#[derive(Clone)]
pub enum Value {
    Tensor(Tensor),
    /// With a last dimension of two.
    Complex(Tensor),
    Sparse(SparseCoo),
    Layer(Rc<crate::ops::Built>),
    Optimizer(Rc<RefCell<dyn Optimizer>>),
}

pub struct Call<'a> {
    pub op: &'a str,
    pub device: &'a Device,
    step: &'a Json,
    values: &'a HashMap<&'a str, Value>,
    /// The positions and names that have been looked at. Any other is an option that the runner doesn't know.
    used: RefCell<HashSet<String>>,
}

/// What an argument can be read as.
pub trait Argument: Sized {
    fn read(json: &Json, call: &Call<'_>) -> Option<Self>;
}

impl<'a> Call<'a> {
    pub fn new(step: &'a Json, values: &'a HashMap<&'a str, Value>, device: &'a Device) -> Result<Call<'a>> {
        let op = step["op"].as_str().ok_or_else(|| Error::other("the step has no op"))?;
        // The operators of PyTorch's submodules may have those as a prefix.
        let op = ["linalg_", "fft_", "special_"].iter().find_map(|prefix| op.strip_prefix(prefix)).unwrap_or(op);
        let known = ["op", "args", "kw", "out", "no_grad", "error", "want"];
        if let Some(key) =
            step.as_object().into_iter().flat_map(|step| step.keys()).find(|key| !known.contains(&key.as_str()))
        {
            return Err(Error::other(format!("unknown key {key:?}")));
        }
        Ok(Call { op, device, step, values, used: RefCell::default() })
    }

    /// Whether the op has the prefix of this submodule.
    pub fn is_from(&self, module: &str) -> bool {
        self.step["op"].as_str().is_some_and(|op| op.starts_with(module))
    }

    /// An argument that may be left out, or be `None`.
    pub fn optional<T: Argument>(&self, position: usize, name: &str) -> Result<Option<T>> {
        self.used.borrow_mut().extend([position.to_string(), name.into()]);
        let json = self.step["args"].get(position).or(self.step["kw"].get(name)).filter(|json| !json.is_null());
        let unreadable = |json| Error::other(format!("argument {position} ({name}) can't be {json}"));
        json.map(|json| T::read(json, self).ok_or_else(|| unreadable(json))).transpose()
    }

    pub fn get<T: Argument>(&self, position: usize, name: &str) -> Result<T> {
        self.optional(position, name)?.ok_or_else(|| Error::other(format!("argument {position} ({name}) is missing")))
    }

    pub fn or<T: Argument>(&self, position: usize, name: &str, default: T) -> Result<T> {
        Ok(self.optional(position, name)?.unwrap_or(default))
    }

    /// One that stands for one of `choices`, the first of which is the default.
    pub fn choice<T: Clone>(&self, position: usize, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.or(position, name, choices[0].0.to_owned())?;
        let chosen = choices.iter().find(|(known, _)| *known == given);
        chosen.map(|(_, choice)| choice.clone()).ok_or_else(|| Error::other(format!("unknown {name} {given}")))
    }

    /// `options`, with an argument set if it is given.
    pub fn set<O, T: Argument>(
        &self,
        options: O,
        position: usize,
        name: &str,
        setter: impl FnOnce(O, T) -> O,
    ) -> Result<O> {
        Ok(match self.optional(position, name)? {
            Some(value) => setter(options, value),
            None => options,
        })
    }

    /// A list that may also be spread over the arguments from `position` on.
    pub fn spread<T: Argument>(&self, position: usize, name: &str) -> Result<Vec<T>> {
        let count = self.step["args"].as_array().map_or(0, Vec::len);
        if count > position + 1 {
            (position..count).map(|place| self.get(place, name)).collect()
        } else {
            self.get(position, name)
        }
    }

    /// A tensor, for which a number stands as a scalar of its own kind.
    pub fn tensor_or_number(&self, position: usize, name: &str) -> Result<Tensor> {
        match self.get(position, name)? {
            Either::Tensor(tensor) => Ok(tensor),
            Either::Scalar(number) => Tensor::full([], number, self.device),
        }
    }

    /// An argument that can only be given by name.
    pub fn keyword<T: Argument>(&self, name: &str, default: T) -> Result<T> {
        self.or(usize::MAX, name, default)
    }

    pub fn tensor(&self, position: usize, name: &str) -> Result<Tensor> {
        self.get(position, name)
    }

    pub fn check_all_used(&self) -> Result<()> {
        let positions = (0..self.step["args"].as_array().map_or(0, Vec::len)).map(|position| position.to_string());
        let names = self.step["kw"].as_object().into_iter().flat_map(|keywords| keywords.keys().cloned());
        match positions.chain(names).find(|key| !self.used.borrow().contains(key)) {
            Some(key) => Err(Error::other(format!("unknown option {key:?}"))),
            None => Ok(()),
        }
    }
}

pub fn number(json: &Json) -> Result<f64> {
    let special = || json.as_str().filter(|text| ["nan", "inf", "-inf"].contains(text))?.parse().ok();
    let number = json.as_f64().or(json.as_bool().map(f64::from)).or_else(special);
    number.ok_or_else(|| Error::other(format!("{json} is not a number")))
}

/// An item of a list, which may be null.
impl<T: Argument> Argument for Option<T> {
    fn read(json: &Json, call: &Call<'_>) -> Option<Self> {
        if json.is_null() { Some(None) } else { T::read(json, call).map(Some) }
    }
}

/// The other side of an elementwise op.
pub enum Either {
    Tensor(Tensor),
    Scalar(Scalar),
}

macro_rules! arguments {
    ($($type:ty: |$json:ident, $call:pat_param| $read:expr;)*) => {$(
        impl Argument for $type {
            fn read($json: &Json, $call: &Call<'_>) -> Option<Self> {
                $read
            }
        }
    )*};
}

arguments! {
    Json: |json, _| Some(json.clone());
    bool: |json, _| json.as_bool();
    isize: |json, call| json.as_i64().or_else(|| Tensor::read(json, call)?.item().ok())?.try_into().ok();
    usize: |json, _| json.as_u64()?.try_into().ok();
    i32: |json, _| json.as_i64()?.try_into().ok();
    f64: |json, call| number(json).ok().or_else(|| Tensor::read(json, call)?.to_dtype(DType::F32).ok()?.item().ok());
    String: |json, _| json.as_str().map(String::from);
    Scalar: |json, _| json.as_bool().map(Scalar::from).or(json.as_i64().map(Scalar::from)).or(number(json).ok().map(Scalar::from));
    Value: |json, call| call.values.get(json.as_str()?).cloned();
    Tensor: |json, call| if let Value::Tensor(tensor) = Value::read(json, call)? { Some(tensor) } else { None };
    SparseCoo: |json, call| if let Value::Sparse(sparse) = Value::read(json, call)? { Some(sparse) } else { None };
    Either: |json, call| Tensor::read(json, call).map(Either::Tensor).or(Scalar::read(json, call).map(Either::Scalar));
    DType: |json, _| [DType::F32, DType::F16, DType::BF16, DType::I64, DType::I32, DType::I8, DType::U8, DType::Bool].into_iter().find(|dtype| *json == dtype.to_string());
    Reduction: |json, _| [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)].into_iter().find(|(name, _)| json == name).map(|(_, reduction)| reduction);
}

/// Calls `$body` with `$name` as a tensor or as a number.
macro_rules! either {
    ($value:expr, |$name:ident| $body:expr) => {
        match $value {
            $crate::call::Either::Tensor($name) => $body,
            $crate::call::Either::Scalar($name) => $body,
        }
    };
}

pub(crate) use either;

/// A list, or one item that stands for a list of one.
impl<T: Argument> Argument for Vec<T> {
    fn read(json: &Json, call: &Call<'_>) -> Option<Self> {
        json.as_array()
            .map_or(std::slice::from_ref(json), Vec::as_slice)
            .iter()
            .map(|item| T::read(item, call))
            .collect()
    }
}
