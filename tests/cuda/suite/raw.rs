//! The driver without the back end.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{from_ref, null, null_mut};
use std::sync::MutexGuard;

use cudarc::driver::sys::{CUresult::CUDA_SUCCESS, *};

use crate::nvrtc::Compiler;
use crate::translate::{Translation, translate};

/// The stand-in's first card, with its context current.
pub struct Card {
    pub stream: CUstream,
    _turn: MutexGuard<'static, ()>,
}

pub struct Kernel {
    pub module: CUmodule,
    pub function: CUfunction,
    pub translation: Translation,
}

/// An address and a size, as a kernel takes them.
pub type Span = (u64, u32);

#[track_caller]
pub fn ok(result: CUresult) {
    assert_eq!(result, CUDA_SUCCESS, "{}", reason(result));
}

pub fn reason(result: CUresult) -> String {
    let mut text = null();
    unsafe {
        cuGetErrorString(result, &mut text);
        CStr::from_ptr(text).to_string_lossy().into()
    }
}

/// What the driver writes through the pointer.
#[track_caller]
pub fn made<T>(make: impl FnOnce(*mut *mut T) -> CUresult) -> *mut T {
    let mut handle = null_mut();
    ok(make(&mut handle));
    handle
}

impl Card {
    pub fn new() -> Card {
        let _turn = crate::turn();
        crate::count("cuInit");
        unsafe {
            ok(cuInit(0));
            ok(cuCtxPushCurrent_v2(made(|context| cuDevicePrimaryCtxRetain(context, 0))));
            Card { stream: made(|stream| cuStreamCreate(stream, 1)), _turn }
        }
    }

    pub fn kernel(&self, wgsl: &str, trusted: bool) -> Kernel {
        let translation = translate("test", wgsl, trusted).unwrap_or_else(|refusal| panic!("{refusal}"));
        let compiled =
            Compiler::find((13, 0), 90).unwrap().compile(&translation.code).unwrap_or_else(|log| panic!("{log}"));
        let symbol = CString::new(&*translation.symbol).unwrap();
        let module = made(|module| unsafe { cuModuleLoadData(module, compiled.image.as_ptr().cast()) });
        Kernel { module, function: made(|f| unsafe { cuModuleGetFunction(f, module, symbol.as_ptr()) }), translation }
    }

    pub fn allocate(&self, words: usize) -> Span {
        let mut address = 0;
        ok(unsafe { cuMemAllocAsync(&mut address, 4 * words, self.stream) });
        (address, 4 * words as u32)
    }

    pub fn pinned(&self, words: &[u32]) -> *mut u32 {
        let host = made(|host| unsafe { cuMemHostAlloc(host, 4 * words.len(), 0) }).cast::<u32>();
        unsafe { host.copy_from(words.as_ptr(), words.len()) };
        host
    }

    pub fn buffer(&self, words: &[u32]) -> Span {
        let span = self.allocate(words.len());
        ok(unsafe { cuMemcpyHtoDAsync_v2(span.0, self.pinned(words).cast(), 4 * words.len(), self.stream) });
        span
    }

    pub fn finish(&self) -> CUresult {
        unsafe { cuStreamSynchronize(self.stream) }
    }

    pub fn read(&self, (address, bytes): Span) -> Vec<u32> {
        let host = self.pinned(&vec![0; bytes as usize / 4]);
        ok(unsafe { cuMemcpyDtoHAsync_v2(host.cast(), address, bytes as usize, self.stream) });
        ok(self.finish());
        unsafe { std::slice::from_raw_parts(host, bytes as usize / 4) }.to_vec()
    }

    /// `buffers` are those from binding 1 on.
    pub fn launch(&self, kernel: &Kernel, grid: [u32; 3], words: &[u32], buffers: &[Span]) -> CUresult {
        let ([x, y, z], mut parameters) = (kernel.translation.block, kernel.parameters(words, buffers));
        let parameters = parameters.as_mut_ptr();
        unsafe {
            cuLaunchKernel(kernel.function, grid[0], grid[1], grid[2], x, y, z, 0, self.stream, parameters, null_mut())
        }
    }
}

impl Kernel {
    pub fn parameters(&self, words: &[u32], buffers: &[Span]) -> Vec<*mut c_void> {
        assert!(4 * words.len() >= self.translation.argument_bytes);
        let spans = self.translation.bindings.iter().map(|&binding| &buffers[binding as usize - 1]);
        let arguments = (self.translation.argument_bytes > 0).then_some(words.as_ptr() as *mut c_void);
        arguments.into_iter().chain(spans.flat_map(|span| [from_ref(&span.0) as _, from_ref(&span.1) as _])).collect()
    }
}

/// The last release also clears a kernel's fault.
impl Drop for Card {
    fn drop(&mut self) {
        unsafe {
            cuCtxPopCurrent_v2(&mut null_mut());
            cuDevicePrimaryCtxRelease_v2(0);
        }
    }
}
