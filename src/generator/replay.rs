//! Gives a function's second run the draws of its first.

use super::Draw;
use crate::local::{Edit, List};
use crate::site::OnExit;

enum Log {
    Recording(Vec<Draw>),
    Replaying(std::vec::IntoIter<Draw>),
}

thread_local! {
    /// The scopes that this thread is in, innermost last.
    static LOGS: List<Log> = const { List::new() };
}

/// The draw that is being replayed, or else a `new` one.
pub(super) fn draw(new: impl FnOnce() -> Draw) -> Draw {
    LOGS.edit(|logs| {
        let replay = logs.iter().rposition(|log| matches!(log, Log::Replaying(_)));
        let logs = &mut logs[replay.unwrap_or(0)..];
        let replayed = if let Some(Log::Replaying(draws)) = logs.first_mut() { draws.next() } else { None };
        let draw = replayed.unwrap_or_else(new);
        for log in logs {
            if let Log::Recording(draws) = log {
                draws.push(draw);
            }
        }
        draw
    })
}

/// Runs `body`, and returns what it draws from any generator too.
pub(crate) fn record_draws<T>(body: impl FnOnce() -> T) -> (T, Vec<Draw>) {
    with_log(Log::Recording(Vec::new()), || {
        let result = body();
        let draws =
            LOGS.edit(|logs| if let Some(Log::Recording(draws)) = logs.last() { draws.clone() } else { Vec::new() });
        (result, draws)
    })
}

/// Runs `body` with recorded draws in place of new ones. No generator advances.
pub(crate) fn replay_draws<T>(draws: &[Draw], body: impl FnOnce() -> T) -> T {
    with_log(Log::Replaying(Vec::from(draws).into_iter()), body)
}

fn with_log<T>(log: Log, body: impl FnOnce() -> T) -> T {
    LOGS.edit(|logs| logs.push(log));
    let _restore = OnExit(|| drop(LOGS.edit(Vec::pop)));
    body()
}
