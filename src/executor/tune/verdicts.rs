//! Which candidate has won for each kernel, in memory and on disk.
//!
//! On disk, a key's last byte picks one of 256 files, which holds the newest few verdicts as lines of text. A file is
//! replaced whole. So two processes can at worst lose one another's verdict, and a line that makes no sense is no verdict.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::backend::AdapterInfo;
use crate::cache::Cache;
use crate::disk::{self, stable_hash};
use crate::kernels::Kernel;

const LINES: usize = 32;
const FILE_BYTES: u64 = 4096;
const REMEMBERED: usize = 4096;

/// A hash of an adapter, its driver, a kernel's source and its size class.
pub(in crate::executor) type Key = u128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Verdict {
    /// Zero if the rule's own kernel stays.
    pub candidate: usize,
    /// A hash of the candidate's source, since its number may mean another kernel at other sizes.
    pub source: u128,
}

pub(super) struct Verdicts {
    adapter: String,
    folder: Option<PathBuf>,
    known: Mutex<Cache<Key, Verdict>>,
}

impl Verdicts {
    pub fn new(adapter: &AdapterInfo, cache: Option<&Path>) -> Verdicts {
        Verdicts {
            adapter: format!("{} on {adapter}", env!("CARGO_PKG_VERSION")),
            folder: cache.map(|cache| cache.join("tuning")),
            known: Mutex::new(Cache::new(REMEMBERED)),
        }
    }

    /// Sizes that are within the same powers of two count as one class.
    pub fn key(&self, kernel: &Kernel) -> Key {
        let workgroups = kernel.workgroups();
        let class = [kernel.work, workgroups, kernel.bytes_read, kernel.bytes_written].map(u64::checked_ilog2);
        let mut sizes = class.map(|power| power.unwrap_or(0) as u8).to_vec();
        sizes.extend((kernel.candidates as u64).to_le_bytes());
        stable_hash(&[self.adapter.as_bytes(), kernel.source.as_bytes(), &sizes])
    }

    /// The key of a feature's [trial](super::trial), by the kernel that has the feature.
    pub fn trial_key(&self, kernel: &Kernel) -> Key {
        stable_hash(&[self.adapter.as_bytes(), kernel.source.as_bytes(), b"trial"])
    }

    pub fn get(&self, key: Key) -> Option<Verdict> {
        let known = self.known.lock().get(&key).copied();
        known.or_else(|| {
            let (_, verdict) = read(&self.file(key)?).into_iter().find(|(own, _)| *own == key)?;
            self.remember(key, verdict);
            Some(verdict)
        })
    }

    /// Keeps a verdict for as long as the device is open.
    pub fn remember(&self, key: Key, verdict: Verdict) {
        self.known.lock().insert(key, verdict, 1);
    }

    pub fn save(&self, key: Key, verdict: Verdict) {
        self.remember(key, verdict);
        let Some(file) = self.file(key) else { return };
        let others = read(&file).into_iter().filter(|(own, _)| *own != key);
        let line = |(key, Verdict { candidate, source })| format!("{key:032x} {candidate} {source:032x}\n");
        let text: String = [(key, verdict)].into_iter().chain(others).take(LINES).map(line).collect();
        disk::write(&file, text.as_bytes());
    }

    fn file(&self, key: Key) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(format!("{:02x}.txt", key as u8)))
    }
}

fn read(file: &Path) -> Vec<(Key, Verdict)> {
    let parse = |line: &str| {
        let [key, candidate, source] = line.split(' ').collect::<Vec<_>>().try_into().ok()?;
        let hash = |text: &str| u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32);
        Some((hash(key)?, Verdict { candidate: candidate.parse().ok()?, source: hash(source)? }))
    };
    String::from_utf8_lossy(&disk::read(file, FILE_BYTES).unwrap_or_default()).lines().filter_map(parse).collect()
}
