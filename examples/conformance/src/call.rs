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
        let known = ["op", "args", "kw", "out", "no_grad", "error", "want"];
        if let Some(key) =
            step.as_object().into_iter().flat_map(|step| step.keys()).find(|key| !known.contains(&key.as_str()))
        {
            return Err(Error::other(format!("unknown key {key:?}")));
        }
        Ok(Call { op, device, step, values, used: RefCell::default() })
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
    isize: |json, _| json.as_i64()?.try_into().ok();
    usize: |json, _| json.as_u64()?.try_into().ok();
    f64: |json, _| number(json).ok();
    String: |json, _| json.as_str().map(String::from);
    Scalar: |json, _| json.as_bool().map(Scalar::from).or(json.as_i64().map(Scalar::from)).or(number(json).ok().map(Scalar::from));
    Value: |json, call| call.values.get(json.as_str()?).cloned();
    Tensor: |json, call| if let Value::Tensor(tensor) = Value::read(json, call)? { Some(tensor) } else { None };
    SparseCoo: |json, call| if let Value::Sparse(sparse) = Value::read(json, call)? { Some(sparse) } else { None };
    Either: |json, call| Tensor::read(json, call).map(Either::Tensor).or(Scalar::read(json, call).map(Either::Scalar));
    DType: |json, _| [DType::F32, DType::F16, DType::BF16, DType::I32, DType::U8, DType::Bool].into_iter().find(|dtype| *json == dtype.to_string());
    Reduction: |json, _| [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)].into_iter().find(|(name, _)| json == name).map(|(_, reduction)| reduction);
}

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
