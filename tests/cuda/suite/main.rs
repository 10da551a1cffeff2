//! Tests of the CUDA back end that need no card. `scripts/test-cuda` runs them: `real_nvrtc` with NVIDIA's compiler on
//! the library path, and the others with the stand-in.

mod backend;
#[path = "../../../src/backend/cuda/libraries.rs"]
mod libraries;
#[path = "../../compiler/matrices.rs"]
mod matrices;
mod missing;
#[allow(dead_code)]
#[path = "../../../src/backend/cuda/nvrtc.rs"]
mod nvrtc;
mod products;
mod raw;
mod real_nvrtc;
mod semantics;
#[allow(dead_code)]
#[path = "../../../examples/workloads/steps.rs"]
mod steps;
mod strictness;
#[path = "../../../src/backend/cuda/translate/mod.rs"]
mod translate;

use std::ffi::{CString, c_char, c_long};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Tests take turns, since they share the stand-in's cards and counters.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The calls so far of one of the stand-in's functions.
fn count(name: &str) -> i64 {
    type Count = unsafe extern "C" fn(*const c_char) -> c_long;
    // SAFETY: this is the function's signature.
    unsafe {
        let function = cudarc::driver::sys::culib().get::<Count>(b"stand_in_count");
        function.expect("run these tests through scripts/test-cuda")(CString::new(name).unwrap().as_ptr())
    }
}

/// What `work` returns, and how often it called each of `names`.
fn counted<T, const N: usize>(names: [&str; N], work: impl FnOnce() -> rushlight::Result<T>) -> (T, [i64; N]) {
    let before = names.map(count);
    let result = work().unwrap();
    (result, std::array::from_fn(|index| count(names[index]) - before[index]))
}

/// Tensor cores multiply `f32` only as TF32.
fn with_all_matrices(builder: rushlight::DeviceBuilder) -> rushlight::DeviceBuilder {
    builder.allow_tf32(true)
}
