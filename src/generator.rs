//! The state of a stream of random numbers. The numbers themselves are made on the device.

use std::cell::RefCell;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::site::OnExit;

/// The words of a draw's number and of its seed, low word first.
pub(crate) type Draw = [u32; 4];

enum Log {
    Recording(Vec<Draw>),
    Replaying(std::vec::IntoIter<Draw>),
}

thread_local! {
    /// The scopes that this thread is in, innermost last.
    static LOGS: RefCell<Vec<Log>> = const { RefCell::new(Vec::new()) };
}

/// A seeded source of random tensors. The same seed gives the same numbers in every mode and on every device.
/// `Clone` copies the handle: both advance together.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let generator = Generator::new(7);
/// let state = generator.state();
/// let first = Tensor::rand([3], (&device, &generator))?.to_vec::<f32>()?;
/// generator.set_state(state);
/// assert_eq!(Tensor::rand([3], (&device, &generator))?.to_vec::<f32>()?, first);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Generator(Arc<Mutex<GeneratorState>>);

/// All that a [`Generator`] remembers. To make one from saved numbers, change the fields of a generator's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct GeneratorState {
    /// The seed.
    pub seed: u64,
    /// The number of tensors drawn since it was set.
    pub draws: u64,
}

impl Generator {
    /// A generator that starts from `seed`.
    pub fn new(seed: u64) -> Generator {
        Generator(Arc::new(Mutex::new(GeneratorState { seed, draws: 0 })))
    }

    /// Restarts it from `seed`.
    pub fn manual_seed(&self, seed: u64) {
        self.set_state(GeneratorState { seed, draws: 0 });
    }

    /// Its state, to be saved.
    pub fn state(&self) -> GeneratorState {
        *self.0.lock()
    }

    /// Returns it to a saved state.
    pub fn set_state(&self, state: GeneratorState) {
        *self.0.lock() = state;
    }

    /// Takes the next draw, or the one that is being replayed.
    pub(crate) fn draw(&self) -> Draw {
        LOGS.with_borrow_mut(|logs| {
            let replay = logs.iter().rposition(|log| matches!(log, Log::Replaying(_)));
            let logs = &mut logs[replay.unwrap_or(0)..];
            let replayed = if let Some(Log::Replaying(draws)) = logs.first_mut() { draws.next() } else { None };
            let draw = replayed.unwrap_or_else(|| self.advance());
            for log in logs {
                if let Log::Recording(draws) = log {
                    draws.push(draw);
                }
            }
            draw
        })
    }

    fn advance(&self) -> Draw {
        let mut state = self.0.lock();
        let GeneratorState { seed, draws } = *state;
        state.draws = draws.wrapping_add(1);
        [draws as u32, (draws >> 32) as u32, seed as u32, (seed >> 32) as u32]
    }
}

/// Runs `body`, and returns what it draws from any generator too.
pub(crate) fn record_draws<T>(body: impl FnOnce() -> T) -> (T, Vec<Draw>) {
    with_log(Log::Recording(Vec::new()), || {
        let result = body();
        let draws = LOGS
            .with_borrow(|logs| if let Some(Log::Recording(draws)) = logs.last() { draws.clone() } else { Vec::new() });
        (result, draws)
    })
}

/// Runs `body` with recorded draws in place of new ones. No generator advances.
pub(crate) fn replay_draws<T>(draws: &[Draw], body: impl FnOnce() -> T) -> T {
    with_log(Log::Replaying(Vec::from(draws).into_iter()), body)
}

fn with_log<T>(log: Log, body: impl FnOnce() -> T) -> T {
    LOGS.with_borrow_mut(|logs| logs.push(log));
    let _restore = OnExit(|| drop(LOGS.with_borrow_mut(Vec::pop)));
    body()
}
