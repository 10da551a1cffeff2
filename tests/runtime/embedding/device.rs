use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;
use crate::common::child::{child, is_child};

#[test]
fn the_applications_handlers_stay_its_own() -> Result<()> {
    let App { gpu, queue, .. } = App::new();
    let (errors, losses) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let (on_error, on_loss) = (errors.clone(), losses.clone());
    gpu.on_uncaptured_error(Arc::new(move |_| _ = on_error.fetch_add(1, Relaxed)));
    gpu.set_device_lost_callback(move |_, _| _ = on_loss.fetch_add(1, Relaxed));
    let device = wgpu30::adopt(&gpu, &queue)?;

    let usage = Usages::empty();
    drop(gpu.create_buffer(&wgpu::BufferDescriptor { label: None, size: 4, usage, mapped_at_creation: false }));
    let x = Tensor::ones([3], &device)?;
    assert_eq!(x.sum(..)?.item::<f32>()?, 3.0);
    assert_eq!(errors.load(Relaxed), 1);

    gpu.destroy();
    assert!(matches!(x.to_vec::<f32>(), Err(Error::DeviceLost { .. })));
    gpu.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    assert_eq!((errors.load(Relaxed), losses.load(Relaxed)), (1, 1));
    Ok(())
}

#[test]
fn an_adopted_device_ignores_the_environment_and_prints_nothing() -> Result<()> {
    if is_child() {
        assert!(Device::new().is_err());
        let device = App::new().device;
        println!("<<");
        let x = Tensor::rand([512, 512], &device)?;
        (0..2).try_for_each(|_| x.neg().map(drop))?;
        device.tune()?;
        assert_eq!(device.tuning_stats().tuned, 1);
        println!(">>");
        return Ok(());
    }
    let cache = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("adopted-cache");
    drop(std::fs::remove_dir_all(&cache));
    let mut child = child("", "misled");
    child.envs([("RUSHLIGHT_AUTOTUNE", "perhaps"), ("RUSHLIGHT_DEVICE", "abacus")]).env("RUSHLIGHT_CACHE", &cache);
    let output = child.output()?;
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("<<\n>>") && output.stderr.is_empty(), "{output:?}");
    assert!(!cache.exists());
    Ok(())
}

#[test]
fn a_device_opens_with_what_is_wanted_and_one_below_the_defaults_is_refused() -> Result<()> {
    let adapter = App::new().adapter;
    let open = |required_features, required_limits| {
        let descriptor = wgpu::DeviceDescriptor { required_features, required_limits, ..Default::default() };
        let (gpu, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
        wgpu30::builder(&adapter, &gpu, &queue).autotune(false).build()
    };
    let own = wgpu::Limits { max_bind_groups: 5, ..Default::default() };
    let device = open(wgpu30::wanted_features(&adapter), wgpu30::wanted_limits(&adapter, own))?;
    assert_eq!(device.max_tensor_bytes(), adapter.limits().max_buffer_size / 256 * 256);
    assert_eq!(wgpu30::handles(&device)?.0.limits().max_bind_groups, 5);
    assert_eq!(Tensor::ones([5000], &device)?.sum(..)?.item::<f32>()?, 5000.0);

    let error = open(wgpu::Features::empty(), wgpu::Limits::downlevel_defaults()).unwrap_err().to_string();
    assert!(error.contains("max_storage_buffers_per_shader_stage = 4"), "{error}");
    Ok(())
}
