//! The pictures to learn.

use std::path::Path;

use image::imageops::FilterType;
use image::{DynamicImage, ImageReader, Rgb, Rgb32FImage};

use crate::Result;

pub fn open(path: &Path) -> Result<DynamicImage> {
    let decode = || ImageReader::open(path)?.with_guessed_format()?.decode();
    Ok(decode().map_err(|error| format!("{}: {error}", path.display()))?)
}

/// The middle of a picture as `[side, side, 3]`, from 0 to 1.
pub fn pixels(picture: &DynamicImage, side: u32) -> Vec<f32> {
    picture.resize_to_fill(side, side, FilterType::Triangle).into_rgb32f().into_raw()
}

/// A sunset over hills.
pub fn built_in() -> DynamicImage {
    let colour = |x: f32, y: f32| {
        let ridge = |height: f32, waves: f32| y > height + 0.06 * (waves * x).sin() + 0.02 * (3.1 * waves * x).cos();
        match () {
            () if ridge(0.84, 4.0) => [0.08, 0.12, 0.2],
            () if ridge(0.68, 7.0) => [0.3, 0.2, 0.4],
            () if (x - 0.62).hypot(y - 0.45) < 0.17 => [1.0, 0.9, 0.5],
            () => [0.15 + 1.2 * y, 0.2 + 0.45 * y, 0.55 - 0.3 * y],
        }
    };
    Rgb32FImage::from_fn(256, 256, |x, y| Rgb(colour(x as f32 / 256.0, y as f32 / 256.0))).into()
}
