//! The discrete Fourier transform, and the passes that it takes.

use super::Size;

/// The unscaled transform of each row of the `f32` complex numbers `[rows, len, 2]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fourier {
    pub inverse: bool,
    pub pass: FourierPass,
}

/// The front end records the first two, and splitting makes the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FourierPass {
    Complex,
    /// Each row is twice as many real numbers. The result is the first half of their spectrum, `[rows, len + 1, 2]`.
    Real,
    /// Joins `radix` transforms of length `done` into each one that is `radix` times as long.
    Join {
        radix: usize,
        done: Size,
    },
    /// Gives what `Real` does, from the transform of the same rows as complex numbers.
    Untangle,
}

impl Fourier {
    /// The primes that a length may consist of.
    pub const PRIMES: [usize; 6] = [2, 3, 5, 7, 11, 13];

    pub fn takes(mut len: usize) -> bool {
        for prime in Fourier::PRIMES {
            while len > 1 && len.is_multiple_of(prime) {
                len /= prime;
            }
        }
        len == 1
    }
}
