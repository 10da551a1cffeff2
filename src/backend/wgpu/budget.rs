//! How much video memory the system wants this process to use, and how much it does use.
//!
//! Past that budget Windows and macOS move buffers out of video memory, and refuse nothing. wgpu reads the same figures
//! on Vulkan and DirectX, but can only turn them into failed allocations, and it loses the device when one of its own
//! fails, as for `write_buffer`. So they are read here, through wgpu's native handles, as advice for the pool.

/// In bytes.
pub(super) struct Budget {
    pub allowed: u64,
    pub used: u64,
}

/// `None` in a browser, on Mesa's RADV, whose figures wgpu distrusts, and for a DirectX device that was adopted without its adapter.
#[allow(unused_variables, reason = "each system has only some of the APIs")]
pub(super) fn read(device: &wgpu::Device, adapter: Option<&wgpu::Adapter>) -> Option<Budget> {
    match device.adapter_info().backend {
        #[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
        wgpu::Backend::Vulkan => vulkan(device),
        #[cfg(windows)]
        wgpu::Backend::Dx12 => directx(adapter?),
        #[cfg(target_vendor = "apple")]
        wgpu::Backend::Metal => metal(device),
        _ => None,
    }
}

#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
fn vulkan(device: &wgpu::Device) -> Option<Budget> {
    use ash::vk;
    // SAFETY: the handle is only asked, and not kept.
    let device = unsafe { device.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let instance = device.shared_instance();
    let has_extension = device.enabled_device_extensions().contains(&ash::ext::memory_budget::NAME);
    if !has_extension || instance.instance_api_version() < vk::API_VERSION_1_1 {
        return None;
    }
    let mut heaps = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut heaps);
    // SAFETY: Vulkan 1.1 has this function, and the extension defines the structure that it also fills in.
    unsafe {
        instance.raw_instance().get_physical_device_memory_properties2(device.raw_physical_device(), &mut properties);
    }
    // wgpu puts tensors in the first type of memory that is on the device.
    let is_local = |kind: &&vk::MemoryType| kind.property_flags.contains(vk::MemoryPropertyFlags::DEVICE_LOCAL);
    let heap = properties.memory_properties.memory_types_as_slice().iter().find(is_local)?.heap_index as usize;
    Some(Budget { allowed: *heaps.heap_budget.get(heap)?, used: *heaps.heap_usage.get(heap)? })
}

#[cfg(windows)]
fn directx(adapter: &wgpu::Adapter) -> Option<Budget> {
    use windows::Win32::Graphics::Dxgi::DXGI_MEMORY_SEGMENT_GROUP_LOCAL;
    // SAFETY: the handle is only asked, and not kept.
    let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Dx12>() }?;
    let memory = adapter.raw_adapter().query_video_memory_info(DXGI_MEMORY_SEGMENT_GROUP_LOCAL).ok()?;
    Some(Budget { allowed: memory.Budget, used: memory.CurrentUsage })
}

#[cfg(target_vendor = "apple")]
fn metal(device: &wgpu::Device) -> Option<Budget> {
    use objc2_metal::MTLDevice;
    // iOS tells its budget only from version 16 on, and it ends a process that passes it.
    if !cfg!(target_os = "macos") {
        return None;
    }
    // SAFETY: the handle is only asked, and not kept.
    let device = unsafe { device.as_hal::<wgpu::hal::api::Metal>() }?;
    let device = device.raw_device();
    Some(Budget { allowed: device.recommendedMaxWorkingSetSize(), used: device.currentAllocatedSize() as u64 })
}
