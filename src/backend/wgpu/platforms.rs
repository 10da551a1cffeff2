//! The adapters that people own, as wgpu 30 reports them, for another adapter to pose as.
//!
//! What wgpu-hal fixes or caps is taken from its source: all of Metal's and DirectX's limits, and on Vulkan a binding of
//! under 2 GiB, and on Linux a buffer of under 2 GiB but for NVIDIA. The rest is what the named card's driver tells it.

use std::fmt;
use std::str::FromStr;

use wgpu::{Backend, CooperativeMatrixProperties, CooperativeScalarType, DeviceType, Features};

use crate::dtype::DType::{self, F16, F32};
use crate::error::Error;

/// A kind of adapter that another can pose as. See [`DeviceBuilder::platform`](crate::DeviceBuilder::platform).
///
/// `Display` and `FromStr` use the names that `RUSHLIGHT_PLATFORM` takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Platform {
    /// `apple`: Apple silicon on Metal.
    Apple,
    /// `dx12-fxc`: an older GPU on DirectX 12, with the compiler that comes with Windows.
    Dx12Fxc,
    /// `dx12-dxc`: a recent GPU on DirectX 12, with `dxcompiler.dll`.
    Dx12Dxc,
    /// `warp`: Windows' software adapter, with FXC.
    Warp,
    /// `nvidia`: an RTX 4090 on Vulkan.
    Nvidia,
    /// `amd`: an RX 7900 on Vulkan, through Mesa.
    Amd,
    /// `intel`: an Arc A770 on Vulkan, through Mesa.
    Intel,
    /// `phone`: an Adreno 640 on Vulkan.
    Phone,
    /// `webgpu`: a browser's GPU with WebGPU's default limits.
    WebGpu,
}

/// The factors' dtype and the shape `[m, n, k]` of cooperative matrices whose sums are `f32`.
pub(super) type MatrixKind = (DType, [u32; 3]);

struct Row {
    key: &'static str,
    name: &'static str,
    backend: Backend,
    kind: DeviceType,
    features: Features,
    subgroup_widths: [u32; 2],
    matrices: &'static [MatrixKind],
    storage_buffers: u32,
    /// Storage and uniform buffers together.
    all_buffers: u32,
    binding_bytes: u64,
    buffer_bytes: u64,
    workgroup_bytes: u32,
    invocations: u32,
}

const MODERN: Features =
    Features::TIMESTAMP_QUERY.union(Features::SUBGROUP).union(Features::SHADER_F16).union(Features::SHADER_I16);
const WITH_MATRICES: Features = MODERN.union(Features::EXPERIMENTAL_COOPERATIVE_MATRIX);
const UNDER_2_GIB: u64 = i32::MAX as u64;

/// Resource binding tier 3, which has room for a million buffers, and gives a quarter of it to one kernel's.
const DX12: Row = Row {
    key: "dx12-dxc",
    name: "a GPU with DXC",
    backend: Backend::Dx12,
    kind: DeviceType::DiscreteGpu,
    features: MODERN,
    subgroup_widths: [32, 64],
    matrices: &[],
    storage_buffers: 250_000,
    all_buffers: u32::MAX,
    binding_bytes: UNDER_2_GIB - 3,
    buffer_bytes: UNDER_2_GIB,
    workgroup_bytes: 32 << 10,
    invocations: 1024,
};
const VULKAN: Row = Row { backend: Backend::Vulkan, features: WITH_MATRICES, workgroup_bytes: 64 << 10, ..DX12 };

impl Platform {
    /// Every platform.
    #[doc(hidden)]
    pub const ALL: &[Platform] = {
        use Platform::*;
        &[Apple, Dx12Fxc, Dx12Dxc, Warp, Nvidia, Amd, Intel, Phone, WebGpu]
    };

    fn row(self) -> Row {
        match self {
            Platform::Apple => Row {
                key: "apple",
                name: "Apple M1",
                backend: Backend::Metal,
                kind: DeviceType::IntegratedGpu,
                features: WITH_MATRICES,
                subgroup_widths: [4, 64],
                matrices: &[(F16, [8, 8, 8]), (F32, [8, 8, 8])],
                storage_buffers: 29,
                all_buffers: 29,
                binding_bytes: 8 << 30,
                buffer_bytes: 8 << 30,
                workgroup_bytes: 32 << 10,
                invocations: 1024,
            },
            // Resource binding tier 2. FXC stops at shader model 5.1, which has neither subgroups nor `f16`.
            Platform::Dx12Fxc => Row {
                key: "dx12-fxc",
                name: "a GPU with FXC",
                features: Features::TIMESTAMP_QUERY,
                storage_buffers: 16,
                ..DX12
            },
            Platform::Dx12Dxc => DX12,
            Platform::Warp => Row {
                key: "warp",
                name: "Microsoft Basic Render Driver",
                kind: DeviceType::Cpu,
                features: Features::TIMESTAMP_QUERY,
                subgroup_widths: [4, 4],
                ..DX12
            },
            Platform::Nvidia => Row {
                key: "nvidia",
                name: "NVIDIA GeForce RTX 4090",
                subgroup_widths: [32, 32],
                matrices: &[(F16, [16, 16, 16]), (F16, [16, 8, 16]), (F16, [16, 8, 8])],
                storage_buffers: 524_288,
                buffer_bytes: 0xffe0_0000,
                workgroup_bytes: 48 << 10,
                ..VULKAN
            },
            Platform::Amd => Row {
                key: "amd",
                name: "AMD Radeon RX 7900 XTX",
                subgroup_widths: [32, 64],
                matrices: &[(F16, [16, 16, 16])],
                storage_buffers: 4_194_303,
                ..VULKAN
            },
            Platform::Intel => Row {
                key: "intel",
                name: "Intel Arc A770",
                subgroup_widths: [8, 32],
                matrices: &[(F16, [8, 8, 16])],
                storage_buffers: 65_535,
                ..VULKAN
            },
            Platform::Phone => Row {
                key: "phone",
                name: "Adreno 640",
                kind: DeviceType::IntegratedGpu,
                features: MODERN,
                subgroup_widths: [64, 128],
                storage_buffers: 12,
                binding_bytes: 128 << 20,
                buffer_bytes: 1 << 30,
                workgroup_bytes: 32 << 10,
                ..VULKAN
            },
            Platform::WebGpu => Row {
                key: "webgpu",
                name: "WebGPU",
                backend: Backend::BrowserWebGpu,
                kind: DeviceType::Other,
                features: Features::empty(),
                subgroup_widths: [4, 128],
                matrices: &[],
                storage_buffers: 8,
                all_buffers: 28,
                binding_bytes: 128 << 20,
                buffer_bytes: 256 << 20,
                workgroup_bytes: 16 << 10,
                invocations: 256,
            },
        }
    }

    pub(super) fn info(self) -> wgpu::AdapterInfo {
        let Row { name, backend, kind, subgroup_widths: [subgroup_min_size, subgroup_max_size], .. } = self.row();
        let unnamed = wgpu::AdapterInfo::new(kind, backend);
        wgpu::AdapterInfo { name: name.into(), subgroup_min_size, subgroup_max_size, ..unnamed }
    }

    pub(super) fn features(self) -> Features {
        self.row().features
    }

    /// Those that kernels don't meet are wgpu's defaults.
    pub(super) fn limits(self) -> wgpu::Limits {
        let row = self.row();
        wgpu::Limits {
            max_storage_buffers_per_shader_stage: row.storage_buffers,
            max_buffers_and_acceleration_structures_per_shader_stage: row.all_buffers,
            max_storage_buffer_binding_size: row.binding_bytes,
            max_buffer_size: row.buffer_bytes,
            max_compute_workgroup_storage_size: row.workgroup_bytes,
            max_compute_invocations_per_workgroup: row.invocations,
            max_compute_workgroup_size_x: row.invocations,
            ..wgpu::Limits::default()
        }
    }

    pub(super) fn matrices(self) -> &'static [MatrixKind] {
        self.row().matrices
    }
}

/// An adapter's own cooperative matrices.
pub(super) fn matrices_of(adapter: &wgpu::Adapter) -> Vec<MatrixKind> {
    let kind = |offered: CooperativeMatrixProperties| {
        let dtype = match (offered.ab_type, offered.cr_type) {
            (CooperativeScalarType::F16, CooperativeScalarType::F32) => F16,
            (CooperativeScalarType::F32, CooperativeScalarType::F32) => F32,
            _ => return None,
        };
        Some((dtype, [offered.m_size, offered.n_size, offered.k_size]))
    };
    adapter.cooperative_matrix_properties().into_iter().filter_map(kind).collect()
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.row().key)
    }
}

impl FromStr for Platform {
    type Err = Error;

    fn from_str(text: &str) -> Result<Platform, Error> {
        let is_named = |platform: &Platform| platform.row().key.eq_ignore_ascii_case(text.trim());
        Platform::ALL.iter().copied().find(is_named).ok_or_else(|| {
            let names: Vec<&str> = Platform::ALL.iter().map(|platform| platform.row().key).collect();
            Error::NoAdapter { reason: format!("there is no platform {text:?}: use one of {}", names.join(", ")) }
        })
    }
}
