//! Random changes to a batch of images, each of which gets its own.
//!
//! Images are `[batch, channels, height, width]`, or one such. They hold `u8`, or floats that for colours run from 0 to 1.

mod colour;
mod geometry;

pub use colour::JitterOptions;
pub use geometry::{AffineOptions, CropOptions, FlipOptions};

use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::generator::Generator;
use crate::tensor::Tensor;

/// A batch, with what draws its numbers.
struct Images<'a> {
    pixels: Tensor,
    shape: [usize; 4],
    generator: &'a Generator,
}

impl Images<'_> {
    /// `[batch, 1, 1, 1]`: a uniform number in `low..high` for each image.
    fn draw(&self, low: f64, high: f64) -> Result<Tensor> {
        (Tensor::rand([self.shape[0], 1, 1, 1], (self.pixels.device(), self.generator))? * (high - low))? + low
    }

    /// What `change` makes of the pixels as `f32`, in their own dtype.
    fn in_floats(&self, change: impl FnOnce(Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let dtype = self.pixels.dtype();
        ensure!(dtype.is_float() || dtype == DType::U8, "images must be floats or u8, not {dtype}");
        let changed = change(self.pixels.to_dtype(DType::F32)?)?;
        if dtype == DType::U8 { changed.round()?.clamp(0, 255)? } else { changed }.to_dtype(dtype)
    }
}

impl Tensor {
    fn augmented(
        &self,
        generator: &Option<Generator>,
        change: impl FnOnce(&Images<'_>) -> Result<Tensor>,
    ) -> Result<Tensor> {
        ensure!(
            matches!(self.ndim(), 3 | 4) && !self.shape()[self.ndim() - 3..].contains(&0),
            "images must be [batch, channels, height, width] or one such, with pixels, not shape {:?}",
            self.shape()
        );
        let pixels = if self.ndim() == 3 { self.unsqueeze(0)? } else { self.clone() };
        let generator = generator.as_ref().unwrap_or(self.device().generator());
        let changed = change(&Images { shape: pixels.dims()?, pixels, generator })?;
        let shape = changed.shape()[4 - self.ndim()..].to_vec();
        changed.into_shape(&shape)
    }
}
