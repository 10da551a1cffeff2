//! Copies between tensors and textures. Tensor ops convert the texels and pad the rows, and the device copies those.

use wgpu::TextureFormat as Format;

use super::backend;
use crate::autograd::no_grad;
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::ops::PadMode;
use crate::tensor::{Tensor, TensorOptions, op};

/// How a texture's texels lie in a buffer.
struct TexelRows {
    dtype: DType,
    channels: usize,
    is_bgra: bool,
    height: usize,
    width: usize,
    /// The texels from one row to the next.
    stride: usize,
}

impl TexelRows {
    fn of(texture: &wgpu::Texture) -> Result<TexelRows> {
        let format = texture.format().remove_srgb_suffix();
        let (dtype, channels) = match format {
            Format::Rgba8Unorm | Format::Bgra8Unorm => (DType::U8, 4),
            Format::Rgba16Float => (DType::F16, 4),
            Format::R32Float => (DType::F32, 1),
            _ => {
                let known = "Rgba8Unorm, Bgra8Unorm, their sRGB twins, Rgba16Float or R32Float";
                return Err(invalid!("the texture is {:?}, and must be {known}", texture.format()));
            }
        };
        let (dimension, samples) = (texture.dimension(), texture.sample_count());
        ensure!(
            dimension == wgpu::TextureDimension::D2 && samples == 1,
            "the texture must be D2 with one sample, and it is {dimension:?} with {samples}"
        );
        let (height, width) = (texture.height() as usize, texture.width() as usize);
        let stride = width.next_multiple_of(wgpu::COPY_BYTES_PER_ROW_ALIGNMENT as usize / (channels * dtype.size()));
        Ok(TexelRows { dtype, channels, is_bgra: format == Format::Bgra8Unorm, height, width, stride })
    }

    fn pitch(&self) -> u32 {
        (self.stride * self.channels * self.dtype.size()) as u32
    }

    /// From red, green, blue and alpha to the texture's order, or back.
    fn reorder(&self, texels: Tensor) -> Result<Tensor> {
        if self.is_bgra { texels.flip([2])?.roll([-1], [2]) } else { Ok(texels) }
    }

    fn check_dtype(&self, dtype: DType) -> Result<()> {
        let bytes = if self.dtype == DType::U8 { " or u8" } else { "" };
        ensure!(dtype.is_float() || dtype == self.dtype, "its tensor must be floating-point{bytes}, not {dtype}");
        Ok(())
    }
}

/// Copies a picture into the first level and layer of a texture, on the device. Permute one that has its channels first.
///
/// The tensor is `[height, width]` or `[height, width, channels]`, with one channel for grey, three for red, green and
/// blue, or four with alpha; `R32Float` takes one. For an 8-bit format it holds `u8`, or floats that are clamped to 0
/// to 1. Values are stored as they are, so those for an sRGB format are sRGB-encoded, as in an image file.
///
/// The texture needs the usage `COPY_DST`. The copy is submitted at once, unless the device is paced.
#[track_caller]
pub fn to_texture(tensor: &Tensor, texture: &wgpu::Texture) -> Result<()> {
    op("to_texture", || {
        let (device, rows) = (tensor.device(), TexelRows::of(texture)?);
        let backend = backend(device)?;
        rows.check_dtype(tensor.dtype())?;
        let picture = if tensor.ndim() == 2 { tensor.detach().unsqueeze(2)? } else { tensor.detach() };
        let (size, channels) = ([rows.height, rows.width], if rows.channels == 1 { &[1][..] } else { &[1, 3, 4] });
        ensure!(
            picture.ndim() == 3 && picture.shape()[..2] == size && channels.contains(&picture.shape()[2]),
            "a tensor of shape {:?} doesn't fit a texture of height and width {size:?}, with channels among {channels:?}",
            tensor.shape()
        );
        let padded = no_grad(|| encode(picture, &rows))?.value();
        device.transfer_from(&padded, |memory| backend.copy_texels(texture, memory, rows.pitch(), true))
    })
}

fn encode(mut picture: Tensor, rows: &TexelRows) -> Result<Tensor> {
    let is_bytes = rows.dtype == DType::U8;
    if is_bytes && picture.dtype().is_float() {
        picture = (picture.to_dtype(DType::F32)?.nan_to_num()?.clamp(0.0, 1.0)? * 255.0)?.round()?;
    }
    let mut texels = picture.to_dtype(rows.dtype)?;
    if texels.shape()[2] < rows.channels {
        let opaque = PadMode::Constant(if is_bytes { 255.0 } else { 1.0 });
        texels = texels.expand([rows.height, rows.width, 3])?.pad([0, 1], opaque)?;
    }
    rows.reorder(texels)?.pad([0, 0, 0, rows.stride - rows.width], PadMode::default())?.cast(rows.dtype)
}

/// A new tensor `[height, width, channels]` with the first level and layer of a texture, copied on the device.
///
/// It has red, green, blue and alpha, or one channel for `R32Float`. It is `f32` unless the options say otherwise; an
/// 8-bit format gives 0 to 1 in floats, or its bytes in `u8`. An sRGB format is not decoded.
///
/// The texture needs the usage `COPY_SRC`. The copy is submitted at once, unless the device is paced.
#[track_caller]
pub fn from_texture<'a>(texture: &wgpu::Texture, options: impl Into<TensorOptions<'a>>) -> Result<Tensor> {
    op("from_texture", || {
        let (TensorOptions { device, dtype, .. }, rows) = (options.into(), TexelRows::of(texture)?);
        let (backend, dtype) = (backend(device)?, dtype.unwrap_or(DType::F32));
        rows.check_dtype(dtype)?;
        let shape = [rows.height, rows.stride, rows.channels];
        let padded = device
            .transfer_to(&shape, rows.dtype, |memory| backend.copy_texels(texture, memory, rows.pitch(), false))?;
        let mut texels = rows.reorder(Tensor::from_value(device, padded, &shape).narrow(1, 0, rows.width)?)?;
        if rows.dtype == DType::U8 && dtype.is_float() {
            texels = (texels / 255.0)?;
        }
        texels.cast(dtype)
    })
}
