//! Finds the executable for a capture, and makes and keeps plans.
//!
//! - A structure's first sizes get a plan of their own, which is found by the capture's whole key.
//! - With any other sizes, the structure's [`Family`] has a plan that serves them, or gains one.
//! - In compiled mode, sizes that recur get a plan of their own too. It is made on another thread.
//!
//! All three give the same bits, so results don't depend on which sizes came first.

use std::sync::Arc;

use parking_lot::Mutex;

use super::family::Family;
use super::pipelines::Cores;
use super::plan::{Executable, PlanRequest, Unfinished};
use super::planner::Effort;
use super::task::Task;
use super::{Device, warm};
use crate::cache::Cache;
use crate::error::Result;
use crate::graph::{Capture, Pattern, Values};

/// The instructions that each cache may hold, and what that may grow to for a compiled loop that has more.
const INSTRUCTIONS: usize = 1 << 17;
const MOST_INSTRUCTIONS: usize = 1 << 20;

type Key = Box<[u32]>;

/// Those of eager work, then those of compiled work.
pub(super) struct Plans([Mutex<Caches>; 2]);

struct Caches {
    /// By the whole key.
    executables: Cache<Key, Arc<Executable>>,
    /// By the structure.
    families: Cache<Key, Family>,
    specializing: Option<Specializing>,
}

struct Specializing {
    key: Key,
    task: Task<Result<(Arc<Executable>, Effort)>>,
}

/// What is left to do for a capture that has no executable. That takes long, so it is done without the graph lock.
pub(super) struct Miss {
    pub key: Key,
    structure_len: usize,
    lack: Lack,
}

enum Lack {
    /// With the pattern of the family that it is for, unless no size varies.
    Plan(PlanRequest, Option<Arc<Pattern>>),
    Kernels(Unfinished),
}

impl Default for Plans {
    fn default() -> Plans {
        Plans([INSTRUCTIONS, MOST_INSTRUCTIONS].map(|most| Mutex::new(Caches::new(INSTRUCTIONS, most))))
    }
}

impl Caches {
    fn new(capacity: usize, most: usize) -> Caches {
        Caches {
            executables: Cache::growing(capacity, most),
            families: Cache::growing(capacity, most),
            specializing: None,
        }
    }
}

/// What a family counts for beside its plans.
fn pattern_weight(structure: &[u32]) -> usize {
    structure.len() / 32 + 4
}

fn request(
    capture: &Capture,
    pattern: &Pattern,
    variables: Arc<Values>,
    wrong_guesses: usize,
    compiled: bool,
) -> PlanRequest {
    PlanRequest { program: capture.program(pattern), variables, words: capture.words.clone(), wrong_guesses, compiled }
}

fn exact_request(capture: &Capture, wrong_guesses: usize, compiled: bool) -> PlanRequest {
    request(capture, &Pattern::exact(&capture.sizes()), Arc::default(), wrong_guesses, compiled)
}

impl Device {
    pub(super) fn find(&self, capture: &Capture, compiled: bool) -> Result<Arc<Executable>, Box<Miss>> {
        let mut caches = self.0.plans.0[usize::from(compiled)].lock();
        if let Some(Specializing { key, mut task }) = caches.specializing.take_if(|own| own.task.is_finished()) {
            self.keep_specialized(key, task.wait(), &mut caches);
        }
        let found = match caches.executables.get(capture.key()) {
            Some(executable) if executable.plan.suits(&capture.words) => return Ok(executable.clone()),
            Some(wrong) => Err(Lack::Plan(exact_request(capture, wrong.plan.wrong_guesses + 1, compiled), None)),
            None => self.find_in_family(capture, compiled, &mut caches),
        };
        found.map_err(|lack| {
            Box::new(Miss { key: capture.key().into(), structure_len: capture.structure().len(), lack })
        })
    }

    fn find_in_family(&self, capture: &Capture, compiled: bool, caches: &mut Caches) -> Result<Arc<Executable>, Lack> {
        let (structure, sizes) = (capture.structure(), capture.sizes());
        let Some(family) = caches.families.get(structure) else {
            caches.families.insert(structure.into(), Family::new(&sizes), pattern_weight(structure));
            return Err(Lack::Plan(exact_request(capture, 0, compiled), None));
        };
        let variables = family.variables(&sizes);
        let unfinished = family.find(&variables, &capture.words, self.backend()).map_err(|wrong_guesses| {
            let pattern = (!variables.is_empty()).then(|| family.pattern.clone());
            Lack::Plan(request(capture, &family.pattern, variables, wrong_guesses, compiled), pattern)
        })?;
        if unfinished.missing().next().is_some() {
            return Err(Lack::Kernels(unfinished));
        }
        let executable = unfinished.finish();
        if !compiled {
            // An eager op is so short that going through its family would show.
            caches.executables.insert(capture.key().into(), executable.clone(), executable.plan.weight());
        } else if !warm::is_warming_up() && family.count_run(&sizes, caches.specializing.is_none()) {
            let request = exact_request(capture, executable.plan.wrong_guesses, compiled);
            caches.specializing = Some(Specializing { key: capture.key().into(), task: self.specialize(request) });
        }
        Ok(executable)
    }

    /// Makes what is missing, and keeps it.
    pub(super) fn prepare(&self, Miss { key, structure_len, lack }: Miss) -> Result<Arc<Executable>> {
        let (request, pattern) = match lack {
            Lack::Kernels(unfinished) => return self.complete(unfinished),
            Lack::Plan(request, pattern) => (request, pattern),
        };
        self.0.counters.lock().plans_built += 1;
        let executable = self.complete(request.plan(&self.0.limits))?;
        let (plan, structure) = (&executable.plan, &key[..structure_len]);
        let mut caches = self.0.plans.0[usize::from(plan.compiled)].lock();
        match pattern {
            None => caches.executables.insert(key, executable.clone(), plan.weight()),
            Some(pattern) => {
                let Some(mut family) = caches.families.remove(structure) else { return Ok(executable) };
                // Another thread may have widened the pattern meanwhile.
                if Arc::ptr_eq(&family.pattern, &pattern) {
                    family.add(plan.clone());
                }
                let weight = pattern_weight(structure) + family.weight();
                caches.families.insert(structure.into(), family, weight);
            }
        }
        Ok(executable)
    }

    /// The plan that now serves these sizes has the same features, so those have had their trials.
    fn specialize(&self, request: PlanRequest) -> Task<Result<(Arc<Executable>, Effort)>> {
        let (planner, limits) = (self.0.planner.clone(), self.trusted_limits());
        Task::start(move || {
            let unfinished = request.plan(&limits);
            let drafts = planner.draft_missing(&unfinished, limits);
            planner.finish(unfinished, drafts, Cores::One)
        })
    }

    /// Waits for the plan that is being made on another thread, if there is one.
    pub(super) fn finish_specializing(&self) {
        let caches = &self.0.plans.0[1];
        let Some(Specializing { key, mut task }) = caches.lock().specializing.take() else { return };
        let outcome = task.wait();
        self.keep_specialized(key, outcome, &mut caches.lock());
    }

    /// If it has failed, the family's plan goes on serving.
    fn keep_specialized(&self, key: Key, outcome: Option<Result<(Arc<Executable>, Effort)>>, caches: &mut Caches) {
        let Some(Ok((executable, effort))) = outcome else { return };
        self.0.tuner.count(|stats| {
            stats.specialized += 1;
            stats.recalled += effort.recalled;
            stats.pipelines_compiled += effort.pipelines;
        });
        let weight = executable.plan.weight();
        caches.executables.insert(key, executable, weight);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Tensor, compile};

    #[test]
    fn a_new_structure_in_every_step_fills_the_caches_and_no_more() -> Result<()> {
        const CAPACITY: usize = 400;
        let device = Device::new()?;
        let caches = &device.0.plans.0[1];
        *caches.lock() = Caches::new(CAPACITY, 100 * CAPACITY);
        // The number's bits say where the chain has a view, which changes the structure and not the kernel.
        for number in 0..1000 {
            let link =
                |x: Tensor, bit| if number >> bit & 1 == 1 { x.unsqueeze(0)?.neg()?.squeeze(0) } else { x.neg() };
            let _result = compile(|| (0..10).try_fold(Tensor::ones([4], &device)?, link))?;
            let caches = caches.lock();
            assert!(caches.executables.len() <= CAPACITY / 10 && caches.families.len() <= CAPACITY / 4);
        }
        assert_eq!((device.stats().plans_built, device.stats().pipelines_compiled), (1000, 1));
        Ok(())
    }
}
