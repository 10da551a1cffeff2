//! Interprets conformance cases through the public API. `cargo test` uses this code too.

mod call;
mod expect;
mod ops;

use std::collections::HashMap;
use std::path::Path;

use rushlight::prelude::*;
use rushlight::{Variant, with_variants};
use serde_json::Value as Json;

use self::call::{Call, Value};

pub struct Case {
    pub name: String,
    /// A line that isn't a case fails by itself, and the others still run.
    program: Result<Program, String>,
}

struct Program {
    preserve_saved: bool,
    steps: Vec<Json>,
}

/// The kernel variants that a run uses.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Kernels {
    /// Those that the library picks for the adapter
    Chosen,
    /// Those for GPUs, at every size
    Gpu,
    /// Those for matrix-vector products and depthwise convolutions, and reductions without subgroups
    Thin,
    /// Cooperative matrices, where the adapter has them
    Cooperative,
    /// Those for software adapters, at every size
    Software,
    /// The simplest ones
    Plain,
}

impl Kernels {
    pub fn variants(self) -> &'static [Variant] {
        use Variant::*;
        match self {
            Kernels::Chosen => &[],
            Kernels::Gpu => Variant::FOR_GPUS,
            Kernels::Thin => &[ReduceTree, MatmulVector, ConvDepthwise],
            Kernels::Cooperative => &[MatmulCooperative],
            Kernels::Software => &[
                ElementwiseVec4,
                ReduceSerial,
                MatmulRegisterTiled,
                ConvRegisterTiled,
                ResampleTiled,
                AttentionRegisterTiled,
            ],
            Kernels::Plain => &[ElementwiseScalar, ReduceSerial, MatmulPlain, ConvPlain, ResamplePlain, AttentionPlain],
        }
    }
}

impl Case {
    /// Makes it check everything about a result but its values.
    pub fn ignore_values(&mut self) {
        let steps = self.program.iter_mut().flat_map(|program| &mut program.steps);
        for want in steps.filter_map(|step| step.get_mut("want")?.as_object_mut()) {
            let nothing = serde_json::json!({"at": [], "data": [], "sum": 0, "sum_atol": "inf"});
            want.extend(nothing.as_object().cloned().unwrap_or_default());
        }
    }
}

pub fn load(path: &Path) -> Result<Vec<Case>> {
    let text = std::fs::read_to_string(path).map_err(|error| Error::other(format!("{}: {error}", path.display())))?;
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').split('\n').flat_map(|line| line.trim_end().split('\r')));
    let case = |(number, line): (usize, &str)| {
        parse(line)
            .unwrap_or_else(|problem| Case { name: format!("{}:{number}", path.display()), program: Err(problem) })
    };
    Ok(lines.filter(|(_, line)| !line.trim().is_empty()).map(case).collect())
}

fn parse(line: &str) -> Result<Case, String> {
    let json: Json = serde_json::from_str(line).map_err(|error| format!("not JSON: {error}"))?;
    let (Some(name), Some(steps)) = (json["name"].as_str(), json["steps"].as_array()) else {
        return Err("a case needs a name and steps".into());
    };
    let preserve_saved = match &json["saved"] {
        Json::Null => false,
        saved if saved == "preserve" => true,
        saved => return Err(format!("unknown value {saved} of \"saved\"")),
    };
    Ok(Case { name: name.into(), program: Ok(Program { preserve_saved, steps: steps.clone() }) })
}

/// Runs the cases one by one, and yields a line for each that fails.
pub fn failures<'a>(cases: &'a [Case], device: &'a Device, kernels: Kernels) -> impl Iterator<Item = String> + 'a {
    cases.iter().filter_map(move |case| {
        let outcome =
            case.program.as_ref().map_err(String::clone).and_then(|program| program.run_in_each_mode(device, kernels));
        outcome
            .err()
            .map(|problem| format!("{}: {}", case.name, problem.split_whitespace().collect::<Vec<_>>().join(" ")))
    })
}

impl Program {
    fn run_in_each_mode(&self, device: &Device, kernels: Kernels) -> Result<(), String> {
        for mode in ["eager", "compiled", "compiled again"] {
            let steps = || if self.preserve_saved { preserve_saved(|| self.run(device)) } else { self.run(device) };
            let outcome = with_variants(kernels.variants(), || if mode == "eager" { steps() } else { compile(steps) });
            // This also keeps a fault that is still on its way from reaching the next case.
            let finished = device.synchronize();
            outcome.and(finished).map_err(|error| format!("{mode}: {error}"))?;
        }
        Ok(())
    }

    fn run(&self, device: &Device) -> Result<()> {
        let mut last_use = HashMap::new();
        for (index, step) in self.steps.iter().enumerate() {
            last_use.extend(names(step).into_iter().map(|name| (name, index)));
        }
        let mut values = HashMap::new();
        for (index, step) in self.steps.iter().enumerate() {
            run_step(step, &mut values, device)
                .map_err(|error| Error::other(format!("step {index} ({}): {error}", step["op"])))?;
            for name in names(step).into_iter().filter(|name| last_use[name] == index) {
                values.remove(name);
            }
        }
        Ok(())
    }
}

/// Every name that a step reads or makes.
fn names(json: &Json) -> Vec<&str> {
    match json {
        Json::String(name) if name.starts_with('$') => vec![name],
        Json::Array(items) => items.iter().flat_map(names).collect(),
        Json::Object(fields) => fields.values().flat_map(names).collect(),
        _ => Vec::new(),
    }
}

fn run_step<'a>(step: &'a Json, values: &mut HashMap<&'a str, Value>, device: &Device) -> Result<()> {
    let call = Call::new(step, values, device)?;
    let run = || match call.op {
        "expect" => expect::value(&call.tensor(0, "")?, &step["want"]).map(|()| Vec::new()),
        "expect_grad" => {
            let tensor = call.tensor(0, "")?;
            expect::value(&tensor.grad().map_or_else(|| tensor.zeros_like(), Ok)?, &step["want"]).map(|()| Vec::new())
        }
        _ => ops::run(&call),
    };
    let outcome = if step["no_grad"] == true { no_grad(run) } else { run() };
    let results = match (outcome, step["error"].as_str()) {
        (Ok(results), None) => results,
        (Ok(_), Some(kind)) => return Err(Error::other(format!("it should have failed with {kind}"))),
        (Err(error), Some(kind)) if kind_of(&error) == kind => return call.check_all_used(),
        (Err(error), Some(kind)) => {
            return Err(Error::other(format!("it should have failed with {kind}, not: {error}")));
        }
        (Err(error), None) => return Err(error),
    };
    call.check_all_used()?;
    let outputs = names(&step["out"]);
    if !outputs.is_empty() && outputs.len() != results.len() {
        return Err(Error::other(format!("it gave {} results for {} names", results.len(), outputs.len())));
    }
    values.extend(outputs.into_iter().zip(results));
    Ok(())
}

fn kind_of(error: &Error) -> &'static str {
    match error {
        Error::SavedTensorModified(_) => "saved_tensor_modified",
        Error::InPlaceOnLeaf { .. } => "in_place_on_leaf",
        Error::OverlappingWrite { .. } => "overlapping_write",
        Error::GraphFreed { .. } => "graph_freed",
        Error::NoGradView { .. } => "no_grad_view",
        Error::NoGradient { .. } => "no_gradient",
        Error::InvalidArgument { .. } => "invalid_argument",
        _ => "",
    }
}
