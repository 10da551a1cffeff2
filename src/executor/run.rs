//! Computes pending values.
//!
//! Nothing here returns an error. A value that can't be computed holds the error in place of a buffer, hands it on to
//! what is computed from it, and gives it to whoever reads it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Device;
use super::plans::{Built, Executable};
use super::profile::{Run, Span};
use crate::backend::{Buffer, Dispatch, Mark, Memory};
use crate::compiler::Action;
use crate::error::{Error, Result};
use crate::graph::{Capture, Op, Program, WeakValue};
use crate::kernels::Kernel;

type Slots = SmallVec<[Option<Result<Arc<Buffer>>>; 8]>;

impl Device {
    /// Computes those of `roots` that are still wanted and pending.
    pub(super) fn run(&self, roots: &[WeakValue], compiled: bool) {
        let mut prepared: Option<(Program, Result<Arc<Executable>>)> = None;
        loop {
            let lock = self.0.graph.lock();
            let capture = Capture::new(roots.iter().filter_map(WeakValue::upgrade));
            if capture.values.is_empty() {
                return;
            }
            let just_prepared =
                prepared.take().filter(|(program, _)| *program == capture.program).map(|(_, plan)| plan);
            match just_prepared.or_else(|| self.0.plans.get(&capture.program, compiled).map(Ok)) {
                Some(Ok(executable)) => break self.execute(&executable, capture),
                Some(Err(error)) => break self.fail(capture, error),
                None => {}
            }
            // Planning takes long, so the lock is let go. Meanwhile another thread may compute or drop some of these
            // values, which is why they are captured again.
            let Capture { program, values, .. } = capture;
            drop((values, lock));
            let executable = self.prepare(&program, compiled);
            prepared = Some((program, executable));
        }
        self.0.backend.throttle();
        self.survey_checks();
    }

    fn fail(&self, capture: Capture, error: Error) {
        for (inst, value) in capture.program.insts.iter().zip(&capture.values) {
            if inst.op != Op::Input {
                value.finish(Err(error.clone()));
            }
        }
        self.report(error);
    }

    fn execute(&self, executable: &Arc<Executable>, Capture { program, values, words }: Capture) {
        let mut run = Run::start(self, executable, &values);
        if !executable.untuned.is_empty() {
            self.0.tuner.count_run(executable, &words);
        }
        let mut slots: Slots = (0..executable.buffers).map(|_| None).collect();
        for &(id, buffer) in &executable.inputs {
            slots[buffer] = if program.insts[id].live { values[id].outcome() } else { values[id].spend() };
        }
        let noted = |error: Error| {
            self.report(error.clone());
            error
        };
        self.0.backend.begin_plan();
        for (place, action) in executable.actions.iter().enumerate() {
            let timed = run.is_some();
            let mut log = |marks: Option<[Mark; 2]>, built: Option<&Arc<Built>>| {
                if let (Some(run), Some(marks)) = (&mut run, marks) {
                    run.spans.push(Span { action: place, built: built.cloned(), marks });
                }
            };
            match action {
                Action::Allocate { buffer, bytes } => {
                    slots[*buffer] = Some(self.0.pool.take(*bytes).map(Arc::new).map_err(noted))
                }
                Action::Copy { from, to, bytes } => match self.copy(&slots, *from, *to, *bytes, timed) {
                    Ok(marks) => log(marks, None),
                    Err(error) => slots[*to] = Some(Err(error)),
                },
                Action::Launch(launch) => {
                    let built = launch.current();
                    match self.launch(&slots, built, &words, timed) {
                        Ok(marks) => log(marks, Some(built)),
                        Err(error) => {
                            let bound = built.kernel.buffers.iter().zip(&built.kernel.writable);
                            let written = bound.filter(|(_, writable)| **writable);
                            written.for_each(|(&buffer, _)| slots[buffer] = Some(Err(error.clone())));
                        }
                    }
                }
                Action::Free(buffer) => slots[*buffer] = None,
            }
        }
        self.0.backend.end_plan();
        for &(id, buffer) in &executable.outputs {
            values[id].finish(slot(&slots, buffer).cloned());
        }
        if let Some(run) = run {
            run.finish(self);
        }
    }

    fn copy(&self, slots: &Slots, from: usize, to: usize, bytes: u64, timed: bool) -> Result<Option<[Mark; 2]>> {
        let (from, to) = (slot(slots, from)?.memory(), slot(slots, to)?.memory());
        let start = timed.then(|| self.mark()).transpose()?;
        self.0.backend.copy(from, to, bytes)?;
        let marks = start.map(|start| self.mark().map(|end| [start, end])).transpose()?;
        let mut counters = self.0.counters.lock();
        counters.bytes_read += bytes;
        counters.bytes_written += bytes;
        Ok(marks)
    }

    fn launch(&self, slots: &Slots, built: &Built, words: &[u32], timed: bool) -> Result<Option<[Mark; 2]>> {
        let kernel = &built.kernel;
        let temporaries = kernel.sequence.temporaries.iter().map(|&bytes| self.0.pool.take(bytes));
        let temporaries: Vec<Buffer> = temporaries.collect::<Result<_>>()?;
        let mut buffers: SmallVec<[&Memory; 8]> = SmallVec::new();
        for &buffer in &kernel.buffers {
            buffers.push(slot(slots, buffer)?.memory());
        }
        buffers.extend(temporaries.iter().map(Buffer::memory));
        let marks = if timed {
            Some(built.dispatch(&buffers, words, |passes| self.launch_between_marks(passes))?)
        } else {
            built.dispatch(&buffers, words, |passes| passes.iter().try_for_each(|pass| self.0.backend.launch(pass)))?;
            None
        };
        let mut counters = self.0.counters.lock();
        counters.dispatches += kernel.passes as u64;
        counters.bytes_read += kernel.bytes_read;
        counters.bytes_written += kernel.bytes_written;
        Ok(marks)
    }
}

impl Built {
    /// Gives `launch` the dispatch of each pass, for a run of the plan with `words`.
    pub(super) fn dispatch<T>(
        &self,
        buffers: &[&Memory],
        words: &[u32],
        launch: impl FnOnce(&[Dispatch<'_>]) -> T,
    ) -> T {
        let Built { kernel, pipeline, stages, .. } = self;
        if !stages.is_empty() {
            return dispatch_stages(stages, buffers, words, launch);
        }
        let mut arguments: SmallVec<[u32; 64]> = SmallVec::new();
        for pass in 0..kernel.passes {
            arguments.extend(kernel.arguments.iter().map(|argument| argument.evaluate(words, pass)));
        }
        let count = kernel.arguments.len();
        let of_pass = |pass: usize| {
            let words = &arguments[pass * count..][..count];
            Dispatch { pipeline, buffers, words, grid: kernel.grid, work: kernel.work }
        };
        launch(&(0..kernel.passes).map(of_pass).collect::<SmallVec<[_; 1]>>())
    }
}

fn dispatch_stages<T>(
    stages: &[Arc<Built>],
    buffers: &[&Memory],
    words: &[u32],
    launch: impl FnOnce(&[Dispatch<'_>]) -> T,
) -> T {
    let inputs = |kernel: &Kernel| {
        let bound: SmallVec<[&Memory; 8]> = kernel.buffers.iter().map(|&place| buffers[place]).collect();
        (bound, kernel.arguments.iter().map(|argument| argument.evaluate(words, 0)).collect::<SmallVec<[u32; 32]>>())
    };
    let inputs: SmallVec<[_; 2]> = stages.iter().map(|stage| inputs(&stage.kernel)).collect();
    let dispatches = stages.iter().zip(&inputs).map(|(stage, (buffers, words))| Dispatch {
        pipeline: &stage.pipeline,
        buffers,
        words,
        grid: stage.kernel.grid,
        work: stage.kernel.work,
    });
    launch(&dispatches.collect::<SmallVec<[_; 2]>>())
}

fn slot(slots: &Slots, buffer: usize) -> Result<&Arc<Buffer>> {
    match &slots[buffer] {
        Some(outcome) => outcome.as_ref().map_err(Error::clone),
        None => Err(Error::Backend { reason: "a plan used a buffer that it doesn't hold".into() }),
    }
}
