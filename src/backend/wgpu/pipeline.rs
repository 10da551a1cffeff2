//! Compiles a WGSL module and binds buffers to it.

use std::num::NonZeroU64;

use super::Tagged;
use super::batch::ALIGNMENT;
use crate::backend::{Limits, Module, Trust};

pub(super) struct Compiled {
    pub id: u64,
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    pub uniform_bytes: Option<NonZeroU64>,
    pub writable: Box<[bool]>,
}

impl Compiled {
    pub fn new(device: &wgpu::Device, module: &Module<'_>, cache: Option<&wgpu::PipelineCache>, id: u64) -> Compiled {
        let label = Some(module.name);
        let uniform_bytes = NonZeroU64::new((4 * module.words).max(1).next_multiple_of(ALIGNMENT) as u64);
        let buffers = module.bindings().map(|writes| wgpu::BufferBindingType::Storage { read_only: !writes });
        let entries: Vec<_> = (0..)
            .zip([wgpu::BufferBindingType::Uniform].into_iter().chain(buffers))
            .map(|(binding, ty)| layout_entry(binding, ty))
            .collect();
        let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
        let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: 0,
        });

        let source = wgpu::ShaderSource::Wgsl(module.source.into());
        let is_foreign = module.trust == Trust::Foreign;
        let checks = wgpu::ShaderRuntimeChecks {
            bounds_checks: module.trust != Trust::InBounds,
            force_loop_bounding: is_foreign,
            int_div_checks: is_foreign,
            ..wgpu::ShaderRuntimeChecks::checked()
        };
        // SAFETY: bounds checks are dropped only for kernels whose indices come from sizes or are clamped, and the CUDA
        // stand-in runs those with every access checked. Every loop in our kernels counts to a size or halves a range,
        // and every divisor is a size of a tensor that has elements, or is tested first (`shaders/math.wgsl`).
        // A user's kernel keeps every check.
        let shader =
            unsafe { device.create_shader_module_trusted(wgpu::ShaderModuleDescriptor { label, source }, checks) };
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&pipeline_layout),
            module: &shader,
            entry_point: Some("main"),
            // Our kernels write workgroup memory before they read it.
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: is_foreign,
            },
            cache,
        });
        Compiled { id, pipeline, layout, uniform_bytes, writable: module.writable.into() }
    }

    pub fn bind(
        &self,
        device: &wgpu::Device,
        arena: &wgpu::Buffer,
        buffers: &[&Tagged],
        sizes: &[u64],
        limits: &Limits,
    ) -> wgpu::BindGroup {
        let uniform = wgpu::BufferBinding { buffer: arena, offset: 0, size: self.uniform_bytes };
        let bound = buffers
            .iter()
            .enumerate()
            .flat_map(|(index, buffer)| windows(buffer, sizes.get(index).copied().unwrap_or(buffer.bytes), limits));
        let entries: Vec<_> = (0..)
            .zip([uniform].into_iter().chain(bound))
            .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(buffer) })
            .collect();
        device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout: &self.layout, entries: &entries })
    }
}

pub(super) fn layout_entry(binding: u32, ty: wgpu::BufferBindingType) -> wgpu::BindGroupLayoutEntry {
    let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: binding == 0, min_binding_size: None };
    wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
}

fn windows<'a>(
    memory: &'a Tagged,
    bytes: u64,
    limits: &Limits,
) -> impl Iterator<Item = wgpu::BufferBinding<'a>> + use<'a> {
    let (count, step) = (limits.windows(bytes) as u64, limits.window_bytes());
    (0..count).map(move |window| wgpu::BufferBinding {
        buffer: &memory.resource,
        offset: memory.offset + window * step,
        size: NonZeroU64::new(if window + 1 < count { step } else { bytes - window * step }),
    })
}
