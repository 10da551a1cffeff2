//! Scopes in which a thread draws from private copies of generators, and leaves the shared ones as they are.
//!
//! A warm-up's copies go on from where the generators are. A loader has copies for each sample, whose seeds follow from the
//! generator's own, the epoch and the sample's index.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{Generator, GeneratorState, mix};
use crate::modes::{self, Scope, ScopeKind};
use crate::site::OnExit;

/// What the random numbers of one epoch's samples follow from.
#[derive(Clone)]
pub(crate) struct EpochSeed {
    /// It stands for the loader's seed and the epoch.
    pub key: u64,
    /// The device's generator, with its seed when the epoch began. Another thread may seed it again meanwhile.
    pub default: (Generator, u64),
}

struct PrivateGenerators {
    epoch: Option<EpochSeed>,
    sample: usize,
    /// By the generator's address and the sample. The handle keeps the address from being reused.
    copies: FxHashMap<(usize, usize), (Generator, GeneratorState)>,
    /// The generators that were made in the scope, which need no copy.
    own: Vec<Generator>,
}

impl Scope for Mutex<PrivateGenerators> {
    const KIND: ScopeKind = ScopeKind::PrivateGenerators;
}

fn innermost() -> Option<Arc<Mutex<PrivateGenerators>>> {
    modes::innermost()
}

/// Runs `body` on copies of the generators as they are now.
pub(crate) fn with_private_generators<T>(body: impl FnOnce() -> T) -> T {
    enter(None, 0, body)
}

/// Runs `body`, which makes a batch. What it draws outside `for_sample` belongs to the sample `first`.
pub(crate) fn for_batch<T>(epoch: &EpochSeed, first: usize, body: impl FnOnce() -> T) -> T {
    enter(Some(epoch.clone()), first, body)
}

/// Within `for_batch`, runs `body` with the generators of one sample.
pub(crate) fn for_sample<T>(index: usize, body: impl FnOnce() -> T) -> T {
    let Some(scope) = innermost().filter(|scope| scope.lock().epoch.is_some()) else { return body() };
    let outer = std::mem::replace(&mut scope.lock().sample, index);
    let _restore = OnExit(|| scope.lock().sample = outer);
    body()
}

fn enter<T>(epoch: Option<EpochSeed>, sample: usize, body: impl FnOnce() -> T) -> T {
    let scope = PrivateGenerators { epoch, sample, copies: FxHashMap::default(), own: Vec::new() };
    modes::within(&Arc::new(Mutex::new(scope)), body)
}

pub(super) fn note_new(generator: &Generator) {
    if let Some(scope) = innermost() {
        scope.lock().own.push(generator.clone());
    }
}

/// Gives `edit` the state that this thread sees, and whether that is a private copy.
pub(super) fn with_state<T>(generator: &Generator, edit: impl FnOnce(&mut GeneratorState, bool) -> T) -> T {
    let is_it = |other: &Generator| Arc::ptr_eq(&other.0, &generator.0);
    let Some(scope) = innermost().filter(|scope| !scope.lock().own.iter().rev().any(is_it)) else {
        return edit(&mut generator.0.state.lock(), false);
    };
    let scope = &mut *scope.lock();
    let copy = || {
        let shared = *generator.0.state.lock();
        let Some(EpochSeed { key, default }) = &scope.epoch else { return (generator.clone(), shared) };
        let seed = if is_it(&default.0) { default.1 } else { shared.seed };
        let seed = mix(mix(mix(seed).wrapping_add(*key)).wrapping_add(scope.sample as u64));
        (generator.clone(), GeneratorState { seed, draws: 0 })
    };
    edit(&mut scope.copies.entry((Arc::as_ptr(&generator.0).addr(), scope.sample)).or_insert_with(copy).1, true)
}
