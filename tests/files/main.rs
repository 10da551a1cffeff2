//! Files of tensors, state dicts and checkpoints. `record.py` wrote the fixtures, and `read_back.py` reads ours.

mod bad;
mod checkpoints;
#[path = "../common/mod.rs"]
mod common;
mod formats;
mod memory;
mod models;
mod saving;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rushlight::prelude::*;

/// Set for a test that runs as another's child, to what the parent has to tell it.
const CHILD: &str = "RUSHLIGHT_TEST_CHILD";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files/fixtures").join(name)
}

/// A new, empty folder.
fn folder(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = fs::remove_dir_all(&path);
    fs::create_dir_all(&path).unwrap();
    path
}

/// Where the files for `read_back.py` go.
fn for_python(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("for_python").join(name)
}

/// The running test again, in a process of its own, after a shell's `limits` if there are any.
fn child(limits: &str, message: impl AsRef<std::ffi::OsStr>) -> Command {
    let program = std::env::current_exe().unwrap();
    let mut command = Command::new(if limits.is_empty() { &program } else { Path::new("sh") });
    if !limits.is_empty() {
        command.arg("-c").arg(format!(r#"{limits} && exec "$0" "$@""#)).arg(program);
    }
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env(CHILD, message);
    command
}

#[track_caller]
fn assert_passes(mut child: Command) {
    let output = child.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}

/// The message of an `Error::File`.
#[track_caller]
fn complaint<T>(outcome: Result<T>) -> String {
    match outcome {
        Err(error @ Error::File { .. }) => error.to_string(),
        Err(other) => panic!("another error: {other}"),
        Ok(_) => panic!("it was accepted"),
    }
}
