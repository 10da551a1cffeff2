//! Finds the values of a plan that there is no memory for, before any of its kernels has overwritten anything.

use super::Device;
use super::plan::Executable;
use crate::compiler::Action;
use crate::error::Error;
use crate::graph::{Id, Program};

impl Device {
    /// Goes through the plan's allocations, and returns each value that one of them fails for. It leaves out what would
    /// have been computed from such a value.
    pub(super) fn rehearse(&self, executable: &Executable) -> Vec<(Id, Error)> {
        let (program, agenda, sizes) = (&executable.plan.program, &executable.plan.agenda, &executable.values);
        let mut rehearsal = self.0.pool.rehearsal(agenda.owners.len());
        for &(id, buffer) in &agenda.inputs {
            let input = &program.insts[id];
            rehearsal.holds(buffer, sizes.amount(input.shape[0]) * input.dtype.size() as u64);
        }
        let (mut failures, mut is_lost) = (Vec::new(), vec![false; program.insts.len()]);
        for action in &agenda.actions {
            let (owner, outcome) = match action {
                Action::Allocate { buffer, bytes } if !is_lost[agenda.owners[*buffer]] => {
                    (agenda.owners[*buffer], rehearsal.take(*buffer, sizes.amount(*bytes)))
                }
                Action::Launch(launch) => {
                    let instance = executable.current(*launch, self.backend());
                    if instance.kernel().temporaries.is_empty() {
                        continue;
                    }
                    let Some(owner) = instance.kernel().written().map(|buffer| agenda.owners[buffer]).max() else {
                        continue;
                    };
                    // A buffer that an input has left doesn't tell which value is at stake.
                    if agenda.inputs.iter().any(|&(id, _)| id == owner) {
                        continue;
                    }
                    (owner, rehearsal.take_briefly(&instance.temporaries()))
                }
                Action::Free(buffer) => {
                    rehearsal.free(*buffer);
                    continue;
                }
                Action::Allocate { .. } | Action::Copy { .. } => continue,
            };
            if let Err(error) = outcome {
                lose(program, owner, &mut is_lost);
                failures.push((owner, error));
            }
        }
        failures
    }
}

/// Marks a value as lost, and all that is computed from it.
fn lose(program: &Program, first: Id, is_lost: &mut [bool]) {
    is_lost[first] = true;
    for (id, inst) in program.insts.iter().enumerate().skip(first) {
        is_lost[id] |= inst.reads().any(|(_, read, _)| is_lost[read]);
    }
}
