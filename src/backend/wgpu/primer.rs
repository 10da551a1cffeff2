//! Makes lavapipe finish compiling a kernel before its first dispatch.
//!
//! That driver leaves nine tenths of the work until then, and does it on the queue's one thread, where all other commands
//! wait. So a spare device dispatches the kernel with no workgroups. The machine code lands in Mesa's own cache, from which
//! the real device loads it in a millisecond. If any of this fails, the real device just compiles the kernel itself.

use parking_lot::Mutex;
use wgpu::BufferUsages as Usages;

use super::adapter;
use super::health::Health;
use super::pipeline::Compiled;
use crate::backend::{Module, Trust};

/// More than any kernel's arguments or any element of a binding.
const BUFFER_BYTES: u64 = 1 << 14;

pub(super) struct Primer {
    adapter: wgpu::Adapter,
    descriptor: wgpu::DeviceDescriptor<'static>,
    /// One for each thread that has been compiling.
    idle: Mutex<Vec<(wgpu::Device, wgpu::Queue)>>,
}

impl Primer {
    /// For kernels of `device`, whose adapter may be known. `None` if Mesa's cache has been turned off.
    pub fn new(device: &wgpu::Device, adapter: Option<&wgpu::Adapter>) -> Option<Primer> {
        if std::env::var("MESA_SHADER_CACHE_DISABLE").is_ok_and(|value| !matches!(&*value, "0" | "false")) {
            return None;
        }
        let find = || {
            let mut adapters = pollster::block_on(adapter::list()).into_iter().map(|(_, adapter)| adapter);
            adapters.find(|adapter| adapter.get_info() == device.adapter_info())
        };
        let descriptor = adapter::descriptor(device.features(), device.limits());
        Some(Primer { adapter: adapter.cloned().or_else(find)?, descriptor, idle: Mutex::default() })
    }

    pub fn prime(&self, module: &Module<'_>) {
        // A user's kernel may need larger buffers.
        if module.trust == Trust::Foreign {
            return;
        }
        let idle = self.idle.lock().pop();
        let open = || pollster::block_on(self.adapter.request_device(&self.descriptor)).ok();
        let Some((device, queue)) = idle.or_else(open) else { return };
        let health = Health::new(&device);
        if let Ok(submission) = health.scoped(|| queue.submit([empty_dispatch(&device, module)])) {
            health.poll(Some(&submission));
            self.idle.lock().push((device, queue));
        }
    }

    pub fn close_spare_devices(&self) {
        drop(std::mem::take(&mut *self.idle.lock()));
    }
}

fn empty_dispatch(device: &wgpu::Device, module: &Module<'_>) -> wgpu::CommandBuffer {
    let compiled = Compiled::new(device, module, None, 0);
    let usage = Usages::UNIFORM | Usages::STORAGE;
    let descriptor = wgpu::BufferDescriptor { label: None, size: BUFFER_BYTES, usage, mapped_at_creation: false };
    let [read, written] = [(); 2].map(|()| device.create_buffer(&descriptor));
    let buffers = [false].into_iter().chain(module.bindings()).map(|writes| if writes { &written } else { &read });
    let entry = |(binding, buffer)| wgpu::BindGroupEntry { binding, resource: wgpu::Buffer::as_entire_binding(buffer) };
    let entries: Vec<_> = (0..).zip(buffers).map(entry).collect();
    let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &compiled.layout, entries: &entries };

    let mut encoder = device.create_command_encoder(&Default::default());
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(&compiled.pipeline);
    pass.set_bind_group(0, &device.create_bind_group(&descriptor), &[0]);
    pass.dispatch_workgroups(0, 0, 0);
    drop(pass);
    encoder.finish()
}
