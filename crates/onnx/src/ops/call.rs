//! What an op is given: its inputs and its attributes, each checked as it is asked for.

use rushlight::{Device, Result, Tensor};

use super::Body;
use crate::array::{Array, Place, Value, position};
use crate::element::{Element, Number};
use crate::graph::{ABSENT, Attribute, Step};
use crate::host::Host;

pub(crate) struct Call<'a> {
    pub step: &'a Step,
    pub slots: &'a [Value],
    pub place: Place<'a>,
}

/// A size from a file. Two of them can be multiplied without overflow.
pub(super) fn size(what: &str, value: i64) -> Result<usize> {
    ensure!((0..=i32::MAX.into()).contains(&value), "{what} can't be {value}");
    Ok(value as usize)
}

pub(super) fn sizes(what: &str, values: &[i64]) -> Result<Vec<usize>> {
    values.iter().map(|&value| size(what, value)).collect()
}

/// Axes that may count from the end, of which none may repeat.
pub(super) fn axes(values: &[i64], rank: usize) -> Result<Vec<usize>> {
    let axes = values.iter().map(|&value| axis(value, rank)).collect::<Result<Vec<_>>>()?;
    ensure!((0..axes.len()).all(|index| !axes[..index].contains(&axes[index])), "the axes {values:?} repeat");
    Ok(axes)
}

pub(super) fn axis(value: i64, rank: usize) -> Result<usize> {
    position(value, rank).map_err(|_| invalid!("there is no axis {value} among {rank}"))
}

impl<'a> Call<'a> {
    pub fn run(&self) -> Result<Vec<Value>> {
        match self.step.op.body {
            Body::Tensor(body) => Ok(vec![body(self)?.into()]),
            Body::Tensors(body) => Ok(body(self)?.into_iter().map(Value::from).collect()),
            Body::Array(body) => Ok(vec![body(self)?.into()]),
            Body::Values(body) => body(self),
            Body::If | Body::Loop | Body::Scan => Err(invalid!("only the interpreter can run it")),
        }
    }

    pub fn device(&self) -> Result<&'a Device> {
        self.place.device()
    }

    /// Whether anything reads the output.
    pub fn wants(&self, output: usize) -> bool {
        self.step.outputs.get(output).is_some_and(|&slot| slot != ABSENT)
    }

    pub fn value(&self, input: usize) -> &'a Value {
        &self.slots[self.step.input(input)]
    }

    pub fn has(&self, input: usize) -> bool {
        !matches!(self.value(input), Value::Absent)
    }

    pub fn array(&self, input: usize) -> Result<&'a Array> {
        ensure!(self.has(input), "its input {input} is left out");
        self.value(input).array()
    }

    pub fn arrays(&self) -> Result<Vec<Array>> {
        (0..self.step.inputs.len()).map(|input| self.array(input).cloned()).collect()
    }

    pub fn tensor(&self, input: usize) -> Result<Tensor> {
        self.array(input)?.tensor(self.place)
    }

    pub fn optional_tensor(&self, input: usize) -> Result<Option<Tensor>> {
        self.has(input).then(|| self.tensor(input)).transpose()
    }

    /// A tensor in the dtype of `like`. Half precision leaves floats of two kinds where the file has one.
    pub fn tensor_like(&self, input: usize, like: &Tensor) -> Result<Tensor> {
        self.tensor(input)?.to_dtype(like.dtype())
    }

    pub fn optional_like(&self, input: usize, like: &Tensor) -> Result<Option<Tensor>> {
        self.has(input).then(|| self.tensor_like(input, like)).transpose()
    }

    /// An input that the op's row lists under `reads`.
    pub fn host(&self, input: usize) -> Result<&'a Host> {
        self.array(input)?.host().ok_or_else(|| invalid!("its input {input} is not on the host"))
    }

    pub fn ints(&self, input: usize) -> Result<Vec<i64>> {
        Ok(self.host(input)?.numbers.iter().map(|number| number.int()).collect())
    }

    /// A list that is an input in newer opsets, and an attribute in older ones.
    pub fn ints_or(&self, input: usize, attribute: &str) -> Result<Option<Vec<i64>>> {
        if self.has(input) { self.ints(input).map(Some) } else { Ok(self.step.list(attribute).map(<[i64]>::to_vec)) }
    }

    pub fn number(&self, input: usize) -> Result<Number> {
        let host = self.host(input)?;
        host.single().ok_or_else(|| invalid!("its input {input} must be one number, not shape {:?}", host.shape))
    }

    pub fn optional_number(&self, input: usize) -> Result<Option<Number>> {
        self.has(input).then(|| self.number(input)).transpose()
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.step.int(name).unwrap_or(default)
    }

    pub fn flag(&self, name: &str) -> bool {
        self.int(name, 0) != 0
    }

    /// An attribute that is at least 1.
    pub fn count(&self, name: &str, default: Option<i64>) -> Result<usize> {
        let value = self.step.int(name).or(default).ok_or_else(|| invalid!("it lacks the attribute {name}"))?;
        ensure!(value > 0, "{name} can't be {value}");
        size(name, value)
    }

    pub fn optional_float(&self, name: &str) -> Option<f64> {
        if let Attribute::Float(value) = self.step.attribute(name)? { Some(*value) } else { None }
    }

    pub fn float(&self, name: &str, default: f64) -> f64 {
        self.optional_float(name).unwrap_or(default)
    }

    pub fn floats(&self, name: &str) -> &'a [f64] {
        if let Some(Attribute::Floats(list)) = self.step.attribute(name) { list } else { &[] }
    }

    pub fn text(&self, name: &str, default: &'a str) -> &'a str {
        if let Some(Attribute::Text(text)) = self.step.attribute(name) { text } else { default }
    }

    /// The attribute `axis`, among `rank`.
    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        axis(self.int("axis", default), rank)
    }

    /// The type that an attribute names, if it is given.
    pub fn element(&self, name: &str) -> Option<Element> {
        Element::of_code(self.step.int(name)?)
    }
}
