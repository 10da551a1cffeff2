//! Interprets conformance cases through the public API. `cargo test` uses this code too.

mod call;
mod expect;
mod ops;

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use rushlight::prelude::*;
use rushlight::{Variant, with_variants};
use serde_json::Value as Json;

use self::call::{Call, Value};
use self::expect::Elements;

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
            Kernels::Cooperative => &[MatmulCooperative, AttentionCooperative],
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
    let bytes = std::fs::read(path).map_err(|error| Error::other(format!("{}: {error}", path.display())))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Ok(parse_file(&path.display().to_string(), &text))
}

pub fn parse_file(name: &str, text: &str) -> Vec<Case> {
    let lines = (1..).zip(text.lines());
    let case = |(number, line): (usize, &str)| {
        parse(line).unwrap_or_else(|problem| Case { name: format!("{name}:{number}"), program: Err(problem) })
    };
    lines.filter(|(_, line)| !line.trim().is_empty()).map(case).collect()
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
    cases.iter().filter_map(move |case| pollster::block_on(failure(case, device, kernels)))
}

/// Runs a case, and gives a line if it fails.
pub async fn failure(case: &Case, device: &Device, kernels: Kernels) -> Option<String> {
    let problem = match &case.program {
        Ok(program) => program.run_in_each_mode(device, kernels).await.err()?,
        Err(problem) => problem.clone(),
    };
    Some(format!("{}: {}", case.name, problem.split_whitespace().collect::<Vec<_>>().join(" ")))
}

/// Runs a case for the sake of its kernels. It checks no values, and stops at a step that fails.
pub fn run_once(case: &Case, device: &Device, kernels: Kernels, compiled: bool) -> Result<()> {
    let program = case.program.as_ref().map_err(|problem| Error::other(problem.clone()))?;
    let steps = || program.run_in_its_scope(device);
    with_variants(kernels.variants(), || if compiled { compile(steps) } else { steps() }).map(drop)
}

/// Runs cases from all over the list until `limit` has passed. Prints each failure and then the counts, and returns
/// whether none failed.
pub fn print_results(cases: &[Case], device: &Device, kernels: Kernels, limit: Option<Duration>) -> bool {
    let mut order: Vec<usize> = (0..cases.len()).collect();
    if limit.is_some() {
        order.sort_by_key(|number| number.reverse_bits());
    }
    let (start, mut run, mut failed) = (Instant::now(), 0, 0);
    for number in order.into_iter().take_while(|_| limit.is_none_or(|limit| start.elapsed() < limit)) {
        run += 1;
        if let Some(failure) = pollster::block_on(failure(&cases[number], device, kernels)) {
            println!("FAILED {failure}");
            failed += 1;
        }
    }
    let rest = if run < cases.len() { format!(", {} not run in time", cases.len() - run) } else { String::new() };
    println!("{} passed, {failed} failed{rest}", run - failed);
    failed == 0
}

/// Whether the driver or wgpu's validation gave the error. It keeps its kind on its way out of a case.
pub fn is_from_device(error: &Error) -> bool {
    matches!(error, Error::Backend { .. } | Error::DeviceLost { .. } | Error::OutOfMemory { .. })
}

impl Program {
    fn run_in_its_scope(&self, device: &Device) -> Result<Vec<(usize, Elements)>> {
        if self.preserve_saved { preserve_saved(|| self.run(device)) } else { self.run(device) }
    }

    async fn run_in_each_mode(&self, device: &Device, kernels: Kernels) -> Result<(), String> {
        for mode in ["eager", "compiled", "compiled again"] {
            let steps = || self.run_in_its_scope(device);
            let reads = with_variants(kernels.variants(), || if mode == "eager" { steps() } else { compile(steps) });
            // This also keeps a fault that is still on its way from reaching the next case.
            let finished = device.synchronize_async().await;
            let compare = async {
                for (index, elements) in reads? {
                    expect::finish(elements, &self.steps[index]["want"])
                        .await
                        .map_err(|error| self.at(index, error))?;
                }
                finished
            };
            compare.await.map_err(|error| format!("{mode}: {error}"))?;
        }
        Ok(())
    }

    fn at(&self, index: usize, error: Error) -> Error {
        if is_from_device(&error) {
            return error;
        }
        Error::other(format!("step {index} ({}): {error}", self.steps[index]["op"]))
    }

    /// Returns the reads that it has started, each with its step.
    fn run(&self, device: &Device) -> Result<Vec<(usize, Elements)>> {
        let mut last_use = HashMap::new();
        for (index, step) in self.steps.iter().enumerate() {
            last_use.extend(names(step).into_iter().map(|name| (name, index)));
        }
        let (mut values, mut reads) = (HashMap::new(), Vec::new());
        for (index, step) in self.steps.iter().enumerate() {
            let read = run_step(step, &mut values, device).map_err(|error| self.at(index, error))?;
            reads.extend(read.map(|elements| (index, elements)));
            for name in names(step).into_iter().filter(|name| last_use[name] == index) {
                values.remove(name);
            }
        }
        Ok(reads)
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

fn run_step<'a>(step: &'a Json, values: &mut HashMap<&'a str, Value>, device: &Device) -> Result<Option<Elements>> {
    let (call, mut read) = (Call::new(step, values, device)?, None);
    let mut run = || {
        let tensor = match call.op {
            "expect" => match call.get(0, "")? {
                Value::Complex(tensor) => tensor,
                _ => call.tensor(0, "")?,
            },
            "expect_grad" => call.tensor(0, "").and_then(|x| x.grad().map_or_else(|| x.zeros_like(), Ok))?,
            _ => return ops::run(&call),
        };
        read = Some(expect::start(&tensor, &step["want"])?);
        Ok(Vec::new())
    };
    let outcome = if step["no_grad"] == true { no_grad(run) } else { run() };
    let results = match (outcome, step["error"].as_str()) {
        (Ok(results), None) => results,
        (Ok(_), Some(kind)) => return Err(Error::other(format!("it should have failed with {kind}"))),
        (Err(error), Some(kind)) if kind_of(&error) == kind => return call.check_all_used().map(|()| None),
        (Err(error), Some(kind)) if !is_from_device(&error) => {
            return Err(Error::other(format!("it should have failed with {kind}, not: {error}")));
        }
        (Err(error), _) => return Err(error),
    };
    call.check_all_used()?;
    let outputs = names(&step["out"]);
    if !outputs.is_empty() && outputs.len() != results.len() {
        return Err(Error::other(format!("it gave {} results for {} names", results.len(), outputs.len())));
    }
    values.extend(outputs.into_iter().zip(results));
    Ok(read)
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
