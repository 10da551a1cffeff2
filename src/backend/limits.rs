//! What a device can do, as far as kernels are concerned.

use super::Library;
use crate::dtype::DType;

/// What the compiler knows of a device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// Whether a CPU runs the kernels.
    pub software: bool,
    /// Whether its compiler takes minutes and gigabytes over a large unrolled kernel.
    pub needs_short_kernels: bool,
    /// Whether kernels are only validated, so that a result is whatever its buffer held before.
    pub runs_nothing: bool,
    pub bindings: usize,
    pub binding_bytes: u64,
    /// The size of the largest buffer. One that is larger than a binding is bound in [windows](Limits::windows).
    pub buffer_bytes: u64,
    pub workgroup_bytes: usize,
    pub grid_axis: usize,
    /// A kernel with more work than this may have to be launched in pieces, to stay clear of a driver's watchdog.
    pub long_work: u64,
    /// Whether kernels may use subgroup operations.
    pub subgroups: bool,
    /// The fewest and the most invocations in a subgroup.
    pub subgroup_widths: [usize; 2],
    pub matrices: MatrixUnits,
    /// The dtypes that WGSL's `f16` can stand for, which the device then loads, converts and stores by itself. That is
    /// `bf16` only on CUDA, and one dtype in a kernel.
    pub halves: DTypes,
    /// Whether kernels may store 16-bit integers.
    pub shorts: bool,
    /// Whether kernels should move elements two at a time, as 64-bit integers. A software adapter pays by the access.
    pub pairs: bool,
    /// Its library of matrix products, if it has one that may be used.
    pub library: Option<Library>,
}

impl Limits {
    pub fn window_bytes(&self) -> u64 {
        1 << self.binding_bytes.ilog2().min(31)
    }

    /// The bindings that a buffer of `bytes` takes: one, or one for each window.
    #[inline]
    pub fn windows(&self, bytes: u64) -> usize {
        if bytes <= self.binding_bytes { 1 } else { bytes.div_ceil(self.window_bytes()) as usize }
    }

    /// The size up to which a buffer for `bytes` may be rounded, and still be bound in the same way.
    pub fn room_for(&self, bytes: u64) -> u64 {
        match self.windows(bytes) {
            1 => self.binding_bytes,
            windows => (windows as u64 * self.window_bytes()).min(self.buffer_bytes),
        }
    }
}

/// A device's cooperative matrices. They are square, and their sums are `f32`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MatrixUnits {
    /// What they multiply. It is empty if there are none.
    pub dtypes: DTypes,
    pub side: usize,
    /// Whether a kernel with them may use atomics.
    pub allow_atomics: bool,
    /// Whether they can be loaded from an array of vectors, which tells the driver that they are aligned.
    pub load_vectors: bool,
}

impl MatrixUnits {
    pub const NONE: MatrixUnits =
        MatrixUnits { dtypes: DTypes::NONE, side: 8, allow_atomics: true, load_vectors: true };
}

/// A set of dtypes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct DTypes(u8);

impl DTypes {
    pub const NONE: DTypes = DTypes(0);

    /// With `dtype` in it or not.
    pub const fn with(self, dtype: DType, is_in: bool) -> DTypes {
        DTypes(self.0 & !(1 << dtype as u8) | (is_in as u8) << dtype as u8)
    }

    pub fn contains(self, dtype: DType) -> bool {
        self.0 >> dtype as u8 & 1 == 1
    }
}
