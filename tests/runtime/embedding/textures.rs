use rushlight::f16;
use wgpu::{TextureFormat as Format, TextureUsages};

use super::*;
use crate::common::{counted, floats, in_both_modes, refusal};

const BOTH: TextureUsages = TextureUsages::COPY_SRC.union(TextureUsages::COPY_DST);

fn texture(app: &App, format: Format, [height, width]: [usize; 2], usage: TextureUsages) -> wgpu::Texture {
    app.gpu.create_texture(&wgpu::TextureDescriptor {
        label: None,
        size: wgpu::Extent3d { width: width as u32, height: height as u32, depth_or_array_layers: 1 },
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format,
        usage,
        view_formats: &[],
    })
}

/// Its bytes as the application reads them, without the padding.
fn texels(app: &App, texture: &wgpu::Texture) -> Vec<u8> {
    let row = texture.width() * texture.format().block_copy_size(None).unwrap();
    let pitch = row.next_multiple_of(256);
    let layout = wgpu::TexelCopyBufferLayout { offset: 0, bytes_per_row: Some(pitch), rows_per_image: None };
    let padded = app.fetch((pitch * texture.height()).into(), |encoder, buffer| {
        let to = wgpu::TexelCopyBufferInfo { buffer, layout };
        encoder.copy_texture_to_buffer(texture.as_image_copy(), to, texture.size());
    });
    padded.chunks(pitch as usize).flat_map(|padded| &padded[..row as usize]).copied().collect()
}

#[test]
fn each_format_goes_there_and_back_at_any_width() {
    let app = App::new();
    let formats = [Format::Rgba8Unorm, Format::Bgra8Unorm].into_iter().flat_map(|f| [f, f.add_srgb_suffix()]);
    for format in formats.chain([Format::Rgba16Float, Format::R32Float]) {
        for width in [1, 64, 67] {
            let channels = if format == Format::R32Float { 1 } else { 4 };
            let levels: Vec<u8> = (0..3 * width * channels).map(|index| (index * 37 % 256) as u8).collect();
            let values: Vec<f32> = levels.iter().map(|&level| f32::from(level) / 255.0).collect();
            let (want, tolerance): (Vec<u8>, f32) = match format.remove_srgb_suffix() {
                Format::Rgba8Unorm => (levels, 1e-6),
                Format::Bgra8Unorm => (levels.chunks(4).flat_map(|t| [t[2], t[1], t[0], t[3]]).collect(), 1e-6),
                Format::Rgba16Float => (values.iter().flat_map(|&x| f16::from_f32(x).to_le_bytes()).collect(), 5e-4),
                _ => (bytemuck::cast_slice(&values).into(), 0.0),
            };
            in_both_modes(|| {
                let target = texture(&app, format, [3, width], BOTH);
                let picture = Tensor::from_slice(&values, [3, width, channels], &app.device)?;
                let (back, stats) = counted(&app.device, || {
                    wgpu30::to_texture(&picture, &target).and_then(|()| wgpu30::from_texture(&target, &app.device))
                });
                assert_eq!((texels(&app, &target), stats.readbacks), (want.clone(), 0), "{format:?} by {width}");
                crate::common::assert_close(&back, &picture, tolerance);
                Ok(())
            });
        }
    }
}

#[test]
fn grey_and_rgb_become_opaque_and_floats_are_clamped() -> Result<()> {
    let app = App::new();
    let target = texture(&app, Format::Bgra8Unorm, [1, 2], BOTH);
    wgpu30::to_texture(&Tensor::new([[7u8, 9]], &app.device)?, &target)?;
    assert_eq!(texels(&app, &target), [7, 7, 7, 255, 9, 9, 9, 255]);
    let planes = Tensor::new([[[2.0, f32::NAN]], [[0.5, -1.0]], [[0.0, 1.0]]], &app.device)?.requires_grad_(true)?;
    wgpu30::to_texture(&planes.permute([1, 2, 0])?, &target)?;
    assert_eq!(texels(&app, &target), [0, 128, 255, 255, 255, 0, 0, 255]);
    let bytes = wgpu30::from_texture(&target, (&app.device, DType::U8))?;
    assert_eq!(bytes.to_vec::<u8>()?, [255, 128, 0, 255, 0, 0, 255, 255]);
    Ok(())
}

#[test]
fn a_texture_that_does_not_suit_is_refused_at_the_call() -> Result<()> {
    let app = App::new();
    let (picture, make) = (Tensor::ones([2, 3, 4], &app.device)?, |format, usage| texture(&app, format, [2, 3], usage));
    let (good, destroyed) =
        (make(Format::Rgba8Unorm, BOTH), make(Format::Rgba8Unorm, BOTH | TextureUsages::TEXTURE_BINDING));
    destroyed.destroy();
    for (outcome, cause) in [
        (wgpu30::to_texture(&picture, &make(Format::Rg8Unorm, BOTH)), "the texture is Rg8Unorm"),
        (wgpu30::to_texture(&picture, &make(Format::Rgba8Unorm, TextureUsages::COPY_SRC)), "usage COPY_DST"),
        (wgpu30::to_texture(&picture, &make(Format::R32Float, BOTH)), "channels among [1]"),
        (wgpu30::to_texture(&picture.transpose(0, 1)?, &good), "shape [3, 2, 4] doesn't fit"),
        (wgpu30::to_texture(&picture.to_dtype(DType::I32)?, &good), "not i32"),
        (wgpu30::to_texture(&picture, &destroyed), "destroyed"),
        (wgpu30::from_texture(&make(Format::R32Float, TextureUsages::COPY_DST), &app.device).map(drop), "COPY_SRC"),
    ] {
        let message = refusal(outcome);
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(floats(&picture), [1.0; 24]);
    Ok(())
}
