//! The state of a stream of random numbers. The numbers themselves are made on the device.

mod private;
mod replay;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

pub(crate) use self::private::{EpochSeed, for_batch, for_sample, with_private_generators};
pub(crate) use self::replay::{record_draws, replay_draws};

/// The words of a draw's number and of its seed, low word first.
pub(crate) type Draw = [u32; 4];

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
pub struct Generator(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    state: Mutex<GeneratorState>,
    /// Each rank gets other numbers from the same state.
    rank: AtomicU64,
}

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
        let state = Mutex::new(GeneratorState { seed, draws: 0 });
        let generator = Generator(Arc::new(Shared { state, rank: AtomicU64::new(0) }));
        private::note_new(&generator);
        generator
    }

    /// Restarts it from `seed`.
    pub fn manual_seed(&self, seed: u64) {
        self.set_state(GeneratorState { seed, draws: 0 });
    }

    /// Its state, to be saved.
    pub fn state(&self) -> GeneratorState {
        private::with_state(self, |state, _| *state)
    }

    /// Returns it to a saved state.
    pub fn set_state(&self, state: GeneratorState) {
        private::with_state(self, |own, _| *own = state);
    }

    /// Gives it the stream of a rank, whatever it is seeded with.
    pub(crate) fn set_rank(&self, rank: usize) {
        self.0.rank.store(rank as u64, Relaxed);
    }

    /// Goes on from the state that rank 0 has saved. A rank that has added its number to the seed keeps it so.
    pub(crate) fn resume(&self, saved: GeneratorState) {
        let apart = saved.seed.wrapping_add(self.0.rank.load(Relaxed));
        self.set_state(if self.state().seed == apart { GeneratorState { seed: apart, ..saved } } else { saved });
    }

    /// Takes the next draw, or the one that is being replayed.
    pub(crate) fn draw(&self) -> Draw {
        replay::draw(|| self.advance())
    }

    fn advance(&self) -> Draw {
        private::with_state(self, |state, is_private| {
            let GeneratorState { mut seed, draws } = *state;
            state.draws = draws.wrapping_add(1);
            // A sample is the same on whichever rank it is made.
            if let (rank @ 1.., false) = (self.0.rank.load(Relaxed), is_private) {
                seed = mix(mix(seed).wrapping_add(rank));
            }
            [draws as u32, (draws >> 32) as u32, seed as u32, (seed >> 32) as u32]
        })
    }
}

/// SplitMix64's output function. Saved runs depend on it, so it never changes.
pub(crate) fn mix(word: u64) -> u64 {
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}
