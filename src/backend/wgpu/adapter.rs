//! Finds adapters and opens one, or adopts an application's device.

use std::path::Path;

use wgpu::Features;

use super::platforms::{MatrixKind, Platform, matrices_of};
use super::{Wgpu, speed};
use crate::backend::quirks::Quirks;
use crate::backend::{AdapterInfo, AdapterKind, DTypes, Limits, MatrixUnits, Request};
use crate::dtype::DType;
use crate::error::{Error, Result};

const MATRICES: Features =
    Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SHADER_F16).union(Features::SUBGROUP);

/// An application's device. Its adapter tells which cooperative matrices there are.
#[derive(Clone, Debug)]
pub(crate) struct Adopted {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub adapter: Option<wgpu::Adapter>,
}

const WHAT_TO_INSTALL: &str = if cfg!(target_family = "wasm") {
    "This browser has no WebGPU, or has it switched off."
} else if cfg!(target_os = "windows") {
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
    // wgpu panics in a browser without WebGPU.
    if cfg!(target_family = "wasm") && !wgpu::util::is_browser_webgpu_supported().await {
        return Vec::new();
    }
    let instance = wgpu::Instance::new(descriptor);
    let adapters = if cfg!(target_family = "wasm") {
        // A browser shows one adapter, which on a laptop is the integrated GPU unless the page asks for more.
        let power_preference = wgpu::PowerPreference::HighPerformance;
        let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
        instance.request_adapter(&options).await.into_iter().collect()
    } else {
        instance.enumerate_adapters(backends).await
    };
    let computes = |adapter: &wgpu::Adapter| {
        // Another crate may have built wgpu's `noop` back end in. It claims every feature and runs nothing.
        let is_wanted = adapter.get_info().backend != wgpu::Backend::Noop || backends == wgpu::Backends::NOOP;
        is_wanted && adapter.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
    };
    let mut found: Vec<_> = adapters.into_iter().filter(computes).map(|a| (describe(&a.get_info()), a)).collect();
    found.sort_by_key(|(info, _)| info.kind as u8);
    found
}

pub(crate) async fn open(request: &Request) -> Result<(AdapterInfo, Wgpu)> {
    let (mut info, adapter) = choose(list().await, request)?;
    let (mut limits, mut features) = (adapter.limits(), wanted_features(&adapter));
    let (mut quirks, mut matrices) = (Quirks::of(&adapter.get_info()), matrices_of(&adapter));
    if let Some(platform) = request.platform {
        limits = platform.limits().or_worse_values_from(&limits);
        features &= platform.features();
        let is_offered = |kind: &MatrixKind| quirks.runs_nothing || matrices.contains(kind);
        matrices = platform.matrices().iter().copied().filter(is_offered).collect();
        quirks = quirks.posing_as(Quirks::of(&platform.info()));
        info.name += &format!(" posing as {platform}");
    }
    if request.default_limits {
        (limits, features) = (wgpu::Limits::default(), Features::empty());
    }
    let with_matrices = features | adapter.features() & Features::EXPERIMENTAL_COOPERATIVE_MATRIX;
    if matrix_units(&matrices, with_matrices, quirks).dtypes != DTypes::NONE {
        features = with_matrices;
    }
    #[cfg(test)]
    if let Some(bytes) = request.binding_bytes {
        limits.max_storage_buffer_binding_size = bytes;
    }
    check_limits(&info, &limits)?;
    let (device, queue) = adapter
        .request_device(&descriptor(features, limits))
        .await
        .map_err(|error| Error::NoAdapter { reason: format!("{info} could not be opened: {error}") })?;
    let kind = request.platform.map_or_else(|| adapter.get_info(), Platform::info).device_type;
    let limits = limits_of(&device.limits(), device.features(), kind, &matrices, quirks);
    #[cfg(test)]
    let limits = request.adjust.map_or(limits, |adjust| adjust(limits));
    let backend = Wgpu::new(device, queue, Some(adapter), limits, quirks, request.cache.as_deref())?;
    backend.stream.health.own_handlers();
    Ok((info, backend))
}

pub(super) fn descriptor(features: Features, limits: wgpu::Limits) -> wgpu::DeviceDescriptor<'static> {
    wgpu::DeviceDescriptor {
        label: Some("rushlight"),
        required_features: features,
        required_limits: limits,
        // SAFETY: the only experimental feature that kernels use is cooperative matrices, of a shape that the adapter
        // lists, and they load and store them within workgroup arrays of a fixed size.
        experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
        ..Default::default()
    }
}

pub(crate) fn adopt(Adopted { device, queue, adapter }: Adopted, cache: Option<&Path>) -> Result<(AdapterInfo, Wgpu)> {
    let reported = device.adapter_info();
    let (info, quirks) = (describe(&reported), Quirks::of(&reported));
    check_limits(&info, &device.limits())?;
    let matrices = adapter.as_ref().map(matrices_of).unwrap_or_default();
    let limits = limits_of(&device.limits(), device.features(), reported.device_type, &matrices, quirks);
    Ok((info, Wgpu::new(device, queue, adapter, limits, quirks, cache)?))
}

fn check_limits(info: &AdapterInfo, granted: &wgpu::Limits) -> Result<()> {
    let default = wgpu::Limits::default();
    macro_rules! require {
        ($($limit:ident)*) => {$(
            if granted.$limit < default.$limit {
                let (name, has, needs) = (stringify!($limit), granted.$limit, default.$limit);
                let reason = format!("{info} has {name} = {has}, and kernels need wgpu's default, {needs}");
                return Err(Error::NoAdapter { reason });
            }
        )*};
    }
    require!(
        max_storage_buffers_per_shader_stage max_compute_workgroup_storage_size max_compute_invocations_per_workgroup
        max_compute_workgroup_size_x max_compute_workgroups_per_dimension
    );
    Ok(())
}

/// What kernels may count on, if they are chosen for an adapter of this `kind`.
fn limits_of(
    granted: &wgpu::Limits,
    features: Features,
    kind: wgpu::DeviceType,
    matrices: &[MatrixKind],
    quirks: Quirks,
) -> Limits {
    let software = kind == wgpu::DeviceType::Cpu;
    // Every kernel also binds a uniform, which these two limits count.
    let with_uniform =
        granted.max_buffers_and_acceleration_structures_per_shader_stage.min(granted.max_bindings_per_bind_group);
    let binding_bytes = granted.max_storage_buffer_binding_size.min(granted.max_buffer_size).min(quirks.binding_bytes);
    Limits {
        software,
        needs_short_kernels: quirks.needs_short_kernels,
        runs_nothing: quirks.runs_nothing,
        bindings: granted.max_storage_buffers_per_shader_stage.min(with_uniform.saturating_sub(1)) as usize,
        binding_bytes: binding_bytes / 256 * 256,
        buffer_bytes: granted.max_buffer_size / 256 * 256,
        workgroup_bytes: granted.max_compute_workgroup_storage_size as usize,
        grid_axis: granted.max_compute_workgroups_per_dimension as usize,
        long_work: 2 * speed::LEAST_WORK,
        subgroups: features.contains(Features::SUBGROUP),
        subgroup_widths: quirks.subgroup_widths,
        matrices: matrix_units(matrices, features, quirks),
        halves: DTypes::NONE.with(DType::F16, features.contains(Features::SHADER_F16) && !quirks.forbids_waiting),
        shorts: features.contains(Features::SHADER_I16),
        pairs: software && features.contains(Features::SHADER_INT64) && binding_bytes <= 1 << 31,
        library: None,
    }
}

/// Those of an adapter's features that help, but for the experimental one.
pub(crate) fn wanted_features(adapter: &wgpu::Adapter) -> Features {
    let mut wanted = Features::SUBGROUP | Features::TIMESTAMP_QUERY | Features::PIPELINE_CACHE;
    wanted |= Features::SHADER_F16 | Features::SHADER_I16;
    wanted.set(Features::SHADER_INT64, adapter.get_info().device_type == wgpu::DeviceType::Cpu);
    adapter.features() & wanted
}

/// WGSL has only square matrices, with sides of 8 and 16.
fn matrix_units(kinds: &[MatrixKind], features: Features, quirks: Quirks) -> MatrixUnits {
    let is_offered = |dtype, side| features.contains(MATRICES) && kinds.contains(&(dtype, [side; 3]));
    let Some(side) = [16, 8].into_iter().find(|&side| is_offered(DType::F16, side)) else { return MatrixUnits::NONE };
    MatrixUnits {
        dtypes: DTypes::NONE.with(DType::F16, true).with(DType::F32, is_offered(DType::F32, side)),
        side: side as usize,
        allow_atomics: !quirks.matrices_forbid_atomics,
        load_vectors: !quirks.matrices_need_scalars,
    }
}

fn choose<A>(mut found: Vec<(AdapterInfo, A)>, request: &Request) -> Result<(AdapterInfo, A)> {
    if found.is_empty() {
        let filter = std::env::var("WGPU_BACKEND").map(|name| format!(" with WGPU_BACKEND={name}")).unwrap_or_default();
        return Err(Error::NoAdapter { reason: format!("no GPU adapter was found{filter}. {WHAT_TO_INSTALL}") });
    }
    let name = request.name.as_deref().unwrap_or_default();
    let mut named = (0..found.len()).filter(|&index| found[index].0.name.to_lowercase().contains(&name.to_lowercase()));
    let chosen = match (request.index, named.next()) {
        (Some(index), _) if index < found.len() => Ok(index),
        (Some(index), _) => Err(format!("there is no adapter {index}")),
        (None, None) => Err(format!("no adapter's name contains {name:?}")),
        (None, Some(best)) => {
            // Another graphics API lists the same GPUs again.
            let class = |index: usize| (found[index].0.kind, &found[index].0.backend);
            let equals: Vec<usize> =
                [best].into_iter().chain(named.filter(|&other| class(other) == class(best))).collect();
            Ok(equals[request.turn % equals.len()])
        }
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
    // A browser may keep the name to itself.
    let name = if info.name.is_empty() { "WebGPU".into() } else { info.name.clone() };
    AdapterInfo { name, kind, backend: info.backend.to_string(), driver: driver.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_metal_the_uniform_takes_one_of_29_places_and_a_binding_stays_under_4_gib() {
        let (apple, info) = (Platform::Apple, Platform::Apple.info());
        let limits =
            limits_of(&apple.limits(), apple.features(), info.device_type, apple.matrices(), Quirks::of(&info));
        assert_eq!((limits.bindings, limits.binding_bytes, limits.buffer_bytes), (28, (4 << 30) - 256, 8 << 30));
        assert!(limits.windows(5 << 30) > 1 && limits.window_bytes() < 4 << 30);
    }

    #[test]
    fn a_browser_with_f16_uses_no_feature_whose_trial_would_block() {
        let (browser, info) = (Platform::WebGpu, Platform::WebGpu.info());
        let limits = limits_of(&browser.limits(), Features::SHADER_F16, info.device_type, &[], Quirks::of(&info));
        assert!(limits.halves == DTypes::NONE && limits.matrices.dtypes == DTypes::NONE && !limits.subgroups);
    }

    #[test]
    fn ranks_take_turns_among_the_best_gpus_of_one_api() {
        use AdapterKind::{Discrete, Integrated};
        let adapters = [
            ("A", Discrete, "vulkan"),
            ("A", Discrete, "dx12"),
            ("B", Discrete, "vulkan"),
            ("C", Integrated, "vulkan"),
        ];
        let info = |(name, kind, api): (&str, _, &str)| AdapterInfo {
            name: name.into(),
            kind,
            backend: api.into(),
            driver: "".into(),
        };
        let pick =
            |turn| choose(adapters.map(info).into_iter().zip(0..).collect(), &Request { turn, ..Request::default() });
        assert_eq!([0, 1, 2].map(|turn| pick(turn).unwrap().1), [0, 2, 0]);
    }
}
