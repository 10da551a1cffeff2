//! The folder in which results are kept between runs.
//!
//! Everything in it can be worked out again, so no failure here is an error. Several processes may use it at once.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, process};

/// The folder that `RUSHLIGHT_CACHE` names, or else ours among the user's caches.
pub(crate) fn default_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(chosen) = variable("RUSHLIGHT_CACHE") {
        return (chosen.as_os_str() != "off").then_some(chosen);
    }
    let absolute = |name| variable(name).filter(|path| path.is_absolute());
    let caches = if cfg!(windows) {
        absolute("LOCALAPPDATA")
    } else if cfg!(target_vendor = "apple") {
        absolute("HOME").map(|home| home.join("Library/Caches"))
    } else {
        absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))
    };
    Some(caches?.join("rushlight"))
}

/// At most the first `limit` bytes of a file.
pub(crate) fn read(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    // Opening a pipe would block.
    path.is_file().then(|| File::open(path))?.ok()?.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// Replaces a file, so that a reader finds all of the old contents or all of the new.
pub(crate) fn write(path: &Path, bytes: &[u8]) {
    static WRITES: AtomicU64 = AtomicU64::new(0);
    let draft = path.with_extension(format!("{}-{}.part", process::id(), WRITES.fetch_add(1, Relaxed)));
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&draft, bytes));
    if written.and_then(|()| fs::rename(&draft, path)).is_err() {
        let _ = fs::remove_file(draft);
    }
}

/// A hash that is the same in every build and on every machine: 128-bit FNV-1a, of each part and its length.
pub(crate) fn stable_hash(parts: &[&[u8]]) -> u128 {
    const OFFSET: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
    const PRIME: u128 = 1 << 88 | 0x13b;
    let absorb =
        |hash, bytes: &[u8]| bytes.iter().fold(hash, |hash: u128, &byte| (hash ^ u128::from(byte)).wrapping_mul(PRIME));
    parts.iter().fold(OFFSET, |hash, part| absorb(absorb(hash, part), &(part.len() as u64).to_le_bytes()))
}
