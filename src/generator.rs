//! The state of a stream of random numbers. The numbers themselves are made on the device.

use std::sync::Arc;

use parking_lot::Mutex;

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

/// All that a [`Generator`] remembers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

    /// Takes the next draw, as the words of its number and of the seed, low word first.
    pub(crate) fn draw(&self) -> [u32; 4] {
        let mut state = self.0.lock();
        let GeneratorState { seed, draws } = *state;
        state.draws = draws.wrapping_add(1);
        [draws as u32, (draws >> 32) as u32, seed as u32, (seed >> 32) as u32]
    }
}
