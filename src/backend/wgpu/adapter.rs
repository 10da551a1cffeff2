//! Finds adapters and opens one.

use wgpu::Features;

use super::Wgpu;
use crate::backend::{AdapterInfo, AdapterKind, Request};
use crate::error::{Error, Result};

const USEFUL: Features = Features::SUBGROUP.union(Features::TIMESTAMP_QUERY);
const MATRICES: Features = Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SHADER_F16);

const WHAT_TO_INSTALL: &str = if cfg!(target_os = "windows") {
    "Install your GPU's driver: Rushlight needs DirectX 12 or Vulkan."
} else if cfg!(target_vendor = "apple") {
    "Rushlight needs a device that supports Metal."
} else {
    "Install your GPU's Vulkan driver, or Mesa's software driver, which needs no GPU:\n  \
     Debian, Ubuntu:  sudo apt install mesa-vulkan-drivers libvulkan1\n  \
     Fedora:          sudo dnf install mesa-vulkan-drivers vulkan-loader\n  \
     Arch:            sudo pacman -S vulkan-swrast vulkan-icd-loader"
};

/// The adapters that can run compute shaders, best first.
pub(crate) async fn list() -> Vec<(AdapterInfo, wgpu::Adapter)> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    // Debug builds would otherwise load the validation layers, where installed; WGPU_VALIDATION=1 asks for them.
    descriptor.flags = wgpu::InstanceFlags::empty();
    let descriptor = descriptor.with_env();
    let backends = descriptor.backends;
    let adapters = wgpu::Instance::new(descriptor).enumerate_adapters(backends).await;
    let computes = |adapter: &wgpu::Adapter| {
        // Another crate may have built wgpu's `noop` back end in. It claims every feature and runs nothing.
        let is_wanted = adapter.get_info().backend != wgpu::Backend::Noop || backends == wgpu::Backends::NOOP;
        is_wanted && adapter.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
    };
    let mut found: Vec<_> = adapters.into_iter().filter(computes).map(|a| (describe(&a.get_info()), a)).collect();
    found.sort_by_key(|(info, _)| info.kind);
    found
}

pub(crate) async fn open(request: &Request) -> Result<(AdapterInfo, Wgpu)> {
    let (info, adapter) = choose(list().await, request)?;
    let required_limits = if request.default_limits { wgpu::Limits::default() } else { adapter.limits() };
    #[cfg(test)]
    let required_limits = wgpu::Limits {
        max_storage_buffer_binding_size: request
            .binding_bytes
            .unwrap_or(required_limits.max_storage_buffer_binding_size),
        ..required_limits
    };
    let matrix_side = matrix_side(&adapter).filter(|_| !request.default_limits);
    let mut required_features = if request.default_limits { Features::empty() } else { adapter.features() & USEFUL };
    required_features.set(MATRICES, matrix_side.is_some());
    if info.kind == AdapterKind::Software && !request.default_limits {
        required_features |= adapter.features() & Features::SHADER_INT64;
    }
    let descriptor = wgpu::DeviceDescriptor {
        label: Some("rushlight"),
        required_features,
        required_limits,
        // SAFETY: the only experimental feature asked for is cooperative matrices, of a shape that the adapter lists,
        // and kernels load and store them within workgroup arrays of a fixed size.
        experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
        ..Default::default()
    };
    let (device, queue) = adapter
        .request_device(&descriptor)
        .await
        .map_err(|error| Error::NoAdapter { reason: format!("{info} could not be opened: {error}") })?;
    let backend = Wgpu::new(device, queue, info.kind == AdapterKind::Software, matrix_side)?;
    Ok((info, backend))
}

/// See [`Limits::matrix_side`](crate::backend::Limits::matrix_side).
fn matrix_side(adapter: &wgpu::Adapter) -> Option<usize> {
    use wgpu::CooperativeScalarType::{F16, F32};
    let offered = adapter.cooperative_matrix_properties();
    let has = |&side: &u32| {
        offered.iter().any(|p| [p.m_size, p.n_size, p.k_size] == [side; 3] && (p.ab_type, p.cr_type) == (F16, F32))
    };
    let usable = adapter.features().contains(MATRICES | Features::SUBGROUP);
    [16, 8].into_iter().find(has).filter(|_| usable).map(|side| side as usize)
}

fn choose<A>(mut found: Vec<(AdapterInfo, A)>, request: &Request) -> Result<(AdapterInfo, A)> {
    if found.is_empty() {
        let filter = std::env::var("WGPU_BACKEND").map(|name| format!(" with WGPU_BACKEND={name}")).unwrap_or_default();
        return Err(Error::NoAdapter { reason: format!("no GPU adapter was found{filter}. {WHAT_TO_INSTALL}") });
    }
    let named = |name: &str| {
        let position = found.iter().position(|(info, _)| info.name.to_lowercase().contains(&name.to_lowercase()));
        position.ok_or_else(|| format!("no adapter's name contains {name:?}"))
    };
    let chosen = match (request.index, &request.name) {
        (Some(index), _) if index < found.len() => Ok(index),
        (Some(index), _) => Err(format!("there is no adapter {index}")),
        (None, Some(name)) => named(name),
        (None, None) => Ok(0),
    };
    match chosen {
        Ok(index) => Ok(found.swap_remove(index)),
        Err(problem) => {
            let lines: String = found.iter().enumerate().map(|(i, (info, _))| format!("\n  {i}: {info}")).collect();
            Err(Error::NoAdapter { reason: format!("{problem}. These were found:{lines}") })
        }
    }
}

fn describe(info: &wgpu::AdapterInfo) -> AdapterInfo {
    let kind = match info.device_type {
        wgpu::DeviceType::DiscreteGpu => AdapterKind::Discrete,
        wgpu::DeviceType::IntegratedGpu => AdapterKind::Integrated,
        wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => AdapterKind::Other,
        wgpu::DeviceType::Cpu => AdapterKind::Software,
    };
    let driver = if info.driver_info.is_empty() { &info.driver } else { &info.driver_info };
    AdapterInfo { name: info.name.clone(), kind, backend: info.backend.to_string(), driver: driver.clone() }
}
