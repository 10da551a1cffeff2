//! Gives a function's second run the draws of its first.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Draw;
use crate::modes::{self, Scope, ScopeKind};

enum DrawLog {
    Recording { draws: Mutex<Vec<Draw>>, outer: Option<Arc<DrawLog>> },
    Replaying(Mutex<std::vec::IntoIter<Draw>>),
}

impl Scope for DrawLog {
    const KIND: ScopeKind = ScopeKind::DrawLog;
}

/// The draw that is being replayed, or else a `new` one.
pub(super) fn draw(new: impl FnOnce() -> Draw) -> Draw {
    draw_through(modes::innermost().as_deref(), new)
}

fn draw_through(log: Option<&DrawLog>, new: impl FnOnce() -> Draw) -> Draw {
    match log {
        None => new(),
        Some(DrawLog::Replaying(draws)) => draws.lock().next().unwrap_or_else(new),
        Some(DrawLog::Recording { draws, outer }) => {
            let draw = draw_through(outer.as_deref(), new);
            draws.lock().push(draw);
            draw
        }
    }
}

/// Runs `body`, and returns what it draws from any generator too.
pub(crate) fn record_draws<T>(body: impl FnOnce() -> T) -> (T, Vec<Draw>) {
    let log = Arc::new(DrawLog::Recording { draws: Mutex::default(), outer: modes::innermost() });
    let result = modes::within(&log, body);
    match &*log {
        DrawLog::Recording { draws, .. } => (result, std::mem::take(&mut draws.lock())),
        DrawLog::Replaying(_) => (result, Vec::new()),
    }
}

/// Runs `body` with recorded draws in place of new ones. No generator advances.
pub(crate) fn replay_draws<T>(draws: Vec<Draw>, body: impl FnOnce() -> T) -> T {
    modes::within(&Arc::new(DrawLog::Replaying(Mutex::new(draws.into_iter()))), body)
}
