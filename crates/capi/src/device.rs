//! Devices and scopes.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;

use rushlight::{Device, compile, no_grad};

use crate::boundary::{call, give, make};
use crate::handles::{self, Handle};
use crate::status::{Failure, Result, RlStatus};

/// A GPU, or a software adapter.
pub struct RlDevice;

impl Handle for RlDevice {
    type Object = (Device, Arc<CString>);
    const KIND: &str = "device";
}

pub(crate) fn get(device: *const RlDevice) -> Result<Device> {
    Ok(handles::get(device)?.0)
}

/// Opens the best adapter. `WGPU_BACKEND`, `WGPU_ADAPTER_NAME` and `RUSHLIGHT_DEVICE` choose another.
#[unsafe(no_mangle)]
pub extern "C" fn rl_device_new(out: Option<&mut MaybeUninit<*mut RlDevice>>) -> RlStatus {
    make("rl_device_new", out, || {
        let device = Device::new()?;
        let name = CString::new(device.info().to_string()).unwrap_or_default();
        Ok((device, name.into()))
    })
}

/// Frees the handle, which may be null. The device stays open while it has tensors.
#[unsafe(no_mangle)]
pub extern "C" fn rl_device_free(device: *mut RlDevice) -> RlStatus {
    handles::free("rl_device_free", device)
}

/// The adapter's name and driver, which is valid until the handle is freed.
#[unsafe(no_mangle)]
pub extern "C" fn rl_device_name(device: *const RlDevice, out: Option<&mut MaybeUninit<*const c_char>>) -> RlStatus {
    give("rl_device_name", out, || Ok(handles::get(device)?.1.as_ptr()))
}

/// Restarts the generator that random tensors, new layers and dropout use.
#[unsafe(no_mangle)]
pub extern "C" fn rl_device_seed(device: *const RlDevice, seed: u64) -> RlStatus {
    call("rl_device_seed", || get(device).map(|device| device.manual_seed(seed)))
}

/// Waits until the device has finished its work, and reports what went wrong in it.
#[unsafe(no_mangle)]
pub extern "C" fn rl_device_synchronize(device: *const RlDevice) -> RlStatus {
    call("rl_device_synchronize", || Ok(get(device)?.synchronize()?))
}

/// The body of a scope. It must return, and not leave by `longjmp` or an exception.
pub type RlBody = Option<unsafe extern "C" fn(context: *mut c_void) -> i32>;

type Scope = fn(&mut dyn FnMut() -> rushlight::Result<()>) -> rushlight::Result<()>;

/// `body` must be safe to call with `context`.
unsafe fn scoped(function: &str, scope: Scope, body: RlBody, context: *mut c_void) -> i32 {
    let mut returned = 0;
    let status = call(function, || {
        let body = body.ok_or_else(|| Failure::invalid("the body is null"))?;
        Ok(scope(&mut || {
            // SAFETY: the caller's promise.
            returned = unsafe { body(context) };
            Ok(())
        })?)
    });
    if returned == 0 { status as i32 } else { returned }
}

/// Calls `body(context)` with its tensor work held back and fused, and returns what it returns, or else an `RlStatus`.
///
/// The work means what it means outside. Free a handle inside the body if you can: what nothing holds is never stored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rl_compile(body: RlBody, context: *mut c_void) -> i32 {
    // SAFETY: the caller's promise.
    unsafe { scoped("rl_compile", |body| compile(body), body, context) }
}

/// Calls `body(context)` without recording gradients, and returns what it returns, or else an `RlStatus`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rl_no_grad(body: RlBody, context: *mut c_void) -> i32 {
    // SAFETY: the caller's promise.
    unsafe { scoped("rl_no_grad", |body| no_grad(body), body, context) }
}
