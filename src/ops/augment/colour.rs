//! Random changes of colour.

use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::generator::Generator;
use crate::options::setters;
use crate::tensor::args::keepdim;
use crate::tensor::{Tensor, op};

/// How far [`Tensor::color_jitter`] may change an image. An amount `a` draws a factor between `1 - a` and `1 + a`, and never
/// a negative one.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct JitterOptions {
    brightness: f64,
    contrast: f64,
    saturation: f64,
    hue: f64,
    generator: Option<Generator>,
}

impl JitterOptions {
    /// Nothing changes.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The amount for each pixel's distance from black.
        brightness: f64;
        /// The amount for its distance from the image's mean grey.
        contrast: f64;
        /// The amount for its distance from its own grey.
        saturation: f64;
        /// The largest turn round the colour wheel either way, as a share of it: at most 0.5.
        hue: f64;
    }

    /// The generator to draw from, in place of the device's.
    pub fn generator(self, generator: &Generator) -> Self {
        JitterOptions { generator: Some(generator.clone()), ..self }
    }
}

impl Tensor {
    /// Changes the brightness, contrast, saturation and hue of each RGB or grey image at random, in that order. The images are
    /// `u8`, or floats from 0 to 1.
    #[track_caller]
    pub fn color_jitter(&self, options: JitterOptions) -> Result<Tensor> {
        op("color_jitter", || {
            let JitterOptions { brightness, contrast, saturation, hue, .. } = options;
            let amounts = [brightness, contrast, saturation];
            for (name, amount) in ["brightness", "contrast", "saturation"].into_iter().zip(amounts) {
                ensure!((0.0..f64::INFINITY).contains(&amount), "{name} must be 0 or more, not {amount}");
            }
            ensure!((0.0..=0.5).contains(&hue), "hue must be from 0 to 0.5, not {hue}");
            let white = if self.dtype() == DType::U8 { 255.0 } else { 1.0 };
            self.augmented(&options.generator, |images| {
                let channels = images.shape[1];
                ensure!(matches!(channels, 1 | 3), "images must have 1 or 3 channels, not {channels}");
                let origins: [fn(&Tensor) -> Result<Tensor>; 3] =
                    [Tensor::zeros_like, |x| grey(x)?.mean(keepdim([2, 3])), grey];
                images.in_floats(|mut x| {
                    for (amount, origin) in amounts.into_iter().zip(origins).filter(|(amount, _)| *amount > 0.0) {
                        x = origin(&x)?
                            .lerp(&x, images.draw((1.0 - amount).max(0.0), 1.0 + amount))?
                            .clamp(0.0, white)?;
                    }
                    if hue > 0.0 && channels == 3 { turned(&x, &images.draw(-hue, hue)?) } else { Ok(x) }
                })
            })
        })
    }
}

/// The luma of ITU-R BT.601.
fn grey(x: &Tensor) -> Result<Tensor> {
    let [red, green, blue] = &x.split(1, 1)?[..] else { return Ok(x.clone()) };
    red * 0.299 + (green * 0.587)? + (blue * 0.114)?
}

/// Adds `turns` to each pixel's hue, and keeps its brightest and its darkest channel.
fn turned(x: &Tensor, turns: &Tensor) -> Result<Tensor> {
    let [red, green, blue] = &x.split(1, 1)?[..] else { return Ok(x.clone()) };
    let top = red.maximum(green)?.maximum(blue)?;
    let chroma = (&top - red.minimum(green)?.minimum(blue))?;
    let sixths = |rise: Result<Tensor>, from: f64| (rise? / chroma.eq(0)?.choose(1.0, &chroma))? + from;
    let hue = top
        .eq(red)?
        .choose(sixths(green - blue, 0.0), top.eq(green)?.choose(sixths(blue - red, 2.0), sixths(red - green, 4.0)))?;
    // A channel is fullest at its own hue, and empty from a third of the wheel away.
    let apart = ((hue + turns * 6.0)? - Tensor::iota(x.device(), 3)?.along(1, 4)? * 2.0)?;
    let distance = (&apart - (&apart / 6.0)?.round()? * 6.0)?.abs()?;
    top - &chroma * (distance - 1.0)?.clamp(0.0, 1.0)
}
