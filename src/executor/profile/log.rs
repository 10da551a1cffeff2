//! What a thread notes of the plans that it runs while it is profiled.

use std::sync::Arc;

use crate::backend::Mark;
use crate::executor::Device;
use crate::executor::plans::{Built, Executable};
use crate::graph::Value;
use crate::local::{Edit, List};
use crate::site::{self, OnExit, Origin};

/// One run of a plan.
#[derive(Clone)]
pub(in crate::executor) struct Run {
    pub executable: Arc<Executable>,
    /// For each instruction. Inputs have none, and nor has what another thread made.
    pub origins: Vec<Option<Origin>>,
    pub spans: Vec<Span>,
}

/// A launch or a copy, between two marks.
#[derive(Clone)]
pub(in crate::executor) struct Span {
    /// Its place in the plan.
    pub action: usize,
    /// What was launched, which the autotuner may replace later.
    pub built: Option<Arc<Built>>,
    pub marks: [Mark; 2],
}

thread_local! {
    /// One for each profile that is open, from the outermost on.
    static LOGS: List<(Device, Vec<Run>)> = const { List::new() };
}

/// Runs `body`, and returns the plans that it ran on `device`.
pub(super) fn keep<T>(device: &Device, body: impl FnOnce() -> T) -> (T, Vec<Run>) {
    LOGS.edit(|logs| logs.push((device.clone(), Vec::new())));
    let mut runs = Vec::new();
    let close = OnExit(|| runs.extend(LOGS.edit(Vec::pop).into_iter().flat_map(|(_, runs)| runs)));
    let result = site::tracing_origins(body);
    drop(close);
    (result, runs)
}

impl Run {
    /// Starts to note a run on `values`, if this thread is profiling `device`.
    pub fn start(device: &Device, executable: &Arc<Executable>, values: &[Value]) -> Option<Run> {
        let wanted = site::traces_origins() && LOGS.edit(|logs| logs.iter().any(|(own, _)| own == device));
        let origins = || values.iter().map(Value::origin).collect();
        wanted.then(|| Run { executable: executable.clone(), origins: origins(), spans: Vec::new() })
    }

    pub fn finish(self, device: &Device) {
        LOGS.edit(|logs| {
            logs.iter_mut().filter(|(own, _)| own == device).for_each(|(_, runs)| runs.push(self.clone()));
        });
    }
}
