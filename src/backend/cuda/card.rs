//! Finds the driver, NVRTC and a card, and says which of them is missing.

use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cudarc::driver::sys::{self, CUdevice_attribute::*, CUresult};
use parking_lot::Mutex;

use super::Cuda;
use super::blas::Blas;
use super::command::{Kernel, Launchable};
use super::context::{Context, call, check};
use super::cubins::Cubins;
use super::nvrtc::{Compiler, OLDEST_VERSION};
use super::translate::{WARP, translate};
use crate::backend::{AdapterInfo, AdapterKind, DTypes, Library, Limits, MatrixUnits, Opened, Request};
use crate::dtype::DType;
use crate::error::{Error, Result};

/// The first architecture with tensor cores, and with threads that a warp schedules one by one.
const OLDEST_ARCHITECTURE: i32 = 70;

const LIMITS: Limits = Limits {
    software: false,
    needs_short_kernels: false,
    runs_nothing: false,
    bindings: 32,
    // A kernel is told a buffer's size in a `u32`.
    binding_bytes: (1 << 32) - 256,
    buffer_bytes: (1 << 32) - 256,
    workgroup_bytes: 48 << 10,
    grid_axis: i32::MAX as usize,
    // Half a second on the slowest card, which may drive a display and so have a watchdog.
    long_work: 1 << 39,
    subgroups: true,
    subgroup_widths: [WARP as usize; 2],
    matrices: MatrixUnits::NONE,
    halves: DTypes::NONE,
    shorts: false,
    pairs: false,
    library: None,
};

/// Those of a wgpu device that was opened with default limits, except that no buffer is bound in windows.
const DEFAULT_LIMITS: Limits = Limits {
    bindings: 8,
    binding_bytes: 128 << 20,
    buffer_bytes: 128 << 20,
    workgroup_bytes: 16 << 10,
    grid_axis: 65_535,
    subgroups: false,
    ..LIMITS
};

pub(crate) fn open(request: &Request) -> Result<Opened> {
    let ordinal = request.index.unwrap_or(request.turn);
    open_card(request).map_err(|error| {
        let problem = match error {
            Error::Backend { reason } | Error::DeviceLost { reason } | Error::NoAdapter { reason } => reason,
            other => other.to_string(),
        };
        Error::NoAdapter { reason: format!("CUDA card {ordinal} can't be used: {problem}") }
    })
}

fn open_card(request: &Request) -> Result<Opened> {
    let driver = start_driver()?;
    let (mut count, mut device, mut name) = (0, 0, [0u8; 256]);
    // SAFETY: the driver writes one number.
    unsafe { call!(cuDeviceGetCount(&mut count)) }?;
    let ordinal = request.index.unwrap_or(request.turn % count.max(1) as usize);
    if ordinal >= count as usize {
        return Err(missing(format!("the driver has {count} card{}", if count == 1 { "" } else { "s" })));
    }
    // SAFETY: the driver writes one number, and a name of at most the given length.
    unsafe {
        call!(cuDeviceGet(&mut device, ordinal as i32))?;
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))?;
    }
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: the driver writes one number.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value)
    };
    let architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
        + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    if architecture < OLDEST_ARCHITECTURE {
        return Err(missing(format!(
            "{name} is sm_{architecture}, and the oldest that works is sm_{OLDEST_ARCHITECTURE}"
        )));
    }

    let compiler = Compiler::find(driver, architecture).map_err(missing)?;
    let (major, minor) = compiler.version;
    let context = Arc::new(Context::new(device, attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0)?);
    // NVRTC finds out only now whether its second library is there, and the driver whether it takes NVRTC's cubins.
    let trial = translate("trial", "@compute @workgroup_size(1) fn main() {}", true).map_err(missing)?;
    Kernel::load(&context, &compiler.compile(&trial.code).map_err(missing)?.image, &trial)?;

    let (choice, is_ampere) =
        (request.library.map_or_else(library_by_default, |pinned| Ok(Some(pinned)))?, architecture >= 80);
    let tf32 = request.tf32 && is_ampere;
    let blas = if choice == Some(false) { None } else { Blas::load(&context, driver.0, tf32).map(Arc::new) };
    if choice == Some(true) && blas.is_none() {
        return Err(missing("cuBLAS was asked for, but it was not found or would not start"));
    }
    let mut fallbacks = Vec::new();
    if choice.is_none() && blas.is_none() {
        fallbacks.push(format!("cuBLAS is not used: none for CUDA {} was found, or it would not start", driver.0));
    }
    if compiler.gives_ptx {
        fallbacks.push(format!(
            "the driver compiles each kernel from PTX: NVRTC {major}.{minor} is older than sm_{architecture}"
        ));
    }
    let library = Library { always: choice == Some(true), has_bf16: is_ampere };
    let library = blas.is_some().then_some(library);
    // The autotuner's verdicts are kept under this description.
    let products = [library.map_or("", |_| ", cuBLAS"), if tf32 { ", TF32" } else { "" }].concat();

    let integrated = attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0;
    let info = AdapterInfo {
        name,
        kind: if integrated { AdapterKind::Integrated } else { AdapterKind::Discrete },
        backend: "cuda".into(),
        driver: format!("CUDA {}.{}, NVRTC {major}.{minor}{products}", driver.0, driver.1),
    };
    let halves = DTypes::NONE.with(DType::F16, true).with(DType::BF16, is_ampere);
    let matrices = MatrixUnits { dtypes: halves.with(DType::F32, tf32), side: 16, ..MatrixUnits::NONE };
    let limits = if request.default_limits { DEFAULT_LIMITS } else { Limits { halves, matrices, ..LIMITS } };
    let backend = Cuda {
        context,
        limits: Limits { library, ..limits },
        cubins: Cubins::new(compiler, request.cache.as_deref(), &info),
        blas,
        copy: Arc::new(Launchable::Copy),
        downloads: Arc::default(),
        waiter: Arc::default(),
        queue: Mutex::default(),
        submits: AtomicU64::new(0),
    };
    Ok(Opened { info, backend: Arc::new(backend), fallbacks })
}

fn library_by_default() -> Result<Option<bool>> {
    match std::env::var("RUSHLIGHT_CUBLAS").unwrap_or_default().trim() {
        "" => Ok(None),
        "always" => Ok(Some(true)),
        "never" => Ok(Some(false)),
        other => Err(missing(format!("RUSHLIGHT_CUBLAS={other} is neither always nor never"))),
    }
}

/// Returns the newest version of CUDA that the driver runs.
fn start_driver() -> Result<(i32, i32)> {
    // SAFETY: this loads NVIDIA's library and looks up a name. cudarc would panic on a call if either were missing.
    if !unsafe { sys::is_culib_present() && sys::culib().get::<*const ()>(b"cuDriverGetVersion").is_ok() } {
        return Err(missing("NVIDIA's driver was not found (libcuda.so.1, or nvcuda.dll). Install it"));
    }
    let mut number = 0;
    // SAFETY: the driver writes one number.
    unsafe { call!(cuDriverGetVersion(&mut number)) }?;
    let version @ (major, minor) = (number / 1000, number % 1000 / 10);
    if version < OLDEST_VERSION {
        return Err(missing(format!("the driver is for CUDA {major}.{minor}. Install one for 12.1 or later")));
    }
    // SAFETY: it may be called any number of times.
    match unsafe { sys::cuInit(0) } {
        CUresult::CUDA_ERROR_NO_DEVICE => Err(missing("NVIDIA's driver is installed, but finds no card")),
        result => check(result, "cuInit").map(|()| version),
    }
}

fn missing(reason: impl ToString) -> Error {
    Error::NoAdapter { reason: reason.to_string() }
}
