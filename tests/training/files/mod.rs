//! Files of tensors, state dicts and checkpoints. `record.py` wrote the fixtures, and `read_back.py` reads ours.

mod bad;
mod checkpoints;
mod formats;
mod memory;
mod models;
mod saving;

use std::fs;
use std::path::{Path, PathBuf};

use rushlight::prelude::*;

use crate::common::child::{CHILD, assert_passes, child};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/training/files/fixtures").join(name)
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

/// The message of an `Error::File`.
#[track_caller]
fn complaint<T>(outcome: Result<T>) -> String {
    match outcome {
        Err(error @ Error::File { .. }) => error.to_string(),
        Err(other) => panic!("another error: {other}"),
        Ok(_) => panic!("it was accepted"),
    }
}
