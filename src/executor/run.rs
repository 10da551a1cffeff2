//! Computes pending values.
//!
//! Nothing here returns an error. A value that can't be computed holds the error in place of a buffer, hands it on to
//! what is computed from it, and gives it to whoever reads it. Failures are handed on before a plan runs, and
//! the rest is planned again, so that they reach nothing that merely shares a kernel with them.

use std::sync::Arc;

use smallvec::SmallVec;

use super::launch::Instance;
use super::plan::Executable;
use super::profile::{Run, Span};
use super::{Device, warm};
use crate::backend::{Buffer, Mark, Memory};
use crate::compiler::Action;
use crate::error::{Error, Result};
use crate::graph::{Capture, Id, WeakValue};

/// What one of a plan's buffers holds. The error is boxed, since a plan has a slot for each of its instructions.
#[derive(Default)]
pub(super) enum Stored {
    #[default]
    Vacant,
    Held(Arc<Buffer>),
    Failed(Box<Error>),
}

impl Stored {
    pub fn of(outcome: Result<Arc<Buffer>>) -> Stored {
        outcome.map_or_else(|error| Stored::Failed(Box::new(error)), Stored::Held)
    }

    #[inline]
    pub fn buffer(&self) -> Result<&Arc<Buffer>> {
        match self {
            Stored::Held(buffer) => Ok(buffer),
            Stored::Failed(error) => Err(Error::clone(error)),
            Stored::Vacant => Err(Error::Backend { reason: "a plan used a buffer that it doesn't hold".into() }),
        }
    }
}

/// The key of a capture, and what came of planning it.
type Prepared = (Box<[u32]>, Result<Arc<Executable>>);

impl Device {
    /// Computes those of `roots` that are still wanted and pending, and returns the plan that did so.
    pub(super) fn run(&self, roots: &[WeakValue], compiled: bool) -> Option<Arc<Executable>> {
        let mut prepared: Option<Prepared> = None;
        let plan = loop {
            self.undo_failed_writes();
            let mut capture = self.0.graph.lock();
            self.gather(&mut capture, roots);
            if capture.values.is_empty() {
                break None;
            }
            // In a warm-up every value fails, and the plans that read them are still wanted.
            if capture.has_failed_input() && !warm::is_warming_up() {
                capture.hand_on_failures();
                continue;
            }
            let suits = |plan: &Result<Arc<Executable>>| plan.iter().all(|own| own.plan.suits(&capture.words));
            let just_prepared = prepared.take().filter(|(key, plan)| **key == *capture.key() && suits(plan));
            let plan = match just_prepared.map_or_else(|| self.find(&capture, compiled).map(Ok), |(_, plan)| Ok(plan)) {
                Ok(plan) => plan,
                Err(miss) => {
                    // Planning takes long, so the lock is let go. Meanwhile another thread may compute or drop some of
                    // these values, which is why they are captured again.
                    capture.clear();
                    drop(capture);
                    prepared = Some((miss.key.clone(), self.prepare(*miss)));
                    continue;
                }
            };
            if warm::skip(&mut capture, roots) {
                drop(capture);
                if let (Ok(executable), true) = (plan, compiled) {
                    // A kernel that fails here fails again, with its error, if it is ever needed.
                    drop(self.prepare_for_other_sizes(&executable));
                }
                return None;
            }
            let failures = match &plan {
                // With one result and nothing to undo, a failure can't spoil more than it has to.
                Ok(executable) if executable.plan.agenda.outputs.len() <= 1 && !self.has_journal() => Vec::new(),
                Ok(executable) => self.rehearse(executable),
                Err(error) => (0..capture.values.len()).map(|id| (id, error.clone())).collect(),
            };
            if let (Ok(executable), []) = (plan, &failures[..]) {
                self.execute(&executable, &capture);
                capture.release();
                break Some(executable);
            }
            self.fail(&mut capture, failures);
        };
        self.close_journal();
        plan.as_ref()?;
        self.0.backend.throttle();
        self.survey_checks();
        plan
    }

    fn fail(&self, capture: &mut Capture, failures: Vec<(Id, Error)>) {
        for (id, error) in &failures {
            drop(capture.values[*id].abandon(error));
        }
        capture.hand_on_failures();
        failures.into_iter().take(1).for_each(|(_, error)| self.report(error));
    }

    fn execute(&self, executable: &Arc<Executable>, capture: &Capture) {
        let Capture { values, words, .. } = capture;
        let (agenda, sizes) = (&executable.plan.agenda, &executable.values);
        let mut run = Run::start(self, executable, values);
        if !executable.untuned.is_empty() {
            self.0.tuner.count_run(executable, words);
        }
        let mut slots: SmallVec<[Stored; 8]> = SmallVec::new();
        slots.resize_with(agenda.owners.len(), Stored::default);
        let slots = &mut slots[..];
        for &(id, buffer) in &agenda.inputs {
            let outcome = if capture.is_live(id) { values[id].outcome() } else { values[id].spend() };
            slots[buffer] = outcome.map_or(Stored::Vacant, Stored::of);
        }
        let (mut dispatches, mut bytes_read, mut bytes_written) = (0, 0, 0);
        self.0.backend.begin_plan();
        for (place, action) in agenda.actions.iter().enumerate() {
            let timed = run.is_some();
            let mut log = |marks: Option<[Mark; 2]>, instance: Option<&Instance>| {
                if let (Some(run), Some(marks)) = (&mut run, marks) {
                    run.spans.push(Span { action: place, instance: instance.cloned(), marks });
                }
            };
            match action {
                Action::Allocate { buffer, bytes } => {
                    let taken = self.0.pool.take(sizes.amount(*bytes)).inspect_err(|error| self.report(error.clone()));
                    slots[*buffer] = Stored::of(taken.map(Arc::new));
                }
                Action::Copy { from, to, bytes } => {
                    match self.copy(&slots[*from], &slots[*to], sizes.amount(*bytes), timed) {
                        Ok(marks) => {
                            log(marks, None);
                            bytes_read += sizes.amount(*bytes);
                            bytes_written += sizes.amount(*bytes);
                        }
                        Err(error) => slots[*to] = Stored::of(Err(error)),
                    }
                }
                Action::Launch(launch) => {
                    let instance = executable.current(*launch, self.backend());
                    match self.launch(slots, instance, words, timed) {
                        Ok((count, marks)) => {
                            log(marks, Some(instance));
                            dispatches += count as u64;
                            bytes_read += instance.bytes_read();
                            bytes_written += instance.bytes_written();
                        }
                        Err(error) => {
                            instance
                                .kernel()
                                .written()
                                .for_each(|buffer| slots[buffer] = Stored::of(Err(error.clone())));
                        }
                    }
                }
                Action::Free(buffer) => slots[*buffer] = Stored::Vacant,
            }
        }
        self.0.backend.end_plan();
        self.bring_home(capture, &agenda.outputs, slots);
        for &(id, buffer) in &agenda.outputs {
            values[id].finish(slots[buffer].buffer().cloned());
        }
        if let Some(run) = run {
            run.finish(self);
        }
        let mut counters = self.0.counters.lock();
        counters.dispatches += dispatches;
        counters.bytes_read += bytes_read;
        counters.bytes_written += bytes_written;
    }

    fn copy(&self, from: &Stored, to: &Stored, bytes: u64, timed: bool) -> Result<Option<[Mark; 2]>> {
        let (from, to) = (from.buffer()?.memory(), to.buffer()?.memory());
        let start = timed.then(|| self.mark()).transpose()?;
        self.0.backend.copy(from, to, bytes)?;
        start.map(|start| self.mark().map(|end| [start, end])).transpose()
    }

    /// Returns how many dispatches it took, and its marks.
    fn launch(
        &self,
        slots: &[Stored],
        instance: &Instance,
        words: &[u32],
        timed: bool,
    ) -> Result<(usize, Option<[Mark; 2]>)> {
        let mut temporaries = Vec::new();
        for bytes in instance.temporaries() {
            temporaries.push(self.0.pool.take(bytes).inspect_err(|error| self.report(error.clone()))?);
        }
        let mut buffers: SmallVec<[&Memory; 16]> = SmallVec::new();
        for &buffer in &instance.kernel().buffers {
            buffers.push(slots[buffer].buffer()?.memory());
        }
        buffers.extend(temporaries.iter().map(Buffer::memory));
        instance.dispatch(self.backend(), &buffers, words, |dispatches| {
            if timed {
                return Ok((dispatches.len(), Some(self.launch_between_marks(dispatches)?)));
            }
            dispatches.iter().try_for_each(|dispatch| self.0.backend.launch(dispatch))?;
            Ok((dispatches.len(), None))
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::prelude::*;

    #[test]
    fn a_repeated_step_soon_finds_all_of_its_bind_groups() -> Result<()> {
        for compiled in [false, true] {
            let device = Device::new()?;
            let layer = |model: Sequential, _| Ok::<_, Error>(model.push(Linear::new(8, 8, &device)?).push(Tanh));
            let model = (0..7).try_fold(Sequential::new(), layer)?;
            let mut optimizer = AdamW::new(model.parameters(), 0.01)?;
            let mut step = || {
                optimizer.zero_grad();
                let x = Tensor::new([[0.5; 8]; 8], &device)?;
                let loss = model.forward(&x)?.mse_loss(&x)?;
                loss.backward()?;
                optimizer.step().map(|()| loss)
            };
            let mut counts = Vec::new();
            for _ in 0..20 {
                if compiled { compile(&mut step) } else { step() }?.item::<f32>()?;
                counts.push(device.0.backend.bind_groups());
            }
            assert_eq!(counts[5], counts[19], "{counts:?}");
        }
        Ok(())
    }
}
