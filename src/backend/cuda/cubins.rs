//! Keeps compiled kernels on disk. Whatever goes wrong there costs a compilation, and nothing else.
//!
//! A file holds a checksum and a cubin. The driver is told no size for a cubin, so it must never see a damaged one.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use super::backend_error;
use super::nvrtc::Compiler;
use crate::backend::AdapterInfo;
use crate::disk::{self, stable_hash};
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
        let setting = format!("{} {:?} {:?}", card.name, compiler.version, compiler.options);
        Cubins { compiler, folder: cache.map(|cache| cache.join("cubins")), setting }
    }

    /// What `load` makes of the cubin for `code`.
    pub fn with<T>(&self, code: &str, load: impl Fn(&[u8]) -> Result<T>) -> Result<T> {
        let key = stable_hash(&[self.setting.as_bytes(), code.as_bytes()]);
        let path = self.folder.as_ref().map(|folder| folder.join(format!("{key:032x}")));
        if let Some(loaded) = path.as_ref().and_then(|path| load(&read(path)?).ok()) {
            return Ok(loaded);
        }
        let cubin = self.compiler.compile(code).map_err(backend_error)?.image;
        if let (Some(folder), Some(path)) = (&self.folder, path) {
            if WRITES.fetch_add(1, Relaxed).is_multiple_of(WRITES_PER_SURVEY) {
                drop(prune(folder));
            }
            disk::write(&path, &[&stable_hash(&[&cubin]).to_le_bytes()[..], &cubin].concat());
        }
        load(&cubin)
    }
}

fn read(path: &Path) -> Option<Vec<u8>> {
    let file = disk::read(path, MAX_BYTES)?;
    let (_, cubin) = file.split_first_chunk().filter(|(sum, cubin)| **sum == stable_hash(&[cubin]).to_le_bytes())?;
    drop(fs::File::options().write(true).open(path).and_then(|file| file.set_modified(SystemTime::now())));
    Some(cubin.to_vec())
}

fn prune(folder: &Path) -> std::io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
    let mut total: u64 = files.iter().map(|file| file.1).sum();
    if total > MAX_BYTES {
        files.sort();
        for (_, bytes, path) in files {
            if total > MAX_BYTES / 2 && fs::remove_file(path).is_ok() {
                total -= bytes;
            }
        }
    }
    Ok(())
}
