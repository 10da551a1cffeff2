//! The command, and through it the recorded cases.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use prost::Message;
use rushlight::prelude::*;
use rushlight_onnx::{Outline, supported_ops};

use crate::build::*;
use crate::{case_names, cases, model_path, scratch};

/// Whether it succeeded, and all that it printed, with its standard output last.
fn command(folder: &Path, arguments: &[&str]) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rushlight-onnx"));
    // Vulkan's validation layers write to standard output.
    let output = command.env_remove("VK_INSTANCE_LAYERS").current_dir(folder).args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8([output.stderr, output.stdout].concat()).unwrap())
}

#[test]
fn every_recorded_case_passes() {
    let (succeeded, printed) = command(cases(), &["check", "."]);
    let others: Vec<&str> = printed.lines().filter(|line| !line.starts_with("passed")).collect();
    assert!(
        succeeded && printed.ends_with(&format!("\n{} passed, 0 failed, 0 refused\n", case_names().len())),
        "{others:#?}"
    );
}

#[test]
fn every_op_has_a_recorded_case_or_is_random() {
    let used: BTreeSet<String> =
        case_names().iter().flat_map(|case| Outline::read(model_path(case)).unwrap().ops.into_keys()).collect();
    let missing: Vec<String> =
        supported_ops().into_iter().map(|op| op.name).filter(|name| !used.contains(name)).collect();
    assert_eq!(
        missing,
        ["RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"]
    );
}

#[test]
fn check_tells_a_wrong_value_or_an_error_from_a_refusal() {
    let folder = scratch("check");
    let case = |name: &str, op: &str, expected: &[f32]| {
        let data = folder.join(name).join("test_data_set_0");
        std::fs::create_dir_all(&data).unwrap();
        std::fs::write(data.with_file_name("model.onnx"), file(vec![node(op, "x", "y")], vec![])).unwrap();
        std::fs::write(data.join("input_0.pb"), floats("x", &[2], &[1.0, -2.0]).encode_to_vec()).unwrap();
        std::fs::write(data.join("output_0.pb"), floats("y", &[expected.len() as i64], expected).encode_to_vec())
            .unwrap();
    };
    case("close", "Abs", &[1.0005, 2.0]);
    case("unknown", "Frobnicate", &[1.0, 2.0]);
    case("random", "RandomNormalLike", &[1.0, 2.0]);
    let (succeeded, printed) = command(&folder, &["check", "close", "unknown", "random"]);
    assert!(
        succeeded && printed.ends_with("1 passed, 0 failed, 2 refused\n") && printed.contains("Frobnicate"),
        "{printed}"
    );

    case("far", "Abs", &[1.002, 2.0]);
    case("nan", "Sqrt", &[1.0, 2.0]);
    case("infinite", "Abs", &[1.0, f32::INFINITY]);
    case("misshapen", "Abs", &[1.0]);
    case("error", "Det", &[1.0]);
    case("surplus", "Abs", &[1.0, 2.0]);
    std::fs::write(folder.join("surplus/test_data_set_0/output_1.pb"), []).unwrap();
    let (succeeded, printed) = command(&folder, &["check", ".", "nowhere"]);
    assert!(
        !succeeded && printed.ends_with("1 passed, 7 failed, 2 refused\n") && printed.contains("should be 1.002"),
        "{printed}"
    );
}

#[test]
fn inspect_lists_the_interface_the_ops_and_what_is_unsupported() {
    let (succeeded, printed) = command(cases(), &["inspect", "classifier/model.onnx"]);
    let parts = ["pixels: f32 [batch, 1, 6, 6]", "output: f32 [batch, 3]", "1 MaxPool", "unsupported: nothing"];
    assert!(succeeded && parts.iter().all(|part| printed.contains(part)), "{printed}");
    let folder = scratch("inspect");
    std::fs::write(folder.join("odd.onnx"), file(vec![node("Frobnicate", "x", "y")], vec![])).unwrap();
    assert!(command(&folder, &["inspect", "odd.onnx"]).1.contains("unsupported:\n  the op Frobnicate, in \"y\""));
}

#[test]
fn run_takes_arrays_and_files_and_saves_the_outputs() -> Result<()> {
    let (folder, device) = (scratch("run"), Device::new()?);
    std::fs::write(folder.join("abs.onnx"), file(vec![node("Abs", "x", "y")], vec![]))?;
    assert!(command(&folder, &["run", "abs.onnx", "x=[[-1.5, 2]]", "--out", "y.npz"]).0);
    assert!(!command(&folder, &["run", "abs.onnx", "--out", "y.npy"]).0 && !folder.join("y.npy").exists());
    let y = StateDict::open(folder.join("y.npz"))?.get("y", &device)?;
    assert_eq!((y.shape(), y.to_vec::<f32>()?), (&[1, 2][..], vec![1.5, 2.0]));
    (y * -3.0)?.save_npy(folder.join("x.npy"))?;
    assert!(command(&folder, &["run", "abs.onnx", "x=x.npy"]).1.contains("4.5"));
    let (succeeded, printed) = command(&folder, &["run", "abs.onnx", "x=[[1], [2, 3]]"]);
    assert!(!succeeded && printed.contains("differ in length"), "{printed}");

    let (succeeded, printed) = command(cases(), &["bench", "bert_traced/model.onnx", "ids=[[1, 2, 3]]", "--runs", "1"]);
    assert!(
        succeeded && printed.contains("mask was not given, so it is [1, 3]") && printed.contains("readbacks: 0"),
        "{printed}"
    );
    Ok(())
}
