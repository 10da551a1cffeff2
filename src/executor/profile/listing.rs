//! A plan, as text.

use std::fmt::Write;

use super::KernelProfile;
use super::gather::Studied;
use super::table::{lines, size};
use crate::compiler::Action;
use crate::executor::Device;
use crate::graph::{Id, Size};

pub(super) fn dims(shape: &[Size]) -> String {
    format!("{shape:?}")
}

/// It must run under a trace of the plan's sizes.
pub(super) fn list(number: usize, plan: &Studied<'_>, kernels: &[KernelProfile], device: &Device) -> String {
    let Studied { executable, lowered, runs, rows, .. } = plan;
    let (insts, agenda) = (&executable.plan.program.insts, &executable.plan.agenda);
    // An input is a flat run of elements. The first view of all of them tells its shape.
    let mut shapes: Vec<&[Size]> = insts.iter().map(|inst| &inst.shape[..]).collect();
    for (_, id, view) in insts.iter().rev().flat_map(|inst| inst.reads()) {
        if view.numel() == insts[id].len() && insts[id].sources.is_empty() {
            shapes[id] = &view.shape;
        }
    }

    let mut text = format!("plan {number}, run {}\n", if *runs == 1 { "once".into() } else { format!("{runs} times") });
    let mut line = |verb: &str, rest: String| _ = writeln!(text, "  {verb:<9} {rest}");
    for &(id, buffer) in &agenda.inputs {
        let fate = if insts[id].live { "" } else { ", last use" };
        line("input", format!("%{buffer} {} {}{fate}", insts[id].dtype, dims(shapes[id])));
    }
    for (action, row) in agenda.actions.iter().zip(rows) {
        match action {
            Action::Allocate { buffer, bytes } => {
                let value = lowered.first_value(*buffer);
                line(
                    "allocate",
                    format!("%{buffer} {} {}, {}", value.dtype, dims(&value.shape), size(bytes.fixed() as u64)),
                );
            }
            Action::Copy { from, to, bytes } => {
                line("copy", format!("%{from} to %{to}, {}", size(bytes.fixed() as u64)))
            }
            Action::Free(buffer) => line("free", format!("%{buffer}")),
            Action::Launch(launch) => {
                let instance = executable.current(*launch, device.backend());
                let kernel = instance.kernel();
                let bound = |writes: bool| {
                    let buffers = kernel.buffers.iter().zip(&kernel.writable).filter(|(_, own)| **own == writes);
                    names(buffers.map(|(&buffer, _)| buffer))
                };
                let title =
                    row.map_or(kernel.name.into(), |row| format!("#{row} {} {}", kernel.name, kernels[row].shapes));
                line("launch", title);
                let workgroups = instance.workgroups();
                line("", format!("reads {}, writes {}, workgroups {workgroups}", bound(false), bound(true)));
                row.iter().flat_map(|&row| lines(&kernels[row].origins)).for_each(|origin| line("", origin));
            }
        }
    }
    for &(id, buffer) in &agenda.outputs {
        line("output", format!("%{buffer} {} {}", insts[id].dtype, dims(&insts[id].shape)));
    }
    text
}

fn names(buffers: impl Iterator<Item = Id>) -> String {
    let names: Vec<String> = buffers.map(|buffer| format!("%{buffer}")).collect();
    if names.is_empty() { "nothing".into() } else { names.join(" ") }
}
