//! Random crops, flips and affine maps.

use super::Images;
use crate::error::{Result, ensure};
use crate::generator::Generator;
use crate::layout::Shape;
use crate::ops::dropout::check_probability;
use crate::ops::{GridOptions, PadMode};
use crate::options::setters;
use crate::tensor::args::{PerDim, per_dim};
use crate::tensor::{Tensor, op};

/// The part that [`Tensor::random_crop`] takes. A plain size converts into them.
#[derive(Clone, Debug)]
#[must_use]
pub struct CropOptions {
    size: Shape,
    padding: usize,
    pad_mode: PadMode,
    generator: Option<Generator>,
}

impl<T: PerDim> From<T> for CropOptions {
    fn from(size: T) -> Self {
        CropOptions::new(size)
    }
}

impl CropOptions {
    /// A part of this height and width.
    pub fn new(size: impl PerDim) -> Self {
        CropOptions { size: size.sizes(), padding: 0, pad_mode: PadMode::default(), generator: None }
    }

    setters! {
        /// The pixels that are first added on every side.
        padding: usize;
        /// What those are: zeros by default.
        pad_mode: PadMode;
    }

    /// The generator to draw from, in place of the device's.
    pub fn generator(self, generator: &Generator) -> Self {
        CropOptions { generator: Some(generator.clone()), ..self }
    }
}

/// Options for [`Tensor::random_flip_with`].
#[derive(Clone, Debug)]
#[must_use]
pub struct FlipOptions {
    horizontal: f64,
    vertical: f64,
    generator: Option<Generator>,
}

impl Default for FlipOptions {
    fn default() -> Self {
        FlipOptions { horizontal: 0.5, vertical: 0.0, generator: None }
    }
}

impl FlipOptions {
    /// Half of the images are mirrored from left to right.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The probability that left and right change places: 0.5 by default.
        horizontal: f64;
        /// The probability that top and bottom do: 0 by default.
        vertical: f64;
    }

    /// The generator to draw from, in place of the device's.
    pub fn generator(self, generator: &Generator) -> Self {
        FlipOptions { generator: Some(generator.clone()), ..self }
    }
}

/// How far [`Tensor::random_affine`] may move an image. Each number is drawn uniformly.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AffineOptions {
    degrees: f64,
    shear: f64,
    translate: [f64; 2],
    scale: Option<[f64; 2]>,
    sampling: GridOptions,
    generator: Option<Generator>,
}

impl AffineOptions {
    /// Nothing moves.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The largest rotation about the centre, either way.
        degrees: f64;
        /// The largest slant of upright lines, in degrees either way.
        shear: f64;
        /// The largest shift either way, as shares of the width and of the height.
        translate: [f64; 2];
        /// The least and the greatest magnification.
        scale: [f64; 2];
        /// The filter, and what lies outside an image: bilinear and zeros by default.
        sampling: GridOptions;
    }

    /// The generator to draw from, in place of the device's.
    pub fn generator(self, generator: &Generator) -> Self {
        AffineOptions { generator: Some(generator.clone()), ..self }
    }

    /// `[batch, 2, 3]`: the maps from a result's place to the input's.
    fn maps(&self, images: &Images<'_>) -> Result<Tensor> {
        let (AffineOptions { degrees, shear, translate, .. }, [least, most]) = (self, self.scale.unwrap_or([1.0; 2]));
        ensure!((0.0..=360.0).contains(degrees), "degrees must be from 0 to 360, not {degrees}");
        ensure!((0.0..90.0).contains(shear), "shear must be from 0 to below 90, not {shear}");
        ensure!(
            translate.iter().all(|share| (0.0..=1.0).contains(share)),
            "translate must be from 0 to 1, not {translate:?}"
        );
        ensure!(0.0 < least && least <= most && most.is_finite(), "{least} to {most} is not a range of magnifications");
        let either_way = |most: f64| images.draw(-most, most);
        let (angle, slant, scale) =
            (either_way(degrees.to_radians())?, either_way(shear.to_radians())?.tan()?, images.draw(least, most)?);
        let shift = [either_way(2.0 * translate[0])?, either_way(2.0 * translate[1])?];
        let (cos, sin) = ((angle.cos()? / &scale)?, (angle.sin()? / &scale)?);
        // A grid runs from -1 to 1 along both sides, however long they are.
        let aspect = images.shape[2] as f64 / images.shape[3] as f64;
        let rows = [[(&cos - &slant * &sin)?, ((&sin + &slant * &cos)? * aspect)?], [(&sin / -aspect)?, cos]];
        let row = |[x, y]: [Tensor; 2]| Tensor::cat([&x, &y, &(&x * &shift[0] + (&y * &shift[1])?)?.neg()?], 3);
        Tensor::cat(rows.map(row), 2)?.squeeze(1)
    }
}

impl Tensor {
    /// A random part of each image of `[batch, channels, height, width]`, or of one such.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let images = Tensor::rand([16, 3, 32, 32], &device)?;
    /// let varied = compile(|| {
    ///     let moved = images.random_crop(CropOptions::new(32).padding(4))?.random_flip()?;
    ///     moved.random_affine(AffineOptions::new().degrees(10.0))?.color_jitter(JitterOptions::new().brightness(0.2).hue(0.05))
    /// })?;
    /// assert_eq!(varied.shape(), images.shape());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn random_crop(&self, options: impl Into<CropOptions>) -> Result<Tensor> {
        let CropOptions { size, padding, pad_mode, generator } = options.into();
        op("random_crop", || {
            self.augmented(&generator, |images| {
                let (size, [batch, channels, ..]) = (per_dim("size", &size, 2)?, images.shape);
                let padded =
                    if padding == 0 { images.pixels.clone() } else { images.pixels.pad([padding; 4], pad_mode)? };
                let [_, _, height, width] = padded.dims()?;
                ensure!(
                    size[0] <= height && size[1] <= width,
                    "a part of {size:?} doesn't fit in images of {height} by {width}"
                );
                let places = |count: usize, room: usize| {
                    Tensor::randint(0..room - count + 1, [batch, 1], (self.device(), images.generator))?
                        + Tensor::iota(self.device(), count)
                };
                let (rows, columns) = (places(size[0], height)?.unsqueeze(2)?, places(size[1], width)?.unsqueeze(1)?);
                let pixels = (rows * width + columns)?.flatten(1, 2)?.unsqueeze(1)?.expand((batch, channels, -1))?;
                padded.flatten(2, 3)?.pick(2, &pixels)?.unflatten(2, &size[..])
            })
        })
    }

    /// Mirrors each image from left to right, with a probability of a half.
    #[track_caller]
    pub fn random_flip(&self) -> Result<Tensor> {
        self.random_flip_with(FlipOptions::new())
    }

    /// [`random_flip`](Tensor::random_flip), with options.
    #[track_caller]
    pub fn random_flip_with(&self, options: FlipOptions) -> Result<Tensor> {
        op("random_flip", || {
            let chances = [(3, options.horizontal), (2, options.vertical)];
            chances.iter().try_for_each(|(_, p)| check_probability(*p))?;
            self.augmented(&options.generator, |images| {
                let flip = |x: Tensor, (dim, p): (isize, f64)| images.draw(0.0, 1.0)?.lt(p)?.choose(x.flip([dim]), &x);
                chances.into_iter().filter(|(_, p)| *p > 0.0).try_fold(images.pixels.clone(), flip)
            })
        })
    }

    /// Rotates, slants, magnifies and shifts each image at random.
    #[track_caller]
    pub fn random_affine(&self, options: AffineOptions) -> Result<Tensor> {
        op("random_affine", || {
            self.augmented(&options.generator, |images| {
                images.in_floats(|pixels| {
                    let grid = options.maps(images)?.affine_grid_with(images.shape, options.sampling.clone())?;
                    pixels.grid_sample_with(&grid, options.sampling.clone())
                })
            })
        })
    }
}
