//! Gets a kernel's candidates ready for a contest. This is the slow part of tuning, so it runs on another thread.

use std::sync::Arc;

use super::contest::Candidate;
use super::scratch::{Scratch, ScratchBuffer};
use super::verdicts::Key;
use crate::backend::Limits;
use crate::dtype::DType;
use crate::executor::launch::Instance;
use crate::executor::pipelines::{Built, Cores};
use crate::executor::plan::Plan;
use crate::executor::planner::Planner;
use crate::graph::{Traced, Values, trace};
use crate::kernels::{Kernel, Options, probe};

const MAX_SCRATCH_BYTES: usize = 2 * probe::MAX_BYTES;

/// A launch that is to be tuned.
pub(super) struct Subject {
    pub planner: Arc<Planner>,
    pub plan: Arc<Plan>,
    pub launch: usize,
    pub rule: Instance,
    pub values: Arc<Values>,
    pub limits: Limits,
}

#[derive(Default)]
pub(super) struct Entrants {
    pub outcome: Outcome,
    pub pipelines_compiled: u64,
    /// The candidates that didn't compile.
    pub rejected: u64,
}

#[derive(Default)]
pub(super) enum Outcome {
    /// It can't have a contest.
    #[default]
    Unfit,
    /// A kernel like it has had one meanwhile.
    Recalled(Arc<Built>),
    Ready {
        key: Key,
        rule: Instance,
        candidates: Vec<Candidate>,
        buffers: Vec<ScratchBuffer>,
    },
}

impl Subject {
    pub fn prepare(self) -> Entrants {
        let mut entrants = Entrants::default();
        entrants.outcome = self.outcome(&mut entrants).unwrap_or_default();
        entrants
    }

    fn outcome(&self, entrants: &mut Entrants) -> Option<Outcome> {
        let (rule, launch) = (self.rule.kernel(), self.launch);
        let key = self.planner.verdicts.key(rule, |size| self.rule.values.get(size));
        let verdict = self.planner.verdicts.get(key);
        if verdict.is_some_and(|verdict| verdict.candidate == 0) {
            return Some(Outcome::Recalled(self.rule.built.clone()));
        }
        let lowered = self.plan.lowered(&self.limits);
        let draft = |candidate| {
            let options = Options { limits: self.limits, specialize: self.plan.compiled, candidate };
            trace(&self.values, || lowered.kernel(launch, &options))
        };
        if let Some(verdict) = verdict
            && let Some(winner) = verdict.numbers(rule).map(draft).find(|draft| verdict.names(&draft.result))
        {
            return Some(Outcome::Recalled(self.compile(winner, entrants)?.built));
        }

        let buffer = |(&id, &written)| {
            let value = lowered.first_value(id);
            ScratchBuffer {
                id,
                dtype: value.dtype,
                bytes: trace(&self.values, || value.bytes().fixed()).result,
                written,
            }
        };
        let buffers: Vec<ScratchBuffer> = rule.buffers.iter().zip(&rule.writable).map(buffer).collect();
        let has_integers = buffers.iter().any(|buffer| matches!(buffer.dtype, DType::I32 | DType::I64));
        // The kernels that fill and compare buffers bind each one whole.
        let has_windows = rule.shaders().any(|code| code.windows.iter().any(|&windows| windows > 1));
        let is_large = Scratch::bytes(&buffers) > MAX_SCRATCH_BYTES;
        if has_windows || is_large || (has_integers && !lowered.takes_any_integers(launch)) {
            return None;
        }
        let candidate = |number| Some(Candidate { number, instance: self.compile(draft(number), entrants)? });
        let candidates: Vec<Candidate> = (1..rule.candidates).filter_map(candidate).collect();
        let (_, probes) = self.planner.compile(Scratch::probes(), Cores::One).ok()?;
        entrants.pipelines_compiled += probes;
        Some(Outcome::Ready { key, rule: self.rule.clone(), candidates, buffers })
    }

    /// Only a winner's pipeline is worth remembering.
    fn compile(
        &self,
        Traced { result, formulas, values }: Traced<Kernel>,
        entrants: &mut Entrants,
    ) -> Option<Instance> {
        let pipelines = &self.planner.pipelines;
        let compiled = pipelines.build(vec![(result, formulas)], Cores::One);
        let (mut built, count) = compiled.inspect_err(|_| entrants.rejected += 1).ok()?;
        entrants.pipelines_compiled += count;
        Some(Instance::new(built.pop()?, values, &*pipelines.backend))
    }
}
