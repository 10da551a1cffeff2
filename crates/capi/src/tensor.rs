//! Making tensors, and reading them.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use bytemuck::NoUninit;
use rushlight::{DType, Element, Tensor, bf16, f16};

use crate::boundary::{array, call, check_array, choose, give, make, sizes};
use crate::device::{self, RlDevice};
use crate::handles::{self, Handle, get};
use crate::status::{Failure, Result, RlStatus};

/// An array on a device. A view shares its storage with the tensor that it was made from.
pub struct RlTensor;

impl Handle for RlTensor {
    type Object = Tensor;
    const KIND: &str = "tensor";
}

/// The most dimensions of a tensor.
pub const RL_MAX_NDIM: usize = 8;

/// The type of a tensor's elements.
pub type RlDType = u32;
/// `float`.
pub const RL_F32: RlDType = 0;
/// IEEE half precision, in 16 bits.
pub const RL_F16: RlDType = 1;
/// The upper 16 bits of a `float`.
pub const RL_BF16: RlDType = 2;
/// `int32_t`, which is also the type of indices and classes.
pub const RL_I32: RlDType = 3;
/// `uint8_t`.
pub const RL_U8: RlDType = 4;
/// One byte that is 0 or not.
pub const RL_BOOL: RlDType = 5;
/// `int64_t`, which serves for indices and classes too.
pub const RL_I64: RlDType = 6;
/// `int8_t`.
pub const RL_I8: RlDType = 7;

pub(crate) const DTYPES: [DType; 8] =
    [DType::F32, DType::F16, DType::BF16, DType::I32, DType::U8, DType::Bool, DType::I64, DType::I8];

pub(crate) fn dtype_of(constant: RlDType) -> Result<DType> {
    choose("RlDType", &DTYPES, constant)
}

fn check_bytes(bytes: usize, shape: &[usize], dtype: DType) -> Result<()> {
    let needed = shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size));
    let problem =
        || Failure::invalid(format!("{bytes} bytes are not the size of a tensor of {dtype} and shape {shape:?}"));
    (needed == Some(bytes)).then_some(()).ok_or_else(problem)
}

fn download<T: Element + NoUninit>(tensor: &Tensor) -> rushlight::Result<Vec<u8>> {
    Ok(bytemuck::cast_slice(&tensor.to_vec::<T>()?).into())
}

/// A tensor with a copy of the `bytes` at `data`, in row-major order. With `ndim` 0, `shape` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rl_tensor_new(
    device: *const RlDevice,
    dtype: RlDType,
    shape: *const usize,
    ndim: usize,
    data: *const c_void,
    bytes: usize,
    out: Option<&mut MaybeUninit<*mut RlTensor>>,
) -> RlStatus {
    make("rl_tensor_new", out, || {
        // SAFETY: the caller's promise.
        let (device, dtype, shape) = (device::get(device)?, dtype_of(dtype)?, unsafe { sizes(shape, ndim) }?);
        check_bytes(bytes, shape, dtype)?;
        // SAFETY: the caller's promise.
        let data = unsafe { array("the data", data.cast::<u8>(), bytes) }?;
        Ok(Tensor::from_bytes(data, shape, (&device, dtype))?)
    })
}

/// A tensor whose elements are all `value`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rl_tensor_full(
    device: *const RlDevice,
    dtype: RlDType,
    shape: *const usize,
    ndim: usize,
    value: f64,
    out: Option<&mut MaybeUninit<*mut RlTensor>>,
) -> RlStatus {
    // SAFETY: the caller's promise.
    let shape = unsafe { sizes(shape, ndim) };
    make("rl_tensor_full", out, || Ok(Tensor::full(shape?, value, (&device::get(device)?, dtype_of(dtype)?))?))
}

/// An `RL_F32` tensor from the standard normal distribution.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rl_tensor_randn(
    device: *const RlDevice,
    shape: *const usize,
    ndim: usize,
    out: Option<&mut MaybeUninit<*mut RlTensor>>,
) -> RlStatus {
    // SAFETY: the caller's promise.
    let shape = unsafe { sizes(shape, ndim) };
    make("rl_tensor_randn", out, || Ok(Tensor::randn(shape?, &device::get(device)?)?))
}

/// Frees the handle, which may be null.
#[unsafe(no_mangle)]
pub extern "C" fn rl_tensor_free(tensor: *mut RlTensor) -> RlStatus {
    handles::free("rl_tensor_free", tensor)
}

/// A tensor's type and sizes.
#[repr(C)]
pub struct RlTensorInfo {
    /// The type of its elements.
    pub dtype: RlDType,
    /// How many of `shape` count.
    pub ndim: usize,
    /// The size of each dimension.
    pub shape: [usize; RL_MAX_NDIM],
    /// The size of all its elements.
    pub bytes: usize,
}

/// Describes a tensor.
#[unsafe(no_mangle)]
pub extern "C" fn rl_tensor_info(tensor: *const RlTensor, out: Option<&mut MaybeUninit<RlTensorInfo>>) -> RlStatus {
    give("rl_tensor_info", out, || {
        let tensor = get(tensor)?;
        Ok(RlTensorInfo {
            dtype: DTYPES.iter().take_while(|&&dtype| dtype != tensor.dtype()).count() as RlDType,
            ndim: tensor.ndim(),
            shape: std::array::from_fn(|dim| tensor.shape().get(dim).copied().unwrap_or(0)),
            bytes: tensor.numel().saturating_mul(tensor.dtype().size()),
        })
    })
}

/// Waits for the device, and copies the elements in row-major order to `data`, which is exactly their size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rl_tensor_read(tensor: *const RlTensor, data: *mut c_void, bytes: usize) -> RlStatus {
    call("rl_tensor_read", || {
        let (tensor, data) = (get(tensor)?, data.cast::<u8>());
        check_bytes(bytes, tensor.shape(), tensor.dtype())?;
        check_array("the data", data, bytes)?;
        let elements = match tensor.dtype() {
            DType::F32 => download::<f32>(&tensor),
            DType::F16 => download::<f16>(&tensor),
            DType::BF16 => download::<bf16>(&tensor),
            DType::I32 => download::<i32>(&tensor),
            DType::I64 => download::<i64>(&tensor),
            DType::I8 => download::<i8>(&tensor),
            _ => download::<u8>(&tensor),
        }?;
        // SAFETY: the elements are `bytes` long, and the caller vouches for that much room.
        unsafe { data.copy_from_nonoverlapping(elements.as_ptr(), bytes) };
        Ok(())
    })
}
