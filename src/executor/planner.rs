//! Writes and compiles the kernels that a plan lacks.

use std::sync::Arc;

use super::Device;
use super::launch::Instance;
use super::pipelines::{Built, Cores, Pipelines};
use super::plan::{Executable, Unfinished};
use super::tune::{Standing, Verdicts};
use crate::backend::{Limits, Trust};
use crate::compiler::Lowered;
use crate::error::{Error, Result, invalid};
use crate::graph::{Formulas, Size, Traced, Values, Wgsl, trace};
use crate::kernels::{Argument, Code, Kernel, Options};

/// All that making kernels needs. Unlike a device, it can be given to another thread.
pub(super) struct Planner {
    pub pipelines: Pipelines,
    pub verdicts: Verdicts,
}

/// A launch's kernel, before it is compiled.
pub(super) struct Draft {
    launch: usize,
    traced: Traced<(Kernel, Standing)>,
}

/// What finishing an executable took.
#[derive(Clone, Copy)]
pub(super) struct Effort {
    pub pipelines: u64,
    /// The kernels that got an earlier verdict of the autotuner.
    pub recalled: u64,
}

impl Planner {
    fn draft(&self, lowered: &Lowered, launch: usize, values: &Arc<Values>, options: Options) -> Draft {
        let kernel = |candidate| lowered.kernel(launch, &Options { candidate, ..options });
        Draft { launch, traced: trace(values, || self.verdicts.choose(kernel)) }
    }

    pub fn draft_missing(&self, unfinished: &Unfinished, limits: Limits) -> Vec<Draft> {
        let options = Options { limits, specialize: unfinished.plan.compiled, candidate: 0 };
        unfinished
            .missing()
            .map(|launch| self.draft(&unfinished.lowered, launch, &unfinished.values, options))
            .collect()
    }

    pub fn finish(
        &self,
        mut unfinished: Unfinished,
        drafts: Vec<Draft>,
        cores: Cores,
    ) -> Result<(Arc<Executable>, Effort)> {
        let (mut kernels, mut launches) = (Vec::new(), Vec::new());
        for Draft { launch, traced: Traced { result: (kernel, standing), formulas, values } } in drafts {
            kernels.push((kernel, formulas));
            launches.push((launch, values, standing));
        }
        let (built, pipelines) = self.compile(kernels, cores)?;
        let mut recalled = 0;
        for (built, (launch, values, standing)) in built.into_iter().zip(launches) {
            recalled += u64::from(standing == Standing::Recalled);
            unfinished.add(
                launch,
                Instance::new(built, values, &*self.pipelines.backend),
                standing == Standing::Untuned,
            );
        }
        Ok((unfinished.finish(), Effort { pipelines, recalled }))
    }

    /// [`Pipelines::build`], for kernels whose pipelines are worth remembering.
    pub fn compile(&self, kernels: Vec<(Kernel, Formulas)>, cores: Cores) -> Result<(Vec<Arc<Built>>, u64)> {
        let (built, count) = self.pipelines.build(kernels, cores)?;
        if count > 0 {
            built.iter().for_each(|built| self.pipelines.remember(built));
        }
        Ok((built, count))
    }
}

impl Device {
    /// Gives an executable its missing kernels, with only such features as have passed their trials.
    pub(super) fn complete(&self, unfinished: Unfinished) -> Result<Arc<Executable>> {
        let planner = &self.0.planner;
        let drafts = 'drafting: loop {
            let drafts = planner.draft_missing(&unfinished, self.trusted_limits());
            for &feature in drafts.iter().flat_map(|draft| &draft.traced.result.0.relies_on) {
                if !self.passes_trial(feature)? {
                    continue 'drafting;
                }
            }
            break drafts;
        };
        let (executable, effort) = planner.finish(unfinished, drafts, Cores::All)?;
        self.0.counters.lock().pipelines_compiled += effort.pipelines;
        self.0.tuner.count(|stats| stats.recalled += effort.recalled);
        Ok(executable)
    }

    /// Compiles the kernels that an executable's program would take if its sizes varied.
    pub(super) fn prepare_for_other_sizes(&self, executable: &Executable) -> Result<()> {
        let options = Options { limits: self.trusted_limits(), specialize: false, candidate: 0 };
        let lowered = executable.plan.lowered(&self.0.limits);
        let kernel = |launch| {
            let Traced { result, formulas, .. } =
                self.0.planner.draft(&lowered, launch, &executable.values, options).traced;
            (result.0, formulas)
        };
        self.compile_now((0..lowered.launches()).map(kernel).collect())
    }

    /// Compiles a user's kernel ahead of its plan, so that what this device can't do is an error at the call.
    pub(crate) fn compile_custom(&self, wgsl: &Wgsl) -> Result<()> {
        if self.0.planner.pipelines.has(&wgsl.text) {
            return Ok(());
        }
        let code =
            Code { trust: Trust::Foreign, ..Code::new(&wgsl.text, wgsl.writable.clone(), [Size::ONE; 3], Size::ZERO) };
        let kernel = Kernel::of_shader(wgsl.name, code, Vec::new(), (0..wgsl.words).map(Argument::Word).collect());
        self.compile_now(vec![(kernel, Formulas::default())]).map_err(|error| match error {
            Error::Backend { reason } => invalid!("{} can't run it\n{}", self.info(), reason.trim_end()),
            other => other,
        })
    }

    fn compile_now(&self, kernels: Vec<(Kernel, Formulas)>) -> Result<()> {
        let (_, count) = self.0.planner.compile(kernels, Cores::All)?;
        self.0.counters.lock().pipelines_compiled += count;
        Ok(())
    }
}
