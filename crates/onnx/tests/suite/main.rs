//! The crate's tests. `../record.py` makes their recorded models.

mod bad_files;
mod build;
mod command;
mod fuzz;
mod manual;
mod running;
mod training;

#[allow(dead_code)]
#[path = "../../../../tests/common/heap.rs"]
mod heap;
#[allow(dead_code)]
#[path = "../../src/file/proto.rs"]
mod proto;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rushlight::prelude::*;
use rushlight_onnx::{Model, load_tensor};

#[global_allocator]
static ALLOCATOR: heap::Counting = heap::Counting;

/// An empty folder of a test's own.
fn scratch(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("onnx").join(name);
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// The folder of the recorded cases.
fn cases() -> &'static Path {
    static CASES: LazyLock<PathBuf> = LazyLock::new(|| {
        let (folder, file) = (scratch("cases"), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/cases.zip"));
        zip::ZipArchive::new(std::fs::File::open(file).unwrap()).unwrap().extract(&folder).unwrap();
        folder
    });
    &CASES
}

fn case_names() -> Vec<String> {
    let mut names: Vec<_> =
        cases().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn model_path(case: &str) -> PathBuf {
    cases().join(case).join("model.onnx")
}

fn recorded(case: &str, file: &str, device: &Device) -> Tensor {
    load_tensor(cases().join(case).join("test_data_set_0").join(format!("{file}.pb")), device).unwrap().1
}

/// The first inputs that are recorded for `case`, on the device of `model`.
fn inputs(case: &str, model: &Model) -> Vec<(String, Tensor)> {
    let input = |(index, info): (usize, &rushlight_onnx::TensorInfo)| {
        (info.name.clone(), recorded(case, &format!("input_{index}"), model.device()))
    };
    model.inputs().iter().enumerate().map(input).collect()
}

fn largest_difference(a: &Tensor, b: &Tensor) -> f32 {
    assert_eq!((a.shape(), a.dtype()), (b.shape(), b.dtype()));
    let (a, b) = (a.to_vec::<f32>().unwrap(), b.to_vec::<f32>().unwrap());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, parts: &[&str]) {
    let message = result.err().expect("it should fail").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} are not all in: {message}");
}
