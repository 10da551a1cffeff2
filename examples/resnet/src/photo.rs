//! Reads a photo, and resizes it on the device.

use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, Limits, Rgb, RgbImage};
use rushlight::prelude::*;

use crate::model::Input;

/// The ends of a panorama are cut off before it is resized, since only its centre is kept.
const MAX_ASPECT: usize = 4;
/// Room for 500 megapixels. A small file can claim any size.
const MAX_BYTES: u64 = 2 << 30;

/// The photo, upright and in colour, with white behind any transparent part. It is `None` if the file holds no JPEG or
/// PNG, whatever its name says.
pub fn read(path: &Path) -> Result<Option<RgbImage>> {
    decode(path).map_err(|error| Error::other(format!("{}: {error}", path.display())))
}

fn decode(path: &Path) -> ImageResult<Option<RgbImage>> {
    let file = std::io::BufReader::new(std::fs::File::open(path)?);
    let reader = ImageReader::new(file).with_guessed_format()?;
    if !matches!(reader.format(), Some(ImageFormat::Jpeg | ImageFormat::Png)) {
        return Ok(None);
    }
    let mut decoder = reader.into_decoder()?;
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_BYTES);
    limits.reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);
    if !photo.color().has_alpha() {
        return Ok(Some(photo.into_rgb8()));
    }
    let photo = photo.into_rgba8();
    Ok(Some(RgbImage::from_fn(photo.width(), photo.height(), |x, y| {
        let [red, green, blue, alpha] = photo.get_pixel(x, y).0.map(u32::from);
        Rgb([red, green, blue].map(|colour| ((colour * alpha + 255 * (255 - alpha) + 127) / 255) as u8))
    })))
}

/// The centre of the photo at the model's size, as `[3, side, side]` from 0 to 255.
pub fn prepare(photo: &RgbImage, input: &Input, device: &Device) -> Result<Tensor> {
    let (side, [height, width]) = (input.input_size[1], [photo.height(), photo.width()].map(|size| size as usize));
    let (short, resized) = (height.min(width).max(1), (side as f64 / input.crop_pct) as usize);
    let centre = |x: Tensor, [height, width]: [usize; 2]| {
        let start = |dim, kept: usize| x.size(dim).map(|size| ((size - kept) as f64 / 2.0).round_ties_even() as isize);
        x.narrow(-2, start(-2, height)?, height)?.narrow(-1, start(-1, width)?, width)
    };
    let kept = [height, width].map(|size| size.min(MAX_ASPECT * short));
    let resize = Resize::to(kept.map(|size| size * resized / short)).antialias(true);
    let resize = if input.interpolation == "bilinear" { resize.bilinear() } else { resize.bicubic() };
    compile(|| {
        let pixels =
            centre(Tensor::from_slice(photo.as_raw(), [1, height, width, 3], device)?.permute([0, 3, 1, 2])?, kept)?;
        // One colour at a time, since all three of a large photo, as floats, can be more than a tensor holds.
        let colour = |colour: &Tensor| centre(colour.to_dtype(DType::F32)?.interpolate(resize.clone())?, [side; 2]);
        Tensor::cat(&pixels.split(1, 1)?.iter().map(colour).collect::<Result<Vec<_>>>()?, 1)?
            .squeeze(0)?
            .clamp(0.0, 255.0)
    })
}
