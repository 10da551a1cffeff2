//! Keeps compiled kernels on disk. Whatever goes wrong there costs a compilation, and nothing else.
//!
//! A file holds a checksum, all that the cubin was made from, and the cubin. The driver is told no size for a cubin,
//! so it must never see a damaged one.

use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use super::backend_error;
use super::nvrtc::Compiler;
use crate::backend::AdapterInfo;
use crate::error::Result;

/// Past this size, the files that were used longest ago are removed until half is left.
const MAX_BYTES: u64 = 512 << 20;
/// The folder is measured at a process's first write, and again after this many.
const WRITES_PER_SURVEY: u64 = 512;

static WRITES: AtomicU64 = AtomicU64::new(0);

pub(super) struct Cubins {
    compiler: Compiler,
    folder: Option<PathBuf>,
    /// What a cubin depends on beside its code.
    setting: String,
}

impl Cubins {
    pub fn new(compiler: Compiler, cache: Option<&Path>, card: &AdapterInfo) -> Cubins {
        let setting = format!("{card} {:?}\n", compiler.options);
        Cubins { compiler, folder: cache.map(|cache| cache.join("cubins")), setting }
    }

    /// What `load` makes of the cubin for `code`.
    pub fn with<T>(&self, code: &str, load: impl Fn(&[u8]) -> Result<T>) -> Result<T> {
        let key = [self.setting.as_bytes(), code.as_bytes(), &[0]].concat();
        let path = self.folder.as_ref().map(|folder| folder.join(format!("{:016x}", hash(&key))));
        if let Some(loaded) = path.as_ref().and_then(|path| load(&read(path, &key)?).ok()) {
            return Ok(loaded);
        }
        let cubin = self.compiler.compile(code, &[]).map_err(backend_error)?.cubin;
        if let (Some(folder), Some(path)) = (&self.folder, path) {
            drop(write(folder, &path, &[&key[..], &cubin].concat()));
        }
        load(&cubin)
    }
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

fn read(path: &Path, key: &[u8]) -> Option<Vec<u8>> {
    let file = fs::read(path).ok()?;
    let (_, entry) = file.split_first_chunk().filter(|(sum, entry)| **sum == hash(entry).to_le_bytes())?;
    let cubin = entry.strip_prefix(key)?.to_vec();
    drop(fs::File::options().write(true).open(path).and_then(|file| file.set_modified(SystemTime::now())));
    Some(cubin)
}

/// Other processes see the whole file or none.
fn write(folder: &Path, path: &Path, entry: &[u8]) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    let number = WRITES.fetch_add(1, Relaxed);
    if number.is_multiple_of(WRITES_PER_SURVEY) {
        prune(folder, MAX_BYTES)?;
    }
    let draft = path.with_extension(format!("{}-{number}", std::process::id()));
    let written = fs::write(&draft, [&hash(entry).to_le_bytes()[..], entry].concat());
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn prune(folder: &Path, most: u64) -> std::io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
    let mut total: u64 = files.iter().map(|file| file.1).sum();
    if total > most {
        files.sort();
        for (_, bytes, path) in files {
            if total > most / 2 && fs::remove_file(path).is_ok() {
                total -= bytes;
            }
        }
    }
    Ok(())
}
