//! The caches of plans and pipelines.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHasher;

use super::Device;
use crate::backend::{Module, Pipeline};
use crate::cache::Cache;
use crate::compiler::{self, Action};
use crate::error::Result;
use crate::graph::{Id, Program};
use crate::kernels::Kernel;

/// The instructions that each mode's cached plans may hold in all.
const PLANNED_INSTRUCTIONS: usize = 1 << 17;
const PIPELINES: usize = 2048;
const OUTLINES: usize = 4096;

/// A plan whose kernels are compiled.
pub(super) struct Executable {
    pub actions: Vec<Action<(Kernel, Pipeline)>>,
    pub inputs: Vec<(Id, Id)>,
    pub outputs: Vec<(Id, Id)>,
    pub buffers: usize,
}

pub(super) struct Plans {
    /// Those of eager work, then those of compiled work.
    plans: [Mutex<Cache<Program, Arc<Executable>>>; 2],
    /// Keyed by source.
    pipelines: Mutex<Cache<String, Pipeline>>,
    /// For each outline of a compiled program, a hash of the sizes with which it first came.
    first_sizes: Mutex<Cache<u64, u64>>,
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
    pub fn get(&self, program: &Program, compiled: bool) -> Option<Arc<Executable>> {
        self.plans[usize::from(compiled)].lock().get(program).cloned()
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
    pub(super) fn prepare(&self, program: &Program, compiled: bool) -> Result<Arc<Executable>> {
        let plans = &self.0.plans;
        let plan = compiler::plan(program, &self.0.limits, compiled && plans.has_first_sizes(program));
        self.0.counters.lock().plans_built += 1;
        let link = |mut kernel: Kernel| self.pipeline(&mut kernel).map(|pipeline| (kernel, pipeline));
        let actions = plan.actions.into_iter().map(|action| action.try_map(link)).collect::<Result<_>>()?;
        let executable =
            Arc::new(Executable { actions, inputs: plan.inputs, outputs: plan.outputs, buffers: plan.buffers });
        // Even a short plan holds pipelines, so it weighs more than its instructions.
        plans.plans[usize::from(compiled)].lock().insert(program.clone(), executable.clone(), program.insts.len() + 16);
        Ok(executable)
    }

    /// Takes the kernel's source, and returns its pipeline.
    fn pipeline(&self, kernel: &mut Kernel) -> Result<Pipeline> {
        let source = std::mem::take(&mut kernel.source);
        if let Some(pipeline) = self.0.plans.pipelines.lock().get(&source) {
            return Ok(pipeline.clone());
        }
        let module =
            Module { name: kernel.name, source: &source, writable: &kernel.writable, words: kernel.arguments.len() };
        let pipeline = self.0.backend.compile(&module)?;
        self.0.counters.lock().pipelines_compiled += 1;
        self.0.plans.pipelines.lock().insert(source, pipeline.clone(), 1);
        Ok(pipeline)
    }
}
