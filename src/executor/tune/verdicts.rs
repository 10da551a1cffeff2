//! Which candidate has won for each kernel, in memory and on disk.
//!
//! On disk, a key's last byte picks one of 256 files, which holds the newest few verdicts as lines of text. A file is
//! replaced whole. So two processes can at worst lose one another's verdict, and a line that makes no sense is no verdict.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::backend::AdapterInfo;
use crate::cache::Cache;
use crate::disk::{self, stable_hash};
use crate::graph::Size;
use crate::kernels::Kernel;

/// A kernel with less work than this costs little more than its launch.
const WORTH_TUNING: usize = 1 << 20;
const LINES: usize = 32;
const FILE_BYTES: u64 = 4096;
const REMEMBERED: usize = 4096;

/// A hash of an adapter, its driver, a kernel's source and its size class.
pub(super) type Key = u128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Verdict {
    /// Zero if the rule's own kernel stays.
    pub candidate: usize,
    /// A hash of the candidate's source, since its number may mean another kernel at other sizes.
    pub source: u128,
}

impl Verdict {
    pub fn new(candidate: usize, winner: &Kernel) -> Verdict {
        Verdict { candidate, source: stable_hash(&[winner.source().as_bytes()]) }
    }

    /// The numbers that its winner may have among the candidates of `rule`, the likeliest first.
    pub fn numbers(&self, rule: &Kernel) -> impl Iterator<Item = usize> + use<> {
        [self.candidate].into_iter().chain(1..rule.candidates)
    }

    pub fn names(&self, kernel: &Kernel) -> bool {
        *self == Verdict::new(self.candidate, kernel)
    }
}

/// What is known of a kernel when a plan gets it.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::executor) enum Standing {
    NotWorthTuning,
    Untuned,
    Recalled,
}

pub(in crate::executor) struct Verdicts {
    tunes: bool,
    adapter: String,
    folder: Option<PathBuf>,
    known: Mutex<Cache<Key, Verdict>>,
}

impl Verdicts {
    pub fn new(tunes: bool, adapter: &AdapterInfo, cache: Option<&Path>) -> Verdicts {
        Verdicts {
            tunes,
            adapter: format!("{} on {adapter}", env!("CARGO_PKG_VERSION")),
            folder: cache.filter(|_| tunes).map(|cache| cache.join("tuning")),
            known: Mutex::new(Cache::new(REMEMBERED)),
        }
    }

    /// Of the `candidate`s for a launch, the known winner, or else the rule's own kernel. It runs under a trace.
    pub fn choose(&self, candidate: impl Fn(usize) -> Kernel) -> (Kernel, Standing) {
        let rule = candidate(0);
        if !self.tunes || rule.candidates < 2 || rule.work < WORTH_TUNING {
            return (rule, Standing::NotWorthTuning);
        }
        // One verdict serves all sizes that pass the kernel's guards, so those keep its work within a factor of eight.
        (rule.work.ilog2() / 3).fixed();
        match self.get(self.key(&rule, Size::sample)) {
            Some(Verdict { candidate: 0, .. }) => (rule, Standing::Recalled),
            Some(verdict) => match verdict.numbers(&rule).map(candidate).find(|kernel| verdict.names(kernel)) {
                Some(winner) => (winner, Standing::Recalled),
                None => (rule, Standing::Untuned),
            },
            None => (rule, Standing::Untuned),
        }
    }

    /// Sizes whose `value`s are within the same powers of two count as one class.
    pub(super) fn key(&self, kernel: &Kernel, value: impl Fn(Size) -> i64) -> Key {
        let [work, read, written] =
            [kernel.work, kernel.bytes_read, kernel.bytes_written].map(|size| value(size) as u64);
        let class = [work, kernel.workgroups(value), read, written].map(u64::checked_ilog2);
        let mut sizes = class.map(|power| power.unwrap_or(0) as u8).to_vec();
        sizes.extend((kernel.candidates as u64).to_le_bytes());
        stable_hash(&[self.adapter.as_bytes(), kernel.source().as_bytes(), &sizes])
    }

    /// The key of a feature's [trial](super::trial), by the kernel that has the feature.
    pub(super) fn trial_key(&self, kernel: &Kernel) -> Key {
        stable_hash(&[self.adapter.as_bytes(), kernel.source().as_bytes(), b"trial"])
    }

    pub(super) fn get(&self, key: Key) -> Option<Verdict> {
        let known = self.known.lock().get(&key).copied();
        known.or_else(|| {
            let (_, verdict) = read(&self.file(key)?).into_iter().find(|(own, _)| *own == key)?;
            self.remember(key, verdict);
            Some(verdict)
        })
    }

    /// Keeps a verdict for as long as the device is open.
    pub(super) fn remember(&self, key: Key, verdict: Verdict) {
        self.known.lock().insert(key, verdict, 1);
    }

    pub(super) fn save(&self, key: Key, verdict: Verdict) {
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
