//! Computes pending values.
//!
//! Nothing here returns an error. A value that can't be computed holds the error in place of a buffer, hands it on to
//! what is computed from it, and gives it to whoever reads it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Device;
use super::plans::Executable;
use crate::backend::{Buffer, Dispatch, Pipeline};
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

    fn execute(&self, executable: &Executable, Capture { program, values, words }: Capture) {
        let mut slots: Slots = (0..executable.buffers).map(|_| None).collect();
        for &(id, buffer) in &executable.inputs {
            slots[buffer] = if program.insts[id].live { values[id].outcome() } else { values[id].spend() };
        }
        let noted = |error: Error| {
            self.report(error.clone());
            error
        };
        for action in &executable.actions {
            match action {
                Action::Allocate { buffer, bytes } => {
                    slots[*buffer] = Some(self.0.pool.take(*bytes).map(Arc::new).map_err(noted))
                }
                Action::Copy { from, to, bytes } => {
                    if let Err(error) = self.copy(&slots, *from, *to, *bytes) {
                        slots[*to] = Some(Err(error));
                    }
                }
                Action::Launch((kernel, pipeline)) => {
                    if let Err(error) = self.launch(&slots, kernel, pipeline, &words) {
                        let written = kernel.buffers.iter().zip(&kernel.writable).filter(|(_, writable)| **writable);
                        written.for_each(|(&buffer, _)| slots[buffer] = Some(Err(error.clone())));
                    }
                }
                Action::Free(buffer) => slots[*buffer] = None,
            }
        }
        for &(id, buffer) in &executable.outputs {
            values[id].finish(slot(&slots, buffer).cloned());
        }
    }

    fn copy(&self, slots: &Slots, from: usize, to: usize, bytes: u64) -> Result<()> {
        self.0.backend.copy(slot(slots, from)?.memory(), slot(slots, to)?.memory(), bytes)?;
        let mut counters = self.0.counters.lock();
        counters.bytes_read += bytes;
        counters.bytes_written += bytes;
        Ok(())
    }

    fn launch(&self, slots: &Slots, kernel: &Kernel, pipeline: &Pipeline, words: &[u32]) -> Result<()> {
        let buffers: SmallVec<[_; 8]> =
            kernel.buffers.iter().map(|&buffer| Ok(slot(slots, buffer)?.memory())).collect::<Result<_>>()?;
        for pass in 0..kernel.passes {
            let words: SmallVec<[u32; 32]> =
                kernel.arguments.iter().map(|argument| argument.evaluate(words, pass)).collect();
            self.0.backend.launch(&Dispatch {
                pipeline,
                buffers: &buffers,
                words: &words,
                grid: kernel.grid,
                work: kernel.work,
            })?;
        }
        let mut counters = self.0.counters.lock();
        counters.dispatches += kernel.passes as u64;
        counters.bytes_read += kernel.bytes_read;
        counters.bytes_written += kernel.bytes_written;
        Ok(())
    }
}

fn slot(slots: &Slots, buffer: usize) -> Result<&Arc<Buffer>> {
    match &slots[buffer] {
        Some(outcome) => outcome.as_ref().map_err(Error::clone),
        None => Err(Error::Backend { reason: "a plan used a buffer that it doesn't hold".into() }),
    }
}
