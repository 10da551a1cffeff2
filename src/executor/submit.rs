//! When the work of a `compile` is handed to the device.
//!
//! That is when the `compile` returns, so that the device works while the host goes on. But a submit costs more than a
//! small step's kernels, and a read needs one of its own. So if a small plan's last runs were each followed at once by a
//! read, its work waits for the read. If none comes, the work starts with the next submit, and the plan stops waiting.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Device;
use super::plan::{Executable, Plan};
use super::time::is_timing;
use crate::platform::Instant;

/// The most work that may wait: a millisecond or so on a modest GPU. That bounds what a wrong guess can cost.
const SMALL_WORK: u64 = 1 << 31;
const AT_ONCE: Duration = Duration::from_micros(500);
/// One read after a step may be a loop's occasional report.
const STREAK: u32 = 2;

/// The last `compile` of a thread, if nothing has been read since.
struct Unread {
    device: usize,
    plan: Weak<Plan>,
    ended: Instant,
    /// The plan's streak of reads until then.
    streak: u32,
}

thread_local! {
    static LAST: Cell<Option<Unread>> = const { Cell::new(None) };
}

/// Ends a `compile` that has run `executable`.
pub(super) fn after_compile(device: &Device, executable: Option<Arc<Executable>>) {
    // A timed closure's work is submitted with the mark that ends it.
    if is_timing() {
        return;
    }
    let small = executable.as_ref().filter(|own| own.work <= SMALL_WORK).map(|own| &own.plan);
    // The streak is broken, unless a read mends it.
    let streak = small.map_or(0, |plan| plan.reads.swap(0, Relaxed));
    if streak < STREAK {
        device.0.backend.submit();
    }
    let unread = |plan| Unread { device: device.identity(), plan: Arc::downgrade(plan), ended: Instant::now(), streak };
    // A thread that is ending has lost this, and needs it no more.
    let _ = LAST.try_with(|last| last.set(small.map(unread)));
    // A paced worker may never read, and it waits for the pump in any case.
    if device.is_worker() == Some(true) {
        device.tune_a_little();
    }
}

/// Notes that this thread starts a read on `device`.
pub(super) fn before_read(device: &Device) {
    let Ok(Some(Unread { device: own, plan, ended, streak })) = LAST.try_with(Cell::take) else { return };
    if let Some(plan) = plan.upgrade().filter(|_| own == device.identity() && ended.elapsed() < AT_ONCE) {
        plan.reads.store(streak.saturating_add(1), Relaxed);
    }
}
