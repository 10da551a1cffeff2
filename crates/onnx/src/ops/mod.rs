//! The ops. Each is a row of its module's table: a name, a function, and the attributes that it understands.

mod attention;
mod call;
mod convolution;
mod detection;
mod elementwise;
pub(crate) mod fused;
mod indexing;
mod layout;
mod linear_attention;
mod loss;
mod making;
mod norm;
mod optimized;
mod pool;
mod product;
mod quantized;
mod recurrent;
mod reduce;
mod resize;
mod selection;
mod sequence;
mod signal;
mod window;

use std::collections::HashMap;
use std::sync::LazyLock;

use rushlight::{Result, Tensor};

pub(crate) use self::call::Call;
use crate::array::{Array, Value};
use crate::element::Element;
use crate::graph::{Attribute, Step};

pub(crate) const NEWEST_OPSET: i64 = 29;
const MICROSOFT: &str = "com.microsoft";

const TYPE_ATTRIBUTES: [&str; 4] = ["to", "dtype", "output_dtype", "output_datatype"];

/// The attributes that are something else than one integer, by what they are. An op may have a name in another sense.
const ATTRIBUTE_KINDS: [(&str, &str); 7] = [
    (
        "a float",
        "activation_alpha activation_beta alpha beta bias clip cubic_coeff_a epsilon extrapolation_value gamma high lambd low max mean \
         min momentum ratio scale seed softcap spatial_scale value value_float",
    ),
    ("floats", "activation_alpha activation_beta activation_params scales value_floats"),
    (
        "integers",
        "axes dilations ends kernel_shape output_padding output_shape pads perm scan_input_axes scan_input_directions \
         scan_output_axes scan_output_directions shape split starts strides value_ints",
    ),
    (
        "a text",
        "activation approximate auto_pad coordinate_transformation_mode direction equation keep_aspect_ratio_policy mode \
         nearest_mode padding_mode reduction round_mode update_rule",
    ),
    ("texts", "activations"),
    ("a tensor", "value"),
    ("a graph", "body else_branch then_branch"),
];

/// Whether an attribute is of the kind that ops read it as. One that is not would seem to be left out.
fn is_of_its_kind(name: &str, attribute: &Attribute) -> bool {
    let has_name = |(_, names): &&(&str, &str)| names.split_whitespace().any(|known| known == name);
    let mut kinds = ATTRIBUTE_KINDS.iter().filter(has_name).map(|(kind, _)| *kind);
    match attribute {
        Attribute::Int(_) => kinds.next().is_none() || name == "seed",
        Attribute::Other => name == "type",
        _ => kinds.any(|kind| kind == attribute.kind()),
    }
}

const CONTROL: &[Op] = &[
    Op::new("If", Body::If).reads(&[0]).attributes("then_branch else_branch"),
    Op::new("Loop", Body::Loop).reads(&[0, 1]).attributes("body"),
    Op::new("Scan", Body::Scan).since(9).attributes(
        "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
    ),
];

/// Each family's name in the manual, and its ops.
const FAMILIES: [(&str, &[Op]); 21] = [
    ("elementwise", elementwise::OPS),
    ("making tensors", making::OPS),
    ("layout", layout::OPS),
    ("indexing", indexing::OPS),
    ("selection", selection::OPS),
    ("reductions", reduce::OPS),
    ("products", product::OPS),
    ("convolutions", convolution::OPS),
    ("pools", pool::OPS),
    ("resampling", resize::OPS),
    ("norms", norm::OPS),
    ("attention", attention::OPS),
    ("linear attention", linear_attention::OPS),
    ("recurrent", recurrent::OPS),
    ("quantized", quantized::OPS),
    ("from ONNX Runtime's tools", optimized::OPS),
    ("detection", detection::OPS),
    ("signals", signal::OPS),
    ("losses", loss::OPS),
    ("sequences", sequence::OPS),
    ("control flow", CONTROL),
];

pub(crate) struct Op {
    domain: &'static str,
    pub name: &'static str,
    pub body: Body,
    /// Names, apart by spaces. `mode=a|b` takes only those values. A node with any other attribute is refused.
    attributes: &'static str,
    /// The inputs whose values it needs on the host. One that is on the device is read back first.
    pub reads: &'static [usize],
    since: i64,
    pub is_random: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Body {
    /// It runs on the device.
    Tensor(fn(&Call<'_>) -> Result<Tensor>),
    Tensors(fn(&Call<'_>) -> Result<Vec<Tensor>>),
    /// It stays on the host if its inputs are there and its result is small.
    Array(fn(&Call<'_>) -> Result<Array>),
    Values(fn(&Call<'_>) -> Result<Vec<Value>>),
    If,
    Loop,
    Scan,
}

impl Op {
    const fn new(name: &'static str, body: Body) -> Op {
        Op { domain: "", name, body, attributes: "", reads: &[], since: 1, is_random: false }
    }

    const fn tensor(name: &'static str, body: fn(&Call<'_>) -> Result<Tensor>) -> Op {
        Op::new(name, Body::Tensor(body))
    }

    const fn tensors(name: &'static str, body: fn(&Call<'_>) -> Result<Vec<Tensor>>) -> Op {
        Op::new(name, Body::Tensors(body))
    }

    const fn array(name: &'static str, body: fn(&Call<'_>) -> Result<Array>) -> Op {
        Op::new(name, Body::Array(body))
    }

    const fn values(name: &'static str, body: fn(&Call<'_>) -> Result<Vec<Value>>) -> Op {
        Op::new(name, Body::Values(body))
    }

    const fn attributes(self, attributes: &'static str) -> Op {
        Op { attributes, ..self }
    }

    const fn reads(self, reads: &'static [usize]) -> Op {
        Op { reads, ..self }
    }

    const fn since(self, since: i64) -> Op {
        Op { since, ..self }
    }

    const fn random(self) -> Op {
        Op { is_random: true, ..self }
    }

    /// One that ONNX Runtime's optimiser writes.
    const fn microsoft(self) -> Op {
        Op { domain: MICROSOFT, ..self }
    }

    pub fn runs_on_host(&self) -> bool {
        matches!(self.body, Body::Array(_) | Body::Values(_)) && !self.is_random
    }

    /// Whether it looks only at its input's shape.
    pub fn measures(&self) -> bool {
        matches!(self.name, "Shape" | "Size")
    }

    /// What keeps it from running `step`, each in words that follow its name.
    pub fn objections(&self, step: &Step) -> Vec<String> {
        let mut objections = Vec::new();
        if step.opset < self.since {
            objections.push(format!("of an opset before {}", self.since));
        }
        for (name, attribute) in &step.attributes {
            let mut rules = self.attributes.split_whitespace().map(|rule| rule.split_once('=').unwrap_or((rule, "")));
            let Some((_, choices)) = rules.find(|(known, _)| known == name) else {
                objections.push(format!("with the attribute {name}"));
                continue;
            };
            if !is_of_its_kind(name, attribute) {
                objections.push(format!("with {name} as {}", attribute.kind()));
                continue;
            }
            let values = match attribute {
                Attribute::Int(code) if choices.is_empty() && TYPE_ATTRIBUTES.contains(&name.as_str()) => {
                    let is_known = |element: Element| element.is_plain() || step.is("QuantizeLinear");
                    if *code != 0 && !Element::of_code(*code).is_some_and(is_known) {
                        objections.push(format!("to the type {}", Element::name(*code)));
                    }
                    continue;
                }
                _ if choices.is_empty() => continue,
                Attribute::Int(value) => vec![value.to_string()],
                Attribute::Text(text) => vec![text.clone()],
                Attribute::Texts(texts) => texts.clone(),
                _ => continue,
            };
            let unknown = values.iter().filter(|value| !choices.split('|').any(|choice| choice == *value));
            objections.extend(unknown.map(|value| format!("with {name} = {value}")));
        }
        objections
    }
}

pub(crate) fn find(domain: &str, name: &str) -> Option<&'static Op> {
    static BY_NAME: LazyLock<HashMap<(&str, &str), &Op>> =
        LazyLock::new(|| FAMILIES.iter().flat_map(|(_, ops)| *ops).map(|op| ((op.domain, op.name), op)).collect());
    let by_name: &HashMap<(&str, &str), &'static Op> = &BY_NAME;
    by_name.get(&(domain, name)).copied()
}

/// An op that a model may use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OpInfo {
    /// Its name, after its domain unless that is ONNX's own.
    pub name: String,
    /// The kind of op that it is, such as `pools`.
    pub family: &'static str,
    /// The inputs, counted from 0, that are read back if they were computed on the device.
    pub reads: &'static [usize],
}

/// Every op that a model may use, family by family.
pub fn supported_ops() -> Vec<OpInfo> {
    let mut infos = Vec::new();
    for (family, ops) in FAMILIES {
        let name = |op: &Op| if op.domain.is_empty() { op.name.into() } else { format!("{}.{}", op.domain, op.name) };
        infos.extend(ops.iter().map(|op| OpInfo { name: name(op), family, reads: op.reads }));
    }
    infos
}
