//! What a thread notes of the plans that it runs while it is profiled.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::Mark;
use crate::executor::Device;
use crate::executor::launch::Instance;
use crate::executor::plan::Executable;
use crate::graph::Value;
use crate::modes::{self, Scope, ScopeKind};
use crate::site::{self, Origin};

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
    pub instance: Option<Instance>,
    pub marks: [Mark; 2],
}

/// A profile that is open.
struct Log {
    device: Device,
    runs: Mutex<Vec<Run>>,
    outer: Option<Arc<Log>>,
}

impl Scope for Log {
    const KIND: ScopeKind = ScopeKind::Profile;
}

/// The profiles of `device` that this thread is in.
fn logs(device: &Device) -> impl Iterator<Item = Arc<Log>> {
    std::iter::successors(modes::innermost::<Log>(), |log| log.outer.clone()).filter(move |log| log.device == *device)
}

/// Runs `body`, and returns the plans that it ran on `device`.
pub(super) fn keep<T>(device: &Device, body: impl FnOnce() -> T) -> (T, Vec<Run>) {
    let log = Arc::new(Log { device: device.clone(), runs: Mutex::default(), outer: modes::innermost() });
    let result = modes::within(&log, || site::tracing_origins(body));
    (result, std::mem::take(&mut log.runs.lock()))
}

impl Run {
    /// Starts to note a run on `values`, if this thread is profiling `device`.
    pub fn start(device: &Device, executable: &Arc<Executable>, values: &[Value]) -> Option<Run> {
        let wanted = logs(device).next().is_some();
        let origins = || values.iter().map(Value::origin).collect();
        wanted.then(|| Run { executable: executable.clone(), origins: origins(), spans: Vec::new() })
    }

    pub fn finish(self, device: &Device) {
        logs(device).for_each(|log| log.runs.lock().push(self.clone()));
    }
}
