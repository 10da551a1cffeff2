//! Fourier transforms, and what audio is made into with them.
//!
//! There is no complex dtype. A complex tensor has one more dimension, of size two, with the real and the imaginary part.

mod fft;
mod mel;
mod stft;
mod transform;
mod windows;

pub use fft::{FftNorm, FftOptions};
pub use mel::MelOptions;
pub use stft::StftOptions;
pub use windows::WindowOptions;
