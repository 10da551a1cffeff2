//! What every function does at the boundary: it checks pointers, and lets no panic out.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::handles::{self, Handle};
use crate::status::{Failure, Result, RlStatus};

pub fn call(function: &str, body: impl FnOnce() -> Result<()>) -> RlStatus {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Failure {
            status: RlStatus::RlFailed,
            message: format!("an internal error: {}", text.unwrap_or("unknown")),
        })
    });
    outcome.map_or_else(|failure| failure.report(function), |()| RlStatus::RlOk)
}

/// Stores what `body` gives. `out` is checked first, so that a null one changes nothing.
pub fn give<T>(function: &str, out: Option<&mut MaybeUninit<T>>, body: impl FnOnce() -> Result<T>) -> RlStatus {
    call(function, || {
        out.ok_or_else(|| Failure::invalid("the pointer for the result is null"))
            .and_then(|out| body().map(|value| _ = out.write(value)))
    })
}

/// Stores a new handle to what `body` gives.
pub fn make<H: Handle>(
    function: &str,
    out: Option<&mut MaybeUninit<*mut H>>,
    body: impl FnOnce() -> Result<H::Object>,
) -> RlStatus {
    give(function, out, || body().map(handles::insert))
}

pub fn check_array<T>(name: &str, start: *const T, len: usize) -> Result<()> {
    match () {
        () if len > isize::MAX as usize / size_of::<T>() => {
            Err(Failure::invalid(format!("{name} can't be {len} long")))
        }
        () if len > 0 && (start.is_null() || !start.is_aligned()) => {
            Err(Failure::invalid(format!("{name} is null or misaligned")))
        }
        () => Ok(()),
    }
}

/// `start` must be null, or valid for `len` items during the call.
pub unsafe fn array<'a, T>(name: &str, start: *const T, len: usize) -> Result<&'a [T]> {
    check_array(name, start, len)?;
    // SAFETY: it is not null, and the caller vouches for the rest.
    Ok(if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } })
}

/// Like [`array`], for a shape. A wild `ndim` is refused before anything is read.
pub unsafe fn sizes<'a, T>(start: *const T, ndim: usize) -> Result<&'a [T]> {
    if ndim > crate::tensor::RL_MAX_NDIM {
        return Err(Failure::invalid(format!("a tensor has at most 8 dimensions, not {ndim}")));
    }
    // SAFETY: the caller's promise.
    unsafe { array("the shape", start, ndim) }
}

/// `start` must be null, or a string that ends in a zero.
pub unsafe fn text<'a>(name: &str, start: *const c_char) -> Result<&'a str> {
    check_array(name, start, 1)?;
    // SAFETY: it is not null, and the caller vouches for the rest.
    unsafe { CStr::from_ptr(start) }.to_str().map_err(|_| Failure::invalid(format!("{name} is not UTF-8")))
}

/// The item of `choices` that a constant stands for.
pub fn choose<T: Copy>(kind: &str, choices: &[T], constant: u32) -> Result<T> {
    choices.get(constant as usize).copied().ok_or_else(|| Failure::invalid(format!("{constant} is no {kind}")))
}
