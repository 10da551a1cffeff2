//! Compares models with the outputs that are recorded beside them, in ONNX's test layout.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use rushlight::prelude::*;
use rushlight_onnx::{Outputs, load_tensor};

use crate::{Options, describe};

const RELATIVE: f32 = 1e-3;
/// The absolute allowance, as a share of the largest expected value. That value is taken as at least 0.01 and at most 100.
const ABSOLUTE: f32 = 1e-4;

/// With `--dtype`, every layer rounds to a half where the recording did not. An output may be this many of its steps away.
const ROUNDINGS: f32 = 8.0;

enum Outcome {
    Passed,
    Failed(String),
    Refused(String),
}

pub fn check(folders: &[PathBuf], options: &Options, out: &mut impl Write) -> Result<bool> {
    let (device, mut counts) = (Device::new()?, [0; 3]);
    for folder in folders.iter().flat_map(|folder| cases(folder)) {
        let outcome = check_case(&folder, options, &device).unwrap_or_else(|error| Outcome::Failed(describe(&error)));
        // A fault that no read has met belongs to this case, and not to the next.
        let outcome = match (outcome, device.synchronize()) {
            (Outcome::Passed, Err(error)) => Outcome::Failed(describe(&error)),
            (outcome, _) => outcome,
        };
        let (kind, line) = match outcome {
            Outcome::Passed => (0, format!("passed  {}", folder.display())),
            Outcome::Failed(reason) => (1, format!("FAILED  {}: {reason}", folder.display())),
            Outcome::Refused(reason) => (2, format!("refused {}: {reason}", folder.display())),
        };
        counts[kind] += 1;
        writeln!(out, "{line}")?;
    }
    let [passed, failed, refused] = counts;
    writeln!(out, "{passed} passed, {failed} failed, {refused} refused")?;
    Ok(failed == 0)
}

fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The folders in `folder` that have a model, if it has none itself.
fn cases(folder: &Path) -> Vec<PathBuf> {
    let has_model = |folder: &Path| folder.join("model.onnx").exists();
    let inner: Vec<PathBuf> =
        children(folder).into_iter().filter(|inner| !has_model(folder) && has_model(inner)).collect();
    if inner.is_empty() { vec![folder.to_owned()] } else { inner }
}

fn check_case(folder: &Path, options: &Options, device: &Device) -> Result<Outcome> {
    if !folder.is_dir() {
        return Ok(Outcome::Failed("it is not a folder with model.onnx and test_data_set_N".into()));
    }
    let precision = options.precision(device).unwrap_or(DType::F32);
    let model = match options.loader(device).load(folder.join("model.onnx"), device) {
        Err(Error::File { kind: ErrorKind::Unsupported, reason, .. }) => {
            return Ok(Outcome::Refused(reason.replacen("\n ", "", 1).replace("\n ", ";")));
        }
        model => model?,
    };
    let is_data_set =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("test_data_set_"));
    let data_sets: Vec<PathBuf> = children(folder).into_iter().filter(is_data_set).collect();
    if data_sets.is_empty() {
        return Ok(Outcome::Failed("it has no test_data_set_N".into()));
    }
    for data_set in data_sets {
        let load = |kind: &str, count: usize| -> Result<Vec<_>> {
            (0..count).map(|index| load_tensor(data_set.join(format!("{kind}_{index}.pb")), device)).collect()
        };
        let surplus = data_set.join(format!("output_{}.pb", model.outputs().len()));
        if surplus.exists() {
            return Ok(Outcome::Failed(format!("the model has no output for {}", surplus.display())));
        }
        let inputs = in_order(load("input", model.inputs().len())?, model.inputs().iter().map(|info| &info.name));
        let expected = in_order(load("output", model.outputs().len())?, model.outputs().iter().map(|info| &info.name));
        let run = || model.run(model.inputs().iter().map(|info| &info.name).zip(&inputs));
        let outputs = run()?;
        let Some(difference) = first_difference(&outputs, &expected, precision)? else { continue };
        let is_shaped_right = outputs.iter().zip(&expected).all(|((_, ours), theirs)| ours.shape() == theirs.shape());
        if model.outline().is_random && is_shaped_right {
            let first: Vec<Tensor> = outputs.into_iter().map(|(_, tensor)| tensor).collect();
            for _ in 0..4 {
                if first_difference(&run()?, &first, precision)?.is_some() {
                    return Ok(Outcome::Refused(
                        "its outputs are random, and another program's random numbers are not supported".into(),
                    ));
                }
            }
        }
        let name = data_set.file_name().unwrap_or_default().to_string_lossy();
        return Ok(Outcome::Failed(format!("in {name}, {difference}")));
    }
    Ok(Outcome::Passed)
}

/// By their own names, if they have the model's. Otherwise as they are numbered.
fn in_order<'a>(tensors: Vec<(String, Tensor)>, names: impl Iterator<Item = &'a String>) -> Vec<Tensor> {
    let named = names.map(|name| tensors.iter().find(|(own, _)| own == name).map(|(_, tensor)| tensor.clone()));
    named.collect::<Option<_>>().unwrap_or_else(|| tensors.into_iter().map(|(_, tensor)| tensor).collect())
}

fn first_difference(outputs: &Outputs, expected: &[Tensor], precision: DType) -> Result<Option<String>> {
    for ((name, ours), theirs) in outputs.iter().zip(expected) {
        if let Some(difference) = difference(ours, theirs, precision)? {
            return Ok(Some(format!("the output {name:?} {difference}")));
        }
    }
    Ok(None)
}

fn difference(ours: &Tensor, theirs: &Tensor, precision: DType) -> Result<Option<String>> {
    if (ours.dtype(), ours.shape()) != (theirs.dtype(), theirs.shape()) {
        return Ok(Some(format!(
            "is {} {:?}, and should be {} {:?}",
            ours.dtype(),
            ours.shape(),
            theirs.dtype(),
            theirs.shape()
        )));
    }
    if !ours.dtype().is_float() {
        return Ok(mismatch(&ours.to_vec::<i64>()?, &theirs.to_vec()?, |a, b| a == b));
    }
    // A half can't hold a value to 1e-3 through more than one rounding, so it is allowed two steps of its own.
    let step_of = |dtype| match dtype {
        DType::F16 => 2f32.powi(-10),
        DType::BF16 => 2f32.powi(-7),
        _ => 0.0,
    };
    let step = step_of(ours.dtype()).max(ROUNDINGS * step_of(precision));
    let (ours, theirs) = (ours.to_vec::<f32>()?, theirs.to_vec::<f32>()?);
    let largest = theirs.iter().filter(|value| value.is_finite()).fold(0f32, |largest, value| largest.max(value.abs()));
    let (relative, absolute) = (RELATIVE.max(2.0 * step), ABSOLUTE.max(step) * largest.clamp(0.01, 100.0));
    let is_close = |a: f32, b: f32| {
        a == b || a.is_nan() && b.is_nan() || b.is_finite() && (a - b).abs() <= absolute + relative * b.abs()
    };
    let furthest = ours.iter().zip(&theirs).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    let sizes = format!(
        ". The largest difference is {furthest:.1e}, and {absolute:.1e} plus {relative:.1e} of a value is allowed"
    );
    Ok(mismatch(&ours, &theirs, is_close).map(|text| text + &sizes))
}

fn mismatch<T: Copy + std::fmt::Debug>(ours: &[T], theirs: &[T], agree: impl Fn(T, T) -> bool) -> Option<String> {
    let wrong: Vec<usize> = (0..ours.len()).filter(|&place| !agree(ours[place], theirs[place])).collect();
    let &first = wrong.first()?;
    Some(format!(
        "differs in {} of {} elements: element {first} is {:?}, and should be {:?}",
        wrong.len(),
        ours.len(),
        ours[first],
        theirs[first]
    ))
}
