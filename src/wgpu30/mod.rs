//! Running on an application's own wgpu 30 device, and sharing its buffers and textures.
//!
//! Every item that mentions a wgpu type is here, so that another major version can have a module beside this one.
//! `docs/embedding.md` is the guide.

mod buffer;
mod texture;

use std::any::Any;
use std::panic::Location;

pub use wgpu;

pub use self::buffer::{SharedBuffer, from_buffer, lend};
pub use self::texture::{from_texture, to_texture};
use crate::backend::wgpu::Wgpu;
use crate::backend::wgpu::adapter::{self, Adopted};
use crate::error::{Result, invalid};
use crate::executor::{Device, DeviceBuilder};
use crate::site::in_op;

/// A [`Device`] that runs on an application's device and queue. wgpu's default limits and no feature are enough.
///
/// It leaves the device's error handler and lost callback alone, reads no environment variable, and keeps nothing on
/// disk. It doesn't block, so a browser can call it too.
pub fn adopt(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Device> {
    DeviceBuilder::adopting(Adopted { device: device.clone(), queue: queue.clone(), adapter: None }).build()
}

/// [`adopt`] with options: [`cache_dir`](DeviceBuilder::cache_dir) and [`autotune`](DeviceBuilder::autotune). Those that
/// choose an adapter or its limits have no effect. The adapter tells which cooperative matrices the device can use.
pub fn builder(adapter: &wgpu::Adapter, device: &wgpu::Device, queue: &wgpu::Queue) -> DeviceBuilder {
    DeviceBuilder::adopting(Adopted { device: device.clone(), queue: queue.clone(), adapter: Some(adapter.clone()) })
}

/// The features of `adapter` that are worth adding to an application's own: subgroups, timestamps and 16-bit types.
///
/// `f16` products gain from `EXPERIMENTAL_COOPERATIVE_MATRIX` too, which wgpu wants an `unsafe` token for.
pub fn wanted_features(adapter: &wgpu::Adapter) -> wgpu::Features {
    adapter::wanted_features(adapter)
}

/// An application's own `limits`, with those that allow larger tensors and more fusion raised to the adapter's.
pub fn wanted_limits(adapter: &wgpu::Adapter, limits: wgpu::Limits) -> wgpu::Limits {
    let best = adapter.limits();
    wgpu::Limits {
        max_buffer_size: best.max_buffer_size,
        max_storage_buffer_binding_size: best.max_storage_buffer_binding_size,
        max_storage_buffers_per_shader_stage: best.max_storage_buffers_per_shader_stage,
        max_buffers_and_acceleration_structures_per_shader_stage: best
            .max_buffers_and_acceleration_structures_per_shader_stage,
        max_compute_workgroup_storage_size: best.max_compute_workgroup_storage_size,
        max_compute_invocations_per_workgroup: best.max_compute_invocations_per_workgroup,
        max_compute_workgroup_size_x: best.max_compute_workgroup_size_x,
        max_compute_workgroups_per_dimension: best.max_compute_workgroups_per_dimension,
        ..limits
    }
}

/// The wgpu device and queue that `device` runs on, whoever opened them.
#[track_caller]
pub fn handles(device: &Device) -> Result<(wgpu::Device, wgpu::Queue)> {
    let (device, queue) = in_op("handles", Location::caller(), || backend(device))?.handles();
    Ok((device.clone(), queue.clone()))
}

fn backend(device: &Device) -> Result<&Wgpu> {
    let backend: &dyn Any = device.backend();
    backend.downcast_ref().ok_or_else(|| invalid!("it needs a wgpu device, and this is {}", device.info()))
}
