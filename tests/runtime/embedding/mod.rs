//! Rushlight as a guest on an application's own wgpu device, which has default limits and no optional feature.

mod buffers;
mod device;
mod kernels;
mod pacing;
mod textures;

use rushlight::prelude::*;
use rushlight::wgpu30::{self, wgpu};
use wgpu::BufferUsages as Usages;

const SHARED: Usages = Usages::STORAGE.union(Usages::COPY_SRC).union(Usages::COPY_DST);

/// wgpu's default handler stays, so any error that escapes our scopes fails the test.
struct App {
    adapter: wgpu::Adapter,
    gpu: wgpu::Device,
    queue: wgpu::Queue,
    device: Device,
}

impl App {
    fn new() -> App {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
        let (gpu, queue) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
        App { device: wgpu30::adopt(&gpu, &queue).unwrap(), adapter, gpu, queue }
    }

    fn buffer(&self, size: u64, usage: Usages) -> wgpu::Buffer {
        self.gpu.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
    }

    fn filled(&self, values: &[f32]) -> wgpu::Buffer {
        let buffer = self.buffer(4 * values.len() as u64, SHARED);
        self.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(values));
        buffer
    }

    fn submit(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) {
        let mut encoder = self.gpu.create_command_encoder(&Default::default());
        record(&mut encoder);
        self.queue.submit([encoder.finish()]);
    }

    fn wait(&self) {
        self.gpu.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    }

    /// What `copy` puts into a buffer of `size` bytes.
    fn fetch(&self, size: u64, copy: impl FnOnce(&mut wgpu::CommandEncoder, &wgpu::Buffer)) -> Vec<u8> {
        let staging = self.buffer(size, Usages::MAP_READ | Usages::COPY_DST);
        self.submit(|encoder| copy(encoder, &staging));
        let (sender, mapped) = std::sync::mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |outcome| sender.send(outcome).unwrap());
        self.wait();
        mapped.recv().unwrap().unwrap();
        staging.get_mapped_range(..).unwrap().to_vec()
    }

    fn floats(&self, buffer: &wgpu::Buffer, count: u64) -> Vec<f32> {
        let bytes = self.fetch(4 * count, |encoder, to| encoder.copy_buffer_to_buffer(buffer, 0, to, 0, 4 * count));
        bytemuck::pod_collect_to_vec(&bytes)
    }

    /// Submits a pass of the application's own, which turns each `x` into `2 * x + 1`.
    fn own_pass(&self, resource: wgpu::BindingResource<'_>) {
        let module = self.gpu.create_shader_module(wgpu::include_wgsl!("own_pass.wgsl"));
        let pipeline = self.gpu.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &module,
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let (layout, entries) = (&pipeline.get_bind_group_layout(0), &[wgpu::BindGroupEntry { binding: 0, resource }]);
        let group = self.gpu.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries });
        self.submit(|encoder| {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            pass.set_pipeline(&pipeline);
            pass.set_bind_group(0, &group, &[]);
            pass.dispatch_workgroups(1, 1, 1);
        });
    }
}
