//! The tests of rushlight-llm. `../record.py` makes their models, and records what transformers and peft make of those.

mod bad_files;
#[path = "../blank.rs"]
mod blank;
mod command;
mod costs;
mod generating;
mod text;
mod tuning;

#[allow(dead_code)]
#[path = "../../common/child.rs"]
mod child;
#[allow(dead_code)]
#[path = "../../common/heap.rs"]
mod heap;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rushlight::prelude::*;
use rushlight_llm::{Message, Model};
use serde_json::Value;

#[global_allocator]
static ALLOCATOR: heap::Counting = heap::Counting;

/// The tests share it, and so its compiled kernels.
static DEVICE: LazyLock<Device> = LazyLock::new(|| Device::new().unwrap());
static EXPECTED: LazyLock<Value> = LazyLock::new(|| read_json(&fixture("expected.json")));

/// An empty folder of a test's own.
fn scratch(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("llm").join(name);
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

fn fixture(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let (folder, file) = (scratch("fixtures"), concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures.zip"));
        zip::ZipArchive::new(std::fs::File::open(file).unwrap()).unwrap().extract(&folder).unwrap();
        folder
    });
    FOLDER.join(name)
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// A copy of the folder `name`, with a change to one of its JSON files.
fn changed(name: &str, copy: &str, file: &str, change: impl FnOnce(&mut Value)) -> PathBuf {
    let folder = scratch(copy);
    for entry in fixture(name).read_dir().unwrap().flatten() {
        std::fs::copy(entry.path(), folder.join(entry.file_name())).unwrap();
    }
    let mut json = read_json(&folder.join(file));
    change(&mut json);
    std::fs::write(folder.join(file), json.to_string()).unwrap();
    folder
}

fn load(path: impl AsRef<Path>) -> Result<Model> {
    Model::loader().dtype(DType::F32).load(fixture("").join(path), &DEVICE)
}

fn prompt() -> &'static str {
    EXPECTED["prompt"].as_str().unwrap()
}

fn conversation() -> Vec<Message> {
    let pairs: Vec<(String, String)> = serde_json::from_value(EXPECTED["conversation"].clone()).unwrap();
    pairs.into_iter().map(|(role, content)| Message::new(role, content)).collect()
}

fn ids(json: &Value) -> Vec<u32> {
    serde_json::from_value(json.clone()).unwrap()
}

fn last_logits(model: &Model) -> Result<Vec<f32>> {
    no_grad(|| model.logits(&model.encode(prompt())?))?.select(0, -1)?.to_vec()
}

fn largest_difference(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, parts: &[&str]) {
    let message = result.err().expect("it should fail").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} are not all in: {message}");
}
