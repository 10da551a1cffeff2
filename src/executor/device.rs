//! Opening a device, and the state that all of its users share.

use std::fmt;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;

use super::Stats;
use super::faults::Faults;
use super::pipelines::Pipelines;
use super::planner::Planner;
use super::plans::Plans;
use super::tune::{Tuner, Verdicts};
use crate::backend::wgpu::adapter::{self, Adopted};
use crate::backend::{self, AdapterInfo, Api, Backend, Limits, Opened, Platform, Pool, Request};
use crate::disk;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::generator::Generator;
use crate::graph::Capture;
use crate::kernels::{Feature, Variant};
use crate::platform::{CAN_BLOCK, check_can_block};
use crate::site::in_op;

/// A GPU, or a software adapter, on which tensors live. `Clone` copies the handle.
///
/// ```
/// # use rushlight::prelude::*;
/// let device = Device::new()?;
/// println!("running on {}", device.info());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Device(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub backend: Arc<dyn Backend>,
    pub pool: Arc<Pool>,
    pub limits: Limits,
    /// Held while pending values are captured and their plan is run, and never while a plan is made or a result is awaited.
    /// docs/architecture.md gives the order of all locks.
    pub graph: Mutex<Capture>,
    pub plans: Plans,
    pub planner: Arc<Planner>,
    pub tuner: Tuner,
    pub faults: Mutex<Faults>,
    pub counters: Mutex<Stats>,
    /// How many calls are timing or profiling work now.
    pub measurements: AtomicUsize,
    info: AdapterInfo,
    /// What was passed over when it was opened.
    fallbacks: Vec<String>,
    generator: Generator,
}

/// Chooses an adapter, and how to open it. See [`Device::builder`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DeviceBuilder {
    request: Request,
    /// The choice of a cache folder, once one has been made.
    cache: Option<Option<PathBuf>>,
    autotune: Option<bool>,
    poison_buffers: bool,
}

impl Device {
    /// Opens the best adapter: a discrete GPU before an integrated one, and a software adapter last.
    ///
    /// `WGPU_BACKEND` (such as `vulkan` or `dx12`) limits the graphics APIs, `WGPU_ADAPTER_NAME` picks an adapter by a
    /// part of its name, and `RUSHLIGHT_DEVICE=wgpu:1` picks one by its place in [`Device::adapters`].
    ///
    /// With the feature `cuda` and none of these set, it first tries CUDA's card 0. `RUSHLIGHT_DEVICE=cuda:1` insists on
    /// a card, and `RUSHLIGHT_DEVICE=wgpu` on wgpu. [`Device::fallbacks`] tells why CUDA was passed over.
    #[track_caller]
    pub fn new() -> Result<Device> {
        Device::builder().build()
    }

    /// The async twin of [`Device::new`].
    pub async fn new_async() -> Result<Device> {
        Device::builder().build_async().await
    }

    /// Starts to choose an adapter. A choice made here overrides the environment's.
    pub fn builder() -> DeviceBuilder {
        DeviceBuilder::default()
    }

    /// The adapters on this machine, best first. A browser has only the async twin.
    #[cfg(not(target_family = "wasm"))]
    pub fn adapters() -> Vec<AdapterInfo> {
        pollster::block_on(Device::adapters_async())
    }

    /// The async twin of [`Device::adapters`].
    pub async fn adapters_async() -> Vec<AdapterInfo> {
        adapter::list().await.into_iter().map(|(info, _)| info).collect()
    }

    /// The adapter that this device runs on.
    pub fn info(&self) -> &AdapterInfo {
        &self.0.info
    }

    /// What this device does without, and why, in a sentence each: CUDA or cuBLAS if they could not be used, and subgroups
    /// or cooperative matrices once they have failed the check that comes before their first use.
    pub fn fallbacks(&self) -> Vec<String> {
        let mut all = self.0.fallbacks.clone();
        for feature in Feature::ALL.into_iter().filter(|&feature| self.has_failed(feature)) {
            let unused = match feature {
                Feature::Subgroups => "subgroups are not used".into(),
                Feature::Halves(dtype) => format!("the device's own conversions are not used for {dtype}"),
                Feature::Matrices(dtype) => format!("cooperative matrices are not used for {dtype}"),
            };
            all.push(format!("{unused}: a kernel with them did not give the plain kernel's results"));
        }
        all
    }

    /// The generator that random ops and initialisers use when they are given none. It starts from seed 0.
    pub fn generator(&self) -> &Generator {
        &self.0.generator
    }

    /// Restarts the default generator from `seed`.
    pub fn manual_seed(&self, seed: u64) {
        self.0.generator.manual_seed(seed);
    }

    /// Gives the memory of idle buffers back to the driver.
    pub fn empty_cache(&self) {
        self.0.tuner.release_memory();
        self.0.pool.trim(0);
        self.0.backend.empty_cache();
    }

    /// Caps the bytes that tensors, idle buffers and the autotuner hold together, or with `None`, lifts the cap.
    ///
    /// Idle buffers make way first. What still doesn't fit fails with [`Error::OutOfMemory`], as on a full device.
    /// Staging memory for transfers, and an application's own buffers, don't count.
    pub fn set_memory_limit(&self, bytes: impl Into<Option<u64>>) {
        self.0.tuner.release_memory();
        self.0.pool.set_limit(bytes.into());
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.0.backend
    }

    /// The same for all clones of one handle, and different for any other device that is open.
    pub(super) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.0.limits
    }

    /// The size of the largest tensor, which is that of the device's largest buffer.
    pub fn max_tensor_bytes(&self) -> u64 {
        self.0.limits.buffer_bytes
    }

    /// Those of `variants` that this device has the features for. Any other can be forced too, but runs as a plainer one.
    ///
    /// ```
    /// # use rushlight::{prelude::*, Variant};
    /// let modest = Device::builder().default_limits(true).build()?;
    /// assert_eq!(modest.variants(Variant::REDUCE), [Variant::ReduceSerial, Variant::ReduceTree]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn variants(&self, variants: &[Variant]) -> Vec<Variant> {
        let limits = self.trusted_limits();
        let is_supported = |variant: &Variant| match variant {
            Variant::MatmulCooperative | Variant::AttentionCooperative => limits.matrices.dtypes.contains(DType::F16),
            Variant::ReduceSubgroup => limits.subgroups,
            _ => true,
        };
        variants.iter().copied().filter(is_supported).collect()
    }

    /// The 16-bit float in which this device trains fastest, for [`autocast`](crate::autocast).
    ///
    /// It is `bf16`, which needs no [`GradScaler`](crate::optim::GradScaler), unless the device has hardware for `f16`
    /// alone. Most GPUs have through wgpu, which has no `bf16` matrices.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let modest = Device::builder().default_limits(true).build()?;
    /// assert_eq!(modest.fast_half(), DType::BF16);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn fast_half(&self) -> DType {
        let limits = &self.0.limits;
        let is_fast = |dtype| limits.matrices.dtypes.contains(dtype) || limits.halves.contains(dtype);
        if is_fast(DType::F16) && !is_fast(DType::BF16) { DType::F16 } else { DType::BF16 }
    }
}

impl DeviceBuilder {
    /// Every option that has a default in the environment is set here.
    pub(crate) fn adopting(adopted: Adopted) -> Self {
        let request = Request { adopted: Some(adopted), ..Request::default() };
        DeviceBuilder { request, cache: Some(None), autotune: Some(true), poison_buffers: false }
    }

    /// Takes the adapter at `index` in [`Device::adapters`].
    pub fn index(mut self, index: usize) -> Self {
        (self.request.api, self.request.index) = (Some(Api::Wgpu), Some(index));
        self
    }

    /// Takes the best adapter whose name contains `part`, in any case.
    pub fn name(mut self, part: impl Into<String>) -> Self {
        (self.request.api, self.request.name) = (Some(Api::Wgpu), Some(part.into()));
        self
    }

    /// Of several equally good GPUs, takes the one for this process of those on a machine: the first for 0, the second
    /// for 1, and round again. An index that is given here or in the environment goes before it.
    pub fn local_rank(mut self, rank: usize) -> Self {
        self.request.turn = rank;
        self
    }

    /// Asks only for wgpu's default limits and no optional feature, to see how a program runs on a modest device.
    pub fn default_limits(mut self, default_limits: bool) -> Self {
        self.request.default_limits = default_limits;
        self
    }

    /// Poses as another kind of adapter, to see on this machine whether a program fits that one.
    ///
    /// The device gets the platform's limits, features and kernels, as far as its own adapter has them. Its times say
    /// nothing about the platform. `RUSHLIGHT_PLATFORM` is the default. A CUDA device and an adopted one never pose.
    ///
    /// ```
    /// # use rushlight::{prelude::*, Platform};
    /// let browser = Device::builder().platform(Platform::WebGpu).build()?;
    /// assert!(browser.max_tensor_bytes() <= 256 << 20);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn platform(mut self, platform: Platform) -> Self {
        self.request.platform = Some(platform);
        self
    }

    #[cfg(test)]
    pub(crate) fn adjust(mut self, adjust: fn(Limits) -> Limits) -> Self {
        self.request.adjust = Some(adjust);
        self
    }

    #[cfg(test)]
    pub(crate) fn binding_bytes(mut self, bytes: u64) -> Self {
        self.request.binding_bytes = Some(bytes);
        self
    }

    /// Keeps what is worth keeping between runs in `folder`, or with `None`, nowhere.
    ///
    /// The default is the folder that `RUSHLIGHT_CACHE` names (`off` for none), or else `rushlight` in the user's cache
    /// folder. A folder that can't be read or written is no error.
    pub fn cache_dir(mut self, folder: Option<&Path>) -> Self {
        self.cache = Some(folder.map(Path::to_owned));
        self
    }

    /// Whether the device looks for faster ways to run its kernels, and uses those that it has found before.
    ///
    /// It does by default, unless `RUSHLIGHT_AUTOTUNE` is `off`. Results have the same bits either way.
    pub fn autotune(mut self, autotune: bool) -> Self {
        self.autotune = Some(autotune);
        self
    }

    /// Fills each buffer with NaN before it is used, which shows up a [kernel](crate::Kernel) that reads what nothing
    /// has written. It is slow.
    pub fn poison_buffers(mut self, poison: bool) -> Self {
        self.poison_buffers = poison;
        self
    }

    /// Opens the device.
    #[track_caller]
    pub fn build(self) -> Result<Device> {
        if self.request.adopted.is_none() {
            in_op("Device::new", Location::caller(), check_can_block)?;
        }
        pollster::block_on(self.build_async())
    }

    /// The async twin of [`DeviceBuilder::build`].
    pub async fn build_async(mut self) -> Result<Device> {
        let autotune = self.autotune.map_or_else(autotune_by_default, Ok)?;
        self.request.cache = self.cache.unwrap_or_else(disk::default_folder).filter(|_| CAN_BLOCK);
        let Opened { info, backend, fallbacks } = backend::open(self.request.clone()).await?;
        Ok(Device(Arc::new(Shared {
            pool: Pool::new(backend.clone(), self.poison_buffers),
            limits: backend.limits(),
            planner: Arc::new(Planner {
                pipelines: Pipelines::new(backend.clone()),
                verdicts: Verdicts::new(autotune, &info, self.request.cache.as_deref()),
            }),
            backend,
            graph: Mutex::default(),
            plans: Plans::default(),
            tuner: Tuner::default(),
            faults: Mutex::default(),
            counters: Mutex::default(),
            measurements: AtomicUsize::new(0),
            info,
            fallbacks,
            generator: Generator::new(0),
        })))
    }
}

fn autotune_by_default() -> Result<bool> {
    match std::env::var("RUSHLIGHT_AUTOTUNE").unwrap_or_default().trim() {
        "" | "on" | "1" => Ok(true),
        "off" | "0" => Ok(false),
        other => Err(Error::NoAdapter { reason: format!("RUSHLIGHT_AUTOTUNE={other} is neither on nor off") }),
    }
}

#[cfg(feature = "cuda")]
impl Device {
    /// Opens an NVIDIA card through CUDA, by its ordinal. If that can't be done, the error says what is missing.
    ///
    /// ```no_run
    /// # use rushlight::prelude::*;
    /// let device = Device::cuda(0).or_else(|_| Device::new())?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cuda(ordinal: usize) -> Result<Device> {
        Device::builder().cuda(ordinal).build()
    }
}

#[cfg(feature = "cuda")]
impl DeviceBuilder {
    /// Takes an NVIDIA card through CUDA, by its ordinal.
    pub fn cuda(mut self, ordinal: usize) -> Self {
        (self.request.api, self.request.index) = (Some(Api::Cuda), Some(ordinal));
        self
    }

    /// Gives cuBLAS every matrix product that it can take, or none.
    ///
    /// By default, and unless `RUSHLIGHT_CUBLAS` is `always` or `never`, it takes the large ones.
    pub fn cublas(mut self, always: bool) -> Self {
        self.request.library = Some(always);
        self
    }

    /// Lets CUDA round the operands of `f32` products to 10 bits of mantissa, to run them on tensor cores. It is off
    /// by default, and changes nothing on other back ends.
    pub fn allow_tf32(mut self, allow: bool) -> Self {
        self.request.tf32 = allow;
        self
    }
}

/// Two handles are equal if they are clones of one. Opening an adapter twice gives two devices.
impl PartialEq for Device {
    fn eq(&self, other: &Device) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({})", self.0.info)
    }
}
