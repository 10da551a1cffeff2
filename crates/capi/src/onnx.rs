//! ONNX models.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;

use rushlight_onnx::{Dim, Loader, Model, TensorInfo};

use crate::boundary::{array, call, check_array, give, make, text};
use crate::device::{self, RlDevice};
use crate::handles::{self, Handle, get};
use crate::status::{Failure, Result, RlStatus};
use crate::tensor::{DTYPES, RL_MAX_NDIM, RlDType, RlTensor, dtype_of};

/// A model from an ONNX file, on a device.
pub struct RlOnnx;

impl Handle for RlOnnx {
    type Object = Arc<Loaded>;
    const KIND: &str = "ONNX model";
}

/// As the precision of a model, the dtypes that its file has.
pub const RL_FILE_PRECISION: RlDType = 255;

pub(crate) struct Loaded {
    model: Model,
    inputs: Vec<Names>,
    outputs: Vec<Names>,
}

/// The texts that an `RlOnnxInfo` points to.
struct Names {
    own: CString,
    dims: Vec<Option<CString>>,
}

/// An input or an output of a model. Its texts last as long as the model.
#[repr(C)]
pub struct RlOnnxInfo {
    /// Its name in the file.
    pub name: *const c_char,
    /// The type of its elements.
    pub dtype: RlDType,
    /// How many of `shape` count, or -1 if the file doesn't say.
    pub ndim: isize,
    /// The size of each dimension, or -1 for one that may vary.
    pub shape: [i64; RL_MAX_NDIM],
    /// The name of each dimension that may vary, or null.
    pub dim_names: [*const c_char; RL_MAX_NDIM],
}

impl Names {
    fn new(info: &TensorInfo) -> Names {
        let c_text = |name: &str| CString::new(name).unwrap_or_default();
        let name = |dim: &Dim| if let Dim::Named(name) = dim { Some(c_text(name)) } else { None };
        Names { own: c_text(&info.name), dims: info.shape.iter().flatten().map(name).collect() }
    }
}

fn loader(precision: RlDType) -> Result<Loader<'static>> {
    Ok(if precision == RL_FILE_PRECISION { Model::loader() } else { Model::loader().precision(dtype_of(precision)?) })
}

fn loaded(model: Model) -> Arc<Loaded> {
    let [inputs, outputs] = [model.inputs(), model.outputs()].map(|infos| infos.iter().map(Names::new).collect());
    Arc::new(Loaded { model, inputs, outputs })
}

/// Loads an ONNX file, with any files of weights beside it. `precision` is `RL_FILE_PRECISION`, or the float dtype for its
/// products, convolutions and attention.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rl_onnx_load(
    device: *const RlDevice,
    path: *const c_char,
    precision: RlDType,
    out: Option<&mut MaybeUninit<*mut RlOnnx>>,
) -> RlStatus {
    // SAFETY: the caller's promise.
    let path = unsafe { text("the path", path) };
    make("rl_onnx_load", out, || Ok(loaded(loader(precision)?.load(path?, &device::get(device)?)?)))
}

/// Loads the `bytes` of an ONNX file at `data`, which it doesn't keep.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rl_onnx_load_bytes(
    device: *const RlDevice,
    data: *const c_void,
    bytes: usize,
    precision: RlDType,
    out: Option<&mut MaybeUninit<*mut RlOnnx>>,
) -> RlStatus {
    // SAFETY: the caller's promise.
    let data = unsafe { array("the data", data.cast::<u8>(), bytes) };
    make("rl_onnx_load_bytes", out, || Ok(loaded(loader(precision)?.load_bytes(data?, &device::get(device)?)?)))
}

/// Frees the handle, which may be null.
#[unsafe(no_mangle)]
pub extern "C" fn rl_onnx_free(model: *mut RlOnnx) -> RlStatus {
    handles::free("rl_onnx_free", model)
}

/// How many inputs it takes.
#[unsafe(no_mangle)]
pub extern "C" fn rl_onnx_input_count(model: *const RlOnnx, out: Option<&mut MaybeUninit<usize>>) -> RlStatus {
    give("rl_onnx_input_count", out, || Ok(get(model)?.inputs.len()))
}

/// How many outputs it gives.
#[unsafe(no_mangle)]
pub extern "C" fn rl_onnx_output_count(model: *const RlOnnx, out: Option<&mut MaybeUninit<usize>>) -> RlStatus {
    give("rl_onnx_output_count", out, || Ok(get(model)?.outputs.len()))
}

fn describe(infos: &[TensorInfo], names: &[Names], index: usize) -> Result<RlOnnxInfo> {
    let missing = || Failure::invalid(format!("it has {}, and none is number {index}", infos.len()));
    let (info, names) = infos.get(index).zip(names.get(index)).ok_or_else(missing)?;
    let dims = info.shape.as_deref().filter(|dims| dims.len() <= RL_MAX_NDIM);
    let size =
        |dim: usize| if let Some(Dim::Fixed(size)) = dims.and_then(|dims| dims.get(dim)) { *size as i64 } else { -1 };
    let name = |dim: usize| names.dims.get(dim).and_then(Option::as_ref).map_or(std::ptr::null(), |name| name.as_ptr());
    Ok(RlOnnxInfo {
        name: names.own.as_ptr(),
        dtype: DTYPES.iter().position(|dtype| *dtype == info.dtype).unwrap_or(0) as RlDType,
        ndim: dims.map_or(-1, |dims| dims.len() as isize),
        shape: std::array::from_fn(size),
        dim_names: std::array::from_fn(name),
    })
}

/// Describes an input, counted from 0.
#[unsafe(no_mangle)]
pub extern "C" fn rl_onnx_input(
    model: *const RlOnnx,
    index: usize,
    out: Option<&mut MaybeUninit<RlOnnxInfo>>,
) -> RlStatus {
    give("rl_onnx_input", out, || get(model).and_then(|loaded| describe(loaded.model.inputs(), &loaded.inputs, index)))
}

/// Describes an output, counted from 0.
#[unsafe(no_mangle)]
pub extern "C" fn rl_onnx_output(
    model: *const RlOnnx,
    index: usize,
    out: Option<&mut MaybeUninit<RlOnnxInfo>>,
) -> RlStatus {
    give("rl_onnx_output", out, || {
        get(model).and_then(|loaded| describe(loaded.model.outputs(), &loaded.outputs, index))
    })
}

/// Runs it on named inputs, and stores a new handle in `outputs` for each of `output_names`. The work is queued, and
/// `rl_tensor_read` waits for it. No gradients are recorded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rl_onnx_run(
    model: *const RlOnnx,
    input_names: *const *const c_char,
    inputs: *const *const RlTensor,
    input_count: usize,
    output_names: *const *const c_char,
    outputs: *mut *mut RlTensor,
    output_count: usize,
) -> RlStatus {
    call("rl_onnx_run", || {
        let names = |what: &str, start, count| {
            // SAFETY: the caller's promise, for the list and for each text in it.
            unsafe {
                array(what, start, count)?.iter().map(|&name| text("a name", name)).collect::<Result<Vec<&str>>>()
            }
        };
        let (input_names, wanted) =
            (names("input_names", input_names, input_count)?, names("output_names", output_names, output_count)?);
        // SAFETY: the caller's promise.
        let inputs = unsafe { array("inputs", inputs, input_count) }?
            .iter()
            .map(|&input| get(input))
            .collect::<Result<Vec<_>>>()?;
        check_array("outputs", outputs, output_count)?;
        let results = get(model)?.model.run(input_names.into_iter().zip(inputs))?;
        let results = wanted.into_iter().map(|name| results.get(name)).collect::<rushlight::Result<Vec<_>>>()?;
        for (index, result) in results.into_iter().enumerate() {
            // SAFETY: it is not null, and the caller vouches for room for `output_count`.
            unsafe { outputs.add(index).write(handles::insert::<RlTensor>(result.clone())) };
        }
        Ok(())
    })
}
