//! The caches of plans and pipelines.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHasher;

use super::Device;
use super::tune::Key;
use crate::backend::{Module, Pipeline, Trust};
use crate::cache::Cache;
use crate::compiler::{self, Action};
use crate::error::{Error, Result, invalid};
use crate::graph::{Id, Program, Slot, Wgsl};
use crate::kernels::{Argument, Kernel};

/// The instructions that each mode's cached plans may hold in all.
const PLANNED_INSTRUCTIONS: usize = 1 << 17;
const PIPELINES: usize = 2048;
const OUTLINES: usize = 4096;
/// How many of a program's plans may count on equal words.
const ASSUMING_PLANS: usize = 3;

/// A plan whose kernels are compiled.
pub(super) struct Executable {
    pub program: Program,
    pub actions: Vec<Action<Launch>>,
    pub inputs: Vec<(Id, Id)>,
    pub outputs: Vec<(Id, Id)>,
    pub buffers: usize,
    pub owners: Vec<Id>,
    /// The run-time words that it takes to be equal, since it computes what depends on them once.
    assumed: Vec<(Slot, Slot)>,
    /// How many plans for the same program it has replaced.
    replaced: usize,
    /// Whether sizes may be constants in its kernels.
    pub specialize: bool,
    /// The launches that the autotuner had no verdict on, and the runs of a plan that has some.
    pub untuned: Vec<(usize, Key)>,
    pub runs: AtomicU64,
    /// The identity of its device.
    pub device: usize,
    /// The work of all its kernels, and how many of its latest runs were each followed at once by a read.
    pub work: u64,
    pub reads: AtomicU32,
}

/// A kernel in a plan.
pub(super) struct Launch {
    /// What the plan was made with.
    pub rule: Arc<Built>,
    /// What the autotuner has put in its place.
    pub tuned: OnceLock<Arc<Built>>,
}

/// A kernel, with its source taken out and compiled.
pub(super) struct Built {
    pub kernel: Kernel,
    pub source: Arc<str>,
    pub pipeline: Pipeline,
    /// Those of its sequence, taken out likewise. If it has any, its own pipeline is nothing.
    pub stages: Vec<Arc<Built>>,
}

impl Executable {
    pub fn suits(&self, words: &[u32]) -> bool {
        self.assumed.iter().all(|&(a, b)| words[a] == words[b])
    }

    pub fn launch(&self, action: usize) -> Option<&Launch> {
        if let Action::Launch(launch) = self.actions.get(action)? { Some(launch) } else { None }
    }
}

impl Launch {
    pub fn current(&self) -> &Arc<Built> {
        self.tuned.get().unwrap_or(&self.rule)
    }
}

type Locked<K, V> = Mutex<Cache<K, V>>;

pub(super) struct Plans {
    /// Those of eager work, then those of compiled work, by the keys of their captures.
    plans: [Locked<Box<[u32]>, Arc<Executable>>; 2],
    /// Keyed by source.
    pipelines: Locked<Arc<str>, (Arc<str>, Pipeline)>,
    /// For each outline of a compiled program, a hash of the sizes with which it first came.
    first_sizes: Locked<u64, u64>,
}

impl Default for Plans {
    fn default() -> Plans {
        Plans {
            plans: [(); 2].map(|()| Mutex::new(Cache::new(PLANNED_INSTRUCTIONS))),
            pipelines: Mutex::new(Cache::new(PIPELINES)),
            first_sizes: Mutex::new(Cache::new(OUTLINES)),
        }
    }
}

impl Plans {
    pub fn get(&self, key: &[u32], compiled: bool) -> Option<Arc<Executable>> {
        self.plans[usize::from(compiled)].lock().get(key).cloned()
    }

    /// Lets other kernels with the same source share a pipeline.
    pub fn remember(&self, Built { kernel, source, pipeline, stages }: &Built) {
        stages.iter().for_each(|stage| self.remember(stage));
        if stages.is_empty() && kernel.product.is_none() {
            self.pipelines.lock().insert(source.clone(), (source.clone(), pipeline.clone()), 1);
        }
    }

    /// A program's first sizes become constants in its kernels. If it comes with others, its kernels take them at run
    /// time, so that it stops compiling.
    fn has_first_sizes(&self, program: &Program) -> bool {
        let mut hasher = FxHasher::default();
        program.insts.iter().for_each(|inst| inst.shape.hash(&mut hasher));
        let (outline, sizes) = (program.outline(), hasher.finish());
        let mut first_sizes = self.first_sizes.lock();
        let first = first_sizes.get(&outline).copied().unwrap_or(sizes);
        first_sizes.insert(outline, first, 1);
        first == sizes
    }
}

impl Device {
    /// Plans a program, compiles its kernels and caches the result.
    ///
    /// A plan counts on those of its `words` that are equal now to stay so, and is replaced if they don't. So a loop
    /// settles on the same plan whichever step it starts at, as a resumed run needs. After a few, a plan suits any words.
    pub(super) fn prepare(
        &self,
        key: &[u32],
        program: Program,
        words: &[u32],
        compiled: bool,
    ) -> Result<Arc<Executable>> {
        let plans = &self.0.plans;
        let replaced = plans.get(key, compiled).map_or(0, |plan| plan.replaced + 1);
        let assumes = compiled && replaced < ASSUMING_PLANS;
        let (program, assumed) = if assumes { compiler::assume_equal(program, words) } else { (program, Vec::new()) };
        let specialize = compiled && plans.has_first_sizes(&program);
        let mut plan = self.trusted_plan(&program, specialize)?;
        let lower = || compiler::lower(&program, &self.trusted_limits());
        let untuned = self.0.tuner.recall(&mut plan.actions, lower, specialize);
        self.0.counters.lock().plans_built += 1;
        let mut work = 0u64;
        let mut link = |kernel: Kernel| {
            work = work.saturating_add(kernel.work);
            self.build(kernel).map(|rule| Launch { rule, tuned: OnceLock::new() })
        };
        let actions = plan.actions.into_iter().map(|action| action.try_map(&mut link)).collect::<Result<_>>()?;
        // Even a short plan holds pipelines, so it weighs more than its instructions.
        let weight = program.insts.len() + 16;
        let executable = Arc::new(Executable {
            program,
            actions,
            inputs: plan.inputs,
            outputs: plan.outputs,
            buffers: plan.buffers,
            owners: plan.owners,
            assumed,
            replaced,
            specialize,
            untuned,
            runs: AtomicU64::new(0),
            device: self.identity(),
            work,
            reads: AtomicU32::new(0),
        });
        plans.plans[usize::from(compiled)].lock().insert(key.into(), executable.clone(), weight);
        Ok(executable)
    }

    /// Compiles a user's kernel ahead of its plan, so that what this device can't do is an error at the call.
    pub(crate) fn compile_custom(&self, wgsl: &Wgsl) -> Result<()> {
        if self.0.plans.pipelines.lock().get(wgsl.text.as_str()).is_some() {
            return Ok(());
        }
        let kernel = Kernel {
            name: wgsl.name,
            source: wgsl.text.clone(),
            writable: wgsl.writable.clone(),
            arguments: (0..wgsl.words).map(Argument::Word).collect(),
            trust: Trust::Foreign,
            ..Kernel::default()
        };
        self.build(kernel).map(drop).map_err(|error| match error {
            Error::Backend { reason } => invalid!("{} can't run it\n{}", self.info(), reason.trim_end()),
            other => other,
        })
    }

    fn build(&self, kernel: Kernel) -> Result<Arc<Built>> {
        let (built, is_new) = self.compile_kernel(kernel)?;
        if is_new {
            self.0.counters.lock().pipelines_compiled += 1;
            self.0.plans.remember(&built);
        }
        Ok(built)
    }

    /// Compiles a kernel unless its source is in the cache, and tells whether it had to.
    pub(super) fn compile_kernel(&self, mut kernel: Kernel) -> Result<(Arc<Built>, bool)> {
        let source = std::mem::take(&mut kernel.source);
        let built = |kernel, source, pipeline, stages| Arc::new(Built { kernel, source, pipeline, stages });
        if let Some(product) = &kernel.product {
            let missing = || Error::Backend { reason: format!("the device's library has no {product:?}") };
            let pipeline = self.0.backend.library_product(product).ok_or_else(missing)?;
            return Ok((built(kernel, source.into(), pipeline, vec![]), false));
        }
        if !kernel.sequence.stages.is_empty() {
            let compiled = kernel.sequence.stages.drain(..).map(|stage| self.compile_kernel(stage));
            let (stages, new): (Vec<_>, Vec<bool>) = compiled.collect::<Result<_>>()?;
            return Ok((built(kernel, source.into(), Arc::new(()), stages), new.contains(&true)));
        }
        if let Some((source, pipeline)) = self.0.plans.pipelines.lock().get(source.as_str()).cloned() {
            return Ok((built(kernel, source, pipeline, vec![]), false));
        }
        let module = Module {
            name: kernel.name,
            source: &source,
            writable: &kernel.writable,
            windows: &kernel.windows,
            words: kernel.arguments.len(),
            trust: kernel.trust,
        };
        let pipeline = self.0.backend.compile(&module)?;
        Ok((built(kernel, source.into(), pipeline, vec![]), true))
    }
}
