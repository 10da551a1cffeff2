//! Turns the log of a profiled closure into rows of kernels.

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::listing::{self, dims};
use super::{KernelProfile, Profile, Run, Span, Timing};
use crate::backend::Moment;
use crate::compiler::{Action, Lowered};
use crate::executor::Device;
use crate::executor::plan::Executable;
use crate::graph::{Id, Inst, Op, Program, trace};
use crate::site::Origin;

/// What tells one origin from another.
type Identity = (&'static str, &'static Location<'static>, Option<String>, bool);

/// What is known of a plan, however often it ran.
pub(super) struct Studied<'a> {
    pub executable: &'a Executable,
    pub lowered: Arc<Lowered>,
    pub runs: usize,
    /// For each action, the row of its first call.
    pub rows: Vec<Option<usize>>,
    /// For each action, the instructions behind it.
    covered: Vec<Vec<Id>>,
}

/// `times` holds the start and the end of each span.
pub(super) fn profile(device: &Device, runs: &[Run], times: &[Moment]) -> Profile {
    let (mut plans, mut plan_of) = (Vec::new(), FxHashMap::default());
    let (mut kernels, mut row_of) = (Vec::new(), FxHashMap::default());
    let (mut calls, mut times) = (Vec::new(), times.chunks_exact(2));
    for run in runs {
        let place = *plan_of.entry((Arc::as_ptr(&run.executable.plan), &run.executable.values)).or_insert_with(|| {
            plans.push(Studied::new(&run.executable, device));
            plans.len() - 1
        });
        let plan = &mut plans[place];
        plan.runs += 1;
        for (span, edges) in run.spans.iter().zip(times.by_ref()) {
            let (call, identities) = plan.call(run, span, edges[0].until(edges[1]));
            let row = *row_of.entry((call.source.clone(), call.shapes.clone(), identities)).or_insert(kernels.len());
            plan.rows[span.action].get_or_insert(row);
            calls.extend(edges[0].0.filter(|_| call.untimed == 0).map(|start| Timing {
                kernel: row,
                start,
                time: call.time,
            }));
            match kernels.get_mut(row) {
                Some(total) => KernelProfile::add(total, &call),
                None => kernels.push(call),
            }
        }
    }

    let mut ranked: Vec<(usize, KernelProfile)> = kernels.into_iter().enumerate().collect();
    ranked.sort_by_key(|(_, kernel)| std::cmp::Reverse(kernel.time));
    let mut rank = vec![0; ranked.len()];
    ranked.iter().enumerate().for_each(|(place, (row, _))| rank[*row] = place);
    let kernels: Vec<KernelProfile> = ranked.into_iter().map(|(_, kernel)| kernel).collect();
    calls.iter_mut().for_each(|call| call.kernel = rank[call.kernel]);
    plans.iter_mut().flat_map(|plan| &mut plan.rows).flatten().for_each(|row| *row = rank[*row]);
    let plans = plans
        .iter()
        .enumerate()
        .map(|(number, plan)| trace(&plan.executable.values, || listing::list(number, plan, &kernels, device)).result)
        .collect();
    Profile { adapter: device.info().clone(), timestamps: device.has_timestamps(), kernels, calls, plans }
}

impl KernelProfile {
    fn add(&mut self, other: &KernelProfile) {
        self.time += other.time;
        self.calls += other.calls;
        self.untimed += other.untimed;
        self.bytes_read += other.bytes_read;
        self.bytes_written += other.bytes_written;
    }
}

impl<'a> Studied<'a> {
    fn new(executable: &'a Executable, device: &Device) -> Self {
        let (lowered, actions) = (executable.plan.lowered(&device.0.limits), &executable.plan.agenda.actions);
        let covers =
            |action: &Action<usize>| if let Action::Launch(launch) = action { lowered.covers(*launch) } else { vec![] };
        let mut covered: Vec<Vec<Id>> = actions.iter().map(covers).collect();
        // A copy is made for a write in the next launch that uses its target.
        for (place, action) in actions.iter().enumerate() {
            let Action::Copy { to, .. } = action else { continue };
            let uses = |action: &Action<usize>| match action {
                Action::Launch(launch) => executable.launches[*launch].rule.kernel().buffers.contains(to),
                _ => false,
            };
            if let Some(distance) = actions[place..].iter().position(uses) {
                let is_write = |id: &Id| executable.plan.program.insts[*id].op == Op::Write;
                covered[place] = covered[place + distance].iter().copied().filter(is_write).collect();
            }
        }
        Studied { executable, lowered, runs: 0, rows: vec![None; actions.len()], covered }
    }

    /// A row for one call, and the identities of its origins.
    fn call(&self, run: &Run, span: &Span, time: Option<Duration>) -> (KernelProfile, Vec<Identity>) {
        let covered = &self.covered[span.action];
        let identity = |Origin { site, backward }: &Origin| (site.op, site.location(), site.module(), *backward);
        let mut seen = FxHashSet::default();
        let all = covered.iter().filter_map(|&id| run.origins.get(id)?.as_ref());
        let origins: Vec<Origin> = all.filter(|origin| seen.insert(identity(origin))).cloned().collect();
        let Executable { plan, values, .. } = self.executable;
        let (name, bytes_read, bytes_written) = match (&span.instance, &plan.agenda.actions[span.action]) {
            (Some(instance), _) => (instance.kernel().name, instance.bytes_read(), instance.bytes_written()),
            (None, Action::Copy { bytes, .. }) => ("copy", values.amount(*bytes), values.amount(*bytes)),
            (None, _) => ("copy", 0, 0),
        };
        let identities = origins.iter().map(identity).collect();
        let shapes = trace(values, || shapes(&plan.program, covered)).result;
        let source = span.instance.as_ref().map(|instance| instance.kernel().source());
        let call = KernelProfile {
            name: name.into(),
            shapes,
            time: time.unwrap_or_default(),
            calls: 1,
            untimed: time.is_none().into(),
            workgroups: span.instance.as_ref().map_or(0, |instance| instance.workgroups()),
            bytes_read,
            bytes_written,
            origins,
            source,
        };
        (call, identities)
    }
}

/// The operands and the result of the heaviest op among `covered`, or else the largest result.
fn shapes(program: &Program, covered: &[Id]) -> String {
    let weight = |inst: &Inst| match inst.op {
        Op::Map(_) | Op::Input | Op::Empty => (1, inst.len().fixed()),
        Op::Write => (0, inst.len().fixed()),
        Op::Reduce(_) => (2, 0),
        _ => (3, 0),
    };
    let Some(&id) = covered.iter().max_by_key(|&&id| weight(&program.insts[id])) else { return String::new() };
    let inst = &program.insts[id];
    // A call is shown with its first result.
    let is_result = |other: &&Inst| other.result_of().is_some_and(|(call, _)| call == id);
    let shown = inst.op.is_call().then(|| program.insts[id..].iter().find(is_result)).flatten().unwrap_or(inst);
    let result = format!("{} {}", shown.dtype, dims(&shown.shape));
    if weight(inst).0 < 2 {
        return result;
    }
    let operands: Vec<String> = inst.reads().map(|(_, _, view)| dims(&view.shape)).collect();
    format!("{} -> {result}", operands.join(", "))
}
