//! What each kind of adapter gets wrong, as wgpu 30 and cudarc 0.19 reach it.
//!
//! A remedy that costs little is applied everywhere, so that every adapter tests it. The others are fields of
//! [`Quirks`].
//!
//! | adapter | fault | remedy |
//! | --- | --- | --- |
//! | Metal | one limit of 29 covers the storage buffers and the uniform together | `Limits::bindings` leaves a place for the uniform |
//! | Metal | wgpu takes a command buffer that failed for one that finished | [`Quirks::hides_failures`] |
//! | Metal | bounds checks count a binding's bytes in 32 bits, and clamp good indices past 4 GiB | [`Quirks::binding_bytes`] |
//! | Metal | wgpu reports subgroups of 4 to 64, where Apple's GPUs have 32 | [`Quirks::subgroup_widths`] |
//! | Metal | naga loads a cooperative matrix only from an array of scalars | [`Quirks::matrices_need_scalars`] |
//! | Metal | a pass without a dispatch writes no timestamp | the seal of `wgpu/ledger.rs` is a dispatch in every pass |
//! | Metal | a resolve can overtake the timestamps before it | `wgpu/clock.rs` resolves once they are written, and refuses a missing one |
//! | Metal, DirectX, browsers | fast math drops constant infinities and NaN, and regroups products | `opaque` in `shaders/common.wgsl` |
//! | Metal, Windows | a full device pages, and refuses nothing | `wgpu/budget.rs` tells the pool when idle buffers must go |
//! | DirectX with FXC | a loop around a barrier is refused if its bound has also ended a loop that differs between invocations | `shaders/linalg/team.wgsl` gives such loops copies of their bounds |
//! | Vulkan | naga writes invalid SPIR-V for atomics beside cooperative matrices | [`Quirks::matrices_forbid_atomics`] |
//! | Vulkan | cooperative matrices need Vulkan's memory model, under which naga's barriers promise nothing | `executor/tune/trial.rs` checks them, and subgroups, before their first use |
//! | AMD, Intel | the driver picks each kernel's subgroup width | `shaders/matrices.wgsl` fills its workgroup at either of two |
//! | Vulkan, DirectX | a conversion to `f16` may round towards zero, and flush subnormals | `executor/tune/trial.rs` checks it against `shaders/dtypes.wgsl` |
//! | any GPU | a watchdog ends work that takes about two seconds | `wgpu/speed.rs` sizes submits, and `executor/launch.rs` cuts long dispatches |
//! | browsers | a laptop gives its integrated GPU by default | `wgpu/adapter.rs` asks for high performance |
//! | browsers | nothing may block, and the trial of `f16` conversions does | [`Quirks::forbids_waiting`] |
//! | SwiftShader | compiling a large unrolled kernel takes minutes and gigabytes | [`Quirks::needs_short_kernels`] |
//! | lavapipe | a kernel is mostly compiled at its first dispatch, and holds up the queue | [`Quirks::compiles_late`], for `wgpu/primer.rs` |
//! | Mesa | `0 * x` and `x - x` become 0, which loses NaN | `hide` in `kernels/hooks.rs` |
//! | Mesa 26 | `f32(f16(x))` becomes `x` | `round_to_half` in `shaders/dtypes.wgsl` |
//! | Mesa 22.3 | a loop silently ends after 65,535 iterations | each op splits its long axes (`kernels/mod.rs`) |
//! | Mesa 22.3 with AVX-512 | merging bits with two masks is miscompiled | `copysign_f32` in `shaders/math.wgsl` |
//! | wgpu in a debug build | a call from a thread that is ending aborts the process | `wgpu/ending.rs` makes it on another thread |
//! | wgpu's `noop` | it claims every feature, and runs no kernel | [`Quirks::runs_nothing`] |
//! | CUDA | cudarc takes the first NVRTC or cuBLAS that it finds, and never NVRTC 12 on Windows | `cuda/libraries.rs` tries each version that the driver runs |
//! | CUDA | a driver refuses PTX from a newer NVRTC, and an older NVRTC has no cubins for a new card | `cuda/nvrtc.rs` prefers cubins, and falls back on PTX |

use wgpu::{AdapterInfo, Backend, DeviceType};

/// The faults of one adapter that change what is run on it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Quirks {
    /// Work can fail without a word, so each download must prove that it ran.
    pub hides_failures: bool,
    /// The largest binding that works, whatever the adapter reports.
    pub binding_bytes: u64,
    /// The fewest and the most invocations that a subgroup really has.
    pub subgroup_widths: [usize; 2],
    pub matrices_forbid_atomics: bool,
    pub matrices_need_scalars: bool,
    /// A thread can't wait for a result, so a feature that needs a trial first is not used.
    pub forbids_waiting: bool,
    pub needs_short_kernels: bool,
    pub compiles_late: bool,
    pub runs_nothing: bool,
}

impl Quirks {
    pub fn of(info: &AdapterInfo) -> Quirks {
        let (is_metal, is_software) = (info.backend == Backend::Metal, info.device_type == DeviceType::Cpu);
        let runs_nothing = info.name == "noop wgpu backend";
        let reported_widths = [info.subgroup_min_size as usize, info.subgroup_max_size as usize];
        Quirks {
            hides_failures: is_metal,
            binding_bytes: if is_metal { u32::MAX.into() } else { u64::MAX },
            subgroup_widths: if is_metal && info.name.starts_with("Apple") { [32, 32] } else { reported_widths },
            matrices_forbid_atomics: info.backend == Backend::Vulkan,
            matrices_need_scalars: is_metal,
            forbids_waiting: info.backend == Backend::BrowserWebGpu,
            // A browser may keep its adapter's name to itself.
            needs_short_kernels: is_software
                && (info.backend == Backend::BrowserWebGpu || info.name.contains("SwiftShader")),
            compiles_late: info.backend == Backend::Vulkan && info.name.starts_with("llvmpipe"),
            runs_nothing,
        }
    }

    /// Those of this adapter while it poses as `platform`. Kernels must suit both, unless none is run.
    pub fn posing_as(self, platform: Quirks) -> Quirks {
        if self.runs_nothing {
            return Quirks { runs_nothing: true, ..platform };
        }
        let [narrowest, widest] = platform.subgroup_widths;
        Quirks {
            hides_failures: self.hides_failures || platform.hides_failures,
            binding_bytes: self.binding_bytes.min(platform.binding_bytes),
            subgroup_widths: [narrowest, widest.max(self.subgroup_widths[1])],
            matrices_forbid_atomics: self.matrices_forbid_atomics || platform.matrices_forbid_atomics,
            matrices_need_scalars: self.matrices_need_scalars || platform.matrices_need_scalars,
            forbids_waiting: self.forbids_waiting || platform.forbids_waiting,
            needs_short_kernels: self.needs_short_kernels || platform.needs_short_kernels,
            compiles_late: self.compiles_late,
            runs_nothing: false,
        }
    }
}
