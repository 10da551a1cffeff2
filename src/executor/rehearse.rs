//! Finds the values of a plan that there is no memory for, before any of its kernels has overwritten anything.

use super::Device;
use super::plans::Executable;
use crate::compiler::Action;
use crate::error::Error;
use crate::graph::{Id, Program};

impl Device {
    /// Goes through the plan's allocations, and returns each value that one of them fails for. It leaves out what would
    /// have been computed from such a value.
    pub(super) fn rehearse(&self, plan: &Executable) -> Vec<(Id, Error)> {
        let mut rehearsal = self.0.pool.rehearsal(plan.buffers);
        for &(id, buffer) in &plan.inputs {
            rehearsal.holds(buffer, plan.program.insts[id].bytes() as u64);
        }
        let (mut failures, mut is_lost) = (Vec::new(), vec![false; plan.program.insts.len()]);
        for action in &plan.actions {
            let (owner, outcome) = match action {
                Action::Allocate { buffer, bytes } if !is_lost[plan.owners[*buffer]] => {
                    (plan.owners[*buffer], rehearsal.take(*buffer, *bytes))
                }
                Action::Launch(launch) if !launch.current().kernel.sequence.temporaries.is_empty() => {
                    let kernel = &launch.current().kernel;
                    let written = kernel.buffers.iter().zip(&kernel.writable).filter(|(_, writes)| **writes);
                    let Some(owner) = written.map(|(&buffer, _)| plan.owners[buffer]).max() else { continue };
                    // A buffer that an input has left doesn't tell which value is at stake.
                    if plan.inputs.iter().any(|&(id, _)| id == owner) {
                        continue;
                    }
                    (owner, rehearsal.take_briefly(&kernel.sequence.temporaries))
                }
                Action::Free(buffer) => {
                    rehearsal.free(*buffer);
                    continue;
                }
                Action::Allocate { .. } | Action::Launch(_) | Action::Copy { .. } => continue,
            };
            if let Err(error) = outcome {
                lose(&plan.program, owner, &mut is_lost);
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
