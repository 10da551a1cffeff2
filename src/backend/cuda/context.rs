//! A card's primary context with our streams in it, and the driver's errors.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUresult};

use crate::error::{Error, Result};

/// Calls a function of the driver, and names it in the error.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::backend::cuda::context::check(cudarc::driver::sys::$function($($argument),*), stringify!($function))
    };
}
pub(super) use call;

/// One of the driver's handles.
pub(super) struct Handle<T>(pub *mut T);

// SAFETY: the driver's objects belong to a context, not to a thread. Those that two threads may not use at once, graphs
// and cuBLAS's handle, are used only under the queue's lock.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

pub(super) struct Context {
    device: sys::CUdevice,
    handle: Handle<sys::CUctx_st>,
    /// The stream on which all work runs, and one that only records for graphs, so that the first is never in capture.
    streams: [Handle<sys::CUstream_st>; 2],
    /// Whether the card can allocate in stream order.
    pub has_pools: bool,
    /// Why the device can no longer be trusted, once it can't.
    lost: OnceLock<String>,
}

/// Keeps a context current on this thread.
pub(super) struct Current<'a>(PhantomData<(&'a Context, *mut c_void)>);

impl Context {
    pub fn new(device: sys::CUdevice, has_pools: bool) -> Result<Context> {
        let mut handle = null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, device)) }?;
        let streams = [Handle(null_mut()), Handle(null_mut())];
        let mut context = Context { device, handle: Handle(handle), streams, has_pools, lost: OnceLock::new() };
        for index in 0..2 {
            let (mut stream, current) = (null_mut(), context.enter()?);
            // An application's work on the default stream should neither wait for ours nor hold it up.
            let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            // SAFETY: the driver writes one handle.
            unsafe { call!(cuStreamCreate(&mut stream, flags)) }?;
            drop(current);
            context.streams[index] = Handle(stream);
        }
        Ok(context)
    }

    pub fn stream(&self) -> sys::CUstream {
        self.streams[0].0
    }

    pub fn capture_stream(&self) -> sys::CUstream {
        self.streams[1].0
    }

    /// Makes the context current, unless the device is lost.
    pub fn enter(&self) -> Result<Current<'_>> {
        self.check().and_then(|()| self.push())
    }

    pub fn check(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |reason| Err(Error::DeviceLost { reason: reason.clone() }))
    }

    fn push(&self) -> Result<Current<'_>> {
        // SAFETY: the context is retained until `self` is dropped.
        unsafe { call!(cuCtxPushCurrent_v2(self.handle.0)) }.map(|()| Current(PhantomData))
    }

    /// Destroys something of this context, even if the device is lost. There is nobody to tell of a failure.
    pub fn clean_up(&self, destroy: impl FnOnce() -> CUresult) {
        if let Ok(_current) = self.push() {
            destroy();
        }
    }

    /// Waits for all work on the stream. The context must be current.
    pub fn finish(&self) -> CUresult {
        // SAFETY: the stream lives as long as `self`.
        unsafe { sys::cuStreamSynchronize(self.stream()) }
    }

    pub fn lose(&self, error: Error) -> Error {
        let reason = || match error {
            Error::DeviceLost { reason } | Error::Backend { reason } => reason,
            other => other.to_string(),
        };
        Error::DeviceLost { reason: self.lost.get_or_init(reason).clone() }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        for stream in self.streams.iter().filter(|stream| !stream.0.is_null()) {
            // SAFETY: whatever uses a stream holds this context, so nothing does any more.
            self.clean_up(|| unsafe {
                sys::cuStreamSynchronize(stream.0);
                sys::cuStreamDestroy_v2(stream.0)
            });
        }
        // SAFETY: this undoes the retain in `new`.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        // SAFETY: this undoes a push on the same thread, and the driver writes one handle.
        unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
    }
}

pub(super) fn check(result: CUresult, function: &str) -> Result<()> {
    use CUresult::*;
    if result == CUDA_SUCCESS {
        return Ok(());
    }
    let mut text = null();
    // SAFETY: the driver writes the address of a string that it never frees, or null.
    let text = unsafe {
        sys::cuGetErrorString(result, &mut text);
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    let reason = format!("{function} gave {result:?}: {}", text.to_string_lossy());
    // After these the context is of no more use, and any call may report them.
    let fatal = matches!(
        result,
        CUDA_ERROR_ILLEGAL_ADDRESS
            | CUDA_ERROR_LAUNCH_TIMEOUT
            | CUDA_ERROR_LAUNCH_FAILED
            | CUDA_ERROR_ASSERT
            | CUDA_ERROR_HARDWARE_STACK_ERROR
            | CUDA_ERROR_ILLEGAL_INSTRUCTION
            | CUDA_ERROR_MISALIGNED_ADDRESS
            | CUDA_ERROR_INVALID_ADDRESS_SPACE
            | CUDA_ERROR_INVALID_PC
            | CUDA_ERROR_ECC_UNCORRECTABLE
    );
    Err(if fatal { Error::DeviceLost { reason } } else { Error::Backend { reason } })
}
