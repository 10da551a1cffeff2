//! Each module of the library imports only from its own layer and those below, as docs/architecture.md lists them.

use std::fs;
use std::path::{Path, PathBuf};

const VOCABULARY: &[&str] = &[
    "blocks",
    "cache",
    "disk",
    "dtype",
    "error",
    "generator",
    "layout",
    "local",
    "modes",
    "options",
    "platform",
    "site",
];
const FRONT_END: &[&str] = &["autograd", "ops", "tensor"];
/// The parts of a training run, which know nothing of one another.
const PARTS: &[&str] = &["data", "distributions", "nn", "optim"];
const WHOLE_RUNS: &[&str] = &["checkpoints", "distributed"];

/// From the bottom up.
const LAYERS: &[&[&str]] = &[
    VOCABULARY,
    &["backend"],
    &["graph"],
    &["kernels"],
    &["compiler"],
    &["executor"],
    FRONT_END,
    &["io"],
    PARTS,
    WHOLE_RUNS,
    &["wgpu30"],
];

/// Why `from` may not name `to`, both modules of the crate's root. `path` is what follows `to::`.
fn fault(from: &str, to: &str, path: &str) -> Option<&'static str> {
    let layer = |module| LAYERS.iter().position(|layer| layer.contains(&module));
    let (Some(own), Some(other)) = (layer(from), layer(to)) else {
        return Some("has no layer: list the module here, and import by it, not through a re-export");
    };
    let is_handle = || words(path).all(|item| ["Device", "Readback"].contains(&item));
    let is_on_tensors = from == "io" || PARTS.contains(&from) || WHOLE_RUNS.contains(&from);
    if other > own {
        Some("runs up the layers")
    } else if FRONT_END.contains(&from) && ["backend", "compiler", "kernels"].contains(&to) {
        Some("lets the front end know how it runs")
    } else if PARTS.contains(&from) && PARTS.contains(&to) && from != to {
        Some("ties two parts of a run together")
    } else if is_on_tensors && other > 0 && Some(other) < layer("tensor") {
        (to != "executor" || !is_handle()).then_some("reaches below the front end")
    } else {
        None
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The faults in the text of `file`, a path within `src`. Comments, unit tests and macros for users don't count.
fn faults(file: &str, text: &str) -> Vec<String> {
    let modules: Vec<&str> = file.trim_end_matches(".rs").split('/').filter(|part| *part != "mod").collect();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = Vec::from_iter(code.lines().filter(|line| !line.trim_start().starts_with("//"))).join(" ");
    // A macro is exported at the root, wherever it is written.
    let code = code.replace("crate::module", "crate::nn::module").replace("$crate::", "");
    // This gives a type its public path, and imports nothing for the module's own use.
    let code = code.replace("pub use crate::checkpoints::Checkpoint;", "");
    let code = code.replace(&"super::".repeat(modules.len()), "crate::");
    let check = |import: &str| {
        let (to, rest) = import.split_at(import.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(0));
        let path = if rest.starts_with("::{") { rest.split('}').next() } else { words(rest).next() };
        fault(modules[0], to, path.unwrap_or("")).map(|fault| format!("src/{file}: crate::{to} {fault}"))
    };
    code.split("crate::").skip(1).filter_map(check).collect()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

#[test]
fn no_import_runs_up_the_layers() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut found, mut read) = (Vec::new(), 0);
    for path in files(&source) {
        let file = path.strip_prefix(&source).unwrap().to_str().unwrap().replace('\\', "/");
        if file.ends_with(".rs") && file != "lib.rs" && !file.ends_with("/tests.rs") {
            found.extend(faults(&file, &fs::read_to_string(&path).unwrap().replace('\r', "")));
            read += 1;
        }
    }
    assert!(read > 100, "only {read} files were found");
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn planted_imports_are_found() {
    for (file, line, expected) in [
        ("graph/op.rs", "use crate::tensor::Tensor;", "runs up"),
        ("kernels/mod.rs", "let plan = crate::compiler::plan(program);", "runs up"),
        ("backend/wgpu/batch.rs", "use super::super::super::graph::Op;", "runs up"),
        ("layout.rs", "use super::executor::Device;", "runs up"),
        ("executor/run.rs", "use crate::Tensor;", "has no layer"),
        ("executor/run.rs", "use crate::{graph, tensor};", "has no layer"),
        ("novel/mod.rs", "use crate::error::Result;", "has no layer"),
        ("ops/conv.rs", "use crate::backend::Buffer;", "how it runs"),
        ("ops/attention/flash.rs", "use crate::kernels::Variant;", "how it runs"),
        ("io/dict.rs", "use crate::nn::Module;", "runs up"),
        ("io/dict.rs", "use crate::checkpoints::Checkpoint;", "runs up"),
        ("data/loader.rs", "use crate::distributed::ProcessGroup;", "runs up"),
        ("optim/adam.rs", "use crate::nn::Module;", "ties two parts"),
        ("checkpoints.rs", "use crate::graph::Value;", "below the front end"),
        ("nn/linear.rs", "use crate::graph::Value;", "below the front end"),
        ("optim/adam.rs", "use crate::executor::{Device, Hold};", "below the front end"),
    ] {
        assert!(faults(file, line).concat().contains(expected), "{file}: {line}");
    }
    let allowed = "use crate::executor::Device;\nuse super::Layer;\n/// See crate::backend.\nuse crate::ops::Resize;";
    assert_eq!(faults("nn/linear.rs", allowed), [""; 0]);
}
