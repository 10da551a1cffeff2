//! Compiles kernels, and keeps their pipelines by their sources.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::is_warming_up;
use crate::backend::{Backend, Module, Pipeline};
use crate::cache::Cache;
use crate::error::Result;
use crate::graph::Formulas;
use crate::kernels::{Kernel, Routine};

const CAPACITY: usize = 2048;

/// A compiled kernel, for the sizes that pass the guards among its formulas.
pub(super) struct Built {
    pub kernel: Kernel,
    pub formulas: Formulas,
    /// One for each of its shaders.
    pub pipelines: SmallVec<[Pipeline; 1]>,
}

/// How many cores compiling may take.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cores {
    /// A call is waiting for the kernels.
    All,
    One,
}

/// A pipeline with its source, of which all kernels then share one copy.
type Compiled = (Arc<str>, Pipeline);

pub(super) struct Pipelines {
    pub backend: Arc<dyn Backend>,
    cache: Mutex<Cache<Arc<str>, Compiled>>,
}

impl Pipelines {
    pub fn new(backend: Arc<dyn Backend>) -> Pipelines {
        Pipelines { backend, cache: Mutex::new(Cache::new(CAPACITY)) }
    }

    pub fn has(&self, source: &str) -> bool {
        self.cache.lock().get(source).is_some()
    }

    /// Lets other kernels with the same source share a pipeline.
    pub fn remember(&self, built: &Built) {
        let mut cache = self.cache.lock();
        for (code, pipeline) in built.kernel.shaders().zip(&built.pipelines) {
            if cache.get(&code.source).is_none() {
                cache.insert(code.source.clone(), (code.source.clone(), pipeline.clone()), 1);
            }
        }
    }

    /// Compiles each distinct shader that isn't remembered. Returns the kernels, and how many shaders those were.
    pub fn build(&self, kernels: Vec<(Kernel, Formulas)>, cores: Cores) -> Result<(Vec<Arc<Built>>, u64)> {
        let (mut distinct, mut numbers, mut modules) = (Vec::new(), Vec::new(), Vec::new());
        let mut known: FxHashMap<&str, usize> = FxHashMap::default();
        for (kernel, stage) in
            kernels.iter().flat_map(|(kernel, _)| kernel.stages.iter().map(move |stage| (kernel, stage)))
        {
            let Routine::Shader(code) = &stage.routine else { continue };
            numbers.push(*known.entry(&code.source).or_insert_with(|| {
                let cached = self.cache.lock().get(&code.source).cloned();
                if cached.is_none() {
                    let (name, words, trust) = (kernel.name, stage.arguments.len(), code.trust);
                    let (source, writable, windows) = (&code.source, &code.writable, &code.windows);
                    modules.push(Module { name, source, writable, windows, words, trust });
                }
                distinct.push(cached);
                distinct.len() - 1
            }));
        }
        let count = modules.len() as u64;
        let mut new = modules.iter().map(|module| Arc::from(module.source)).zip(self.compile(&modules, cores)?);
        let distinct: Vec<Compiled> = distinct.into_iter().filter_map(|cached| cached.or_else(|| new.next())).collect();

        let mut compiled = numbers.into_iter().map(|number| distinct[number].clone());
        let finish = |(mut kernel, formulas): (Kernel, Formulas)| {
            let mut pipelines = SmallVec::new();
            for stage in &mut kernel.stages {
                if let Routine::Shader(code) = &mut stage.routine
                    && let Some((source, pipeline)) = compiled.next()
                {
                    code.source = source;
                    pipelines.push(pipeline);
                }
            }
            Arc::new(Built { kernel, formulas, pipelines })
        };
        Ok((kernels.into_iter().map(finish).collect(), count))
    }

    /// Each thread takes the next module that is left, and this one is among them.
    fn compile(&self, modules: &[Module<'_>], cores: Cores) -> Result<Vec<Pipeline>> {
        if modules.is_empty() {
            return Ok(Vec::new());
        }
        let results: Vec<OnceLock<Result<Pipeline>>> = modules.iter().map(|_| OnceLock::new()).collect();
        let wants_help = cores == Cores::All && modules.len() > 1;
        let threads = if wants_help { thread::available_parallelism().map_or(1, usize::from) } else { 1 };
        // Priming pays if it is done in parallel, or ahead of the call that would wait for it.
        let primes = threads > 1 || cores == Cores::One || is_warming_up();
        let next = AtomicUsize::new(0);
        let work = || {
            while let index = next.fetch_add(1, Relaxed)
                && index < modules.len()
            {
                if primes {
                    self.backend.prime(&modules[index]);
                }
                results[index].get_or_init(|| self.backend.compile(&modules[index]));
            }
        };
        if threads == 1 {
            work();
        } else {
            thread::scope(|scope| {
                for _ in 1..modules.len().min(threads) {
                    // If the system has no thread to spare, the others do its share.
                    let _ = thread::Builder::new().name("rushlight compiler".into()).spawn_scoped(scope, work);
                }
                work();
            });
        }
        self.backend.after_compiling();
        results.into_iter().filter_map(OnceLock::into_inner).collect()
    }
}
