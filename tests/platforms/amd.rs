//! Compiles WGSL as Rushlight's back end does, on the Vulkan adapter that `null_gpu.c` provides.

use rushlight::{Error, Result};
use wgpu::Features;

/// Rushlight ends a kernel's source with this if it compiles it so.
pub fn has_bounds_checks(source: &str) -> bool {
    !source.ends_with("// Compiled without bounds checks.\n")
}

pub struct Amd {
    device: wgpu::Device,
}

impl Amd {
    pub fn adapter() -> Result<wgpu::Adapter> {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        (descriptor.backends, descriptor.flags) = (wgpu::Backends::VULKAN, wgpu::InstanceFlags::empty());
        let adapters = pollster::block_on(wgpu::Instance::new(descriptor).enumerate_adapters(wgpu::Backends::VULKAN));
        let adapter = adapters.into_iter().find(|adapter| adapter.get_info().driver == "radv");
        adapter.ok_or_else(|| Error::other("AMD's driver was not found: run this through scripts/test-shaders --"))
    }

    pub fn open() -> Result<Amd> {
        let adapter = Amd::adapter()?;
        let descriptor = wgpu::DeviceDescriptor {
            required_features: Features::SUBGROUP
                | Features::SHADER_F16
                | Features::SHADER_I16
                | Features::EXPERIMENTAL_COOPERATIVE_MATRIX,
            required_limits: adapter.limits(),
            // SAFETY: no kernel is ever run on this device.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            ..Default::default()
        };
        let (device, _queue) = pollster::block_on(adapter.request_device(&descriptor)).map_err(Error::other)?;
        Ok(Amd { device })
    }

    pub fn compile(&self, source: &str) -> Result<()> {
        let device = &self.device;
        let entries = layout_entries(&naga::front::wgsl::parse_str(source).map_err(Error::other)?);
        let scopes = [wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::OutOfMemory]
            .map(|kind| device.push_error_scope(kind));
        let group =
            device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        let layout = wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&group)], ..Default::default() };
        let checks = wgpu::ShaderRuntimeChecks {
            bounds_checks: has_bounds_checks(source),
            force_loop_bounding: false,
            int_div_checks: false,
            ..wgpu::ShaderRuntimeChecks::checked()
        };
        let shader = wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl(source.into()) };
        let _pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&device.create_pipeline_layout(&layout)),
            // SAFETY: it is never run.
            module: &unsafe { device.create_shader_module_trusted(shader, checks) },
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        errors.first().map_or(Ok(()), |error| Err(Error::other(error.to_string())))
    }
}

/// The uniform has a dynamic offset, which changes how the driver reads it.
fn layout_entries(module: &naga::Module) -> Vec<wgpu::BindGroupLayoutEntry> {
    let entry = |variable: &naga::GlobalVariable| {
        let ty = match variable.space {
            naga::AddressSpace::Storage { access } => {
                wgpu::BufferBindingType::Storage { read_only: !access.contains(naga::StorageAccess::STORE) }
            }
            _ => wgpu::BufferBindingType::Uniform,
        };
        let binding = variable.binding?.binding;
        let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: binding == 0, min_binding_size: None };
        Some(wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None })
    };
    module.global_variables.iter().filter_map(|(_, variable)| entry(variable)).collect()
}
