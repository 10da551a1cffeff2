//! Compiles CUDA C++ to a cubin. A driver refuses PTX from a newer NVRTC, but takes any cubin of its major version.
//!
//! This file depends on nothing else in the crate, so that tests can build it alone.

use std::ffi::{CString, c_char};
use std::ptr::{null, null_mut};

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};

const WHAT_TO_INSTALL: &str = "Install the CUDA toolkit or the Python package nvidia-cuda-nvrtc, and put the folder of \
                               its libraries on LD_LIBRARY_PATH (on Windows, PATH)";

pub(crate) struct Compiler {
    pub version: (i32, i32),
    pub options: [String; 4],
}

pub(crate) struct Compiled {
    pub cubin: Vec<u8>,
    pub program: Program,
}

pub(crate) struct Program(pub nvrtcProgram);

impl Compiler {
    /// A compiler for a card's `architecture`, such as 90 for sm_90.
    pub fn new(architecture: i32) -> Result<Compiler, String> {
        // SAFETY: this loads NVIDIA's library and looks up a name. cudarc would panic on a call if either were missing.
        if !unsafe { sys::is_culib_present() && sys::culib().get::<*const ()>(b"nvrtcGetSupportedArchs").is_ok() } {
            return Err(format!("NVRTC 12 or 13, NVIDIA's run-time compiler, was not found. {WHAT_TO_INSTALL}"));
        }
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: NVRTC writes single numbers, and then as many as it has counted.
        let known = unsafe {
            check(sys::nvrtcVersion(&mut major, &mut minor))?;
            check(sys::nvrtcGetNumSupportedArchs(&mut count))?;
            let mut known = vec![0; count as usize];
            check(sys::nvrtcGetSupportedArchs(known.as_mut_ptr()))?;
            known
        };
        // A cubin also runs on later cards of its own generation.
        let runs = |&target: &i32| target / 10 == architecture / 10 && target <= architecture;
        let target =
            known.iter().copied().filter(runs).max().ok_or_else(|| {
                format!("NVRTC {major}.{minor} can't compile for sm_{architecture}. It knows {known:?}")
            })?;
        let options =
            [&format!("--gpu-architecture=sm_{target}"), "--std=c++17", "--disable-warnings", "--ptxas-options=-v"]
                .map(String::from);
        Ok(Compiler { version: (major, minor), options })
    }

    /// ptxas will spill a few registers to fit one more block on a multiprocessor. A kernel that it does that to is
    /// compiled again, with the word that one block is enough. To say so for all would cost the others occupancy.
    pub fn compile(&self, code: &str) -> Result<Compiled, String> {
        let compiled = self.compile_once(code)?;
        let spills = compiled
            .program
            .log()
            .lines()
            .any(|line| line.contains("spill") && !line.contains(" 0 bytes spill stores"));
        match code.rsplit_once("__launch_bounds__(").filter(|_| spills) {
            Some((head, rest)) => {
                self.compile_once(&format!("{head}__launch_bounds__({}", rest.replacen(')', ", 1)", 1)))
            }
            None => Ok(compiled),
        }
    }

    fn compile_once(&self, code: &str) -> Result<Compiled, String> {
        let text = |text: &str| CString::new(text).map_err(|error| error.to_string());
        let options = self.options.iter().map(|option| text(option));
        let (code, options) = (text(code)?, options.collect::<Result<Vec<_>, _>>()?);
        let addresses: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let mut handle = null_mut();
        // SAFETY: the strings end in zero, and there are no headers.
        check(unsafe {
            sys::nvrtcCreateProgram(&mut handle, code.as_ptr(), c"kernel.cu".as_ptr(), 0, null(), null())
        })?;
        let program = Program(handle);
        // SAFETY: `addresses` points into `options`, which outlives the call.
        match unsafe { sys::nvrtcCompileProgram(handle, addresses.len() as i32, addresses.as_ptr()) } {
            nvrtcResult::NVRTC_SUCCESS => {
                Ok(Compiled { cubin: program.output(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)?, program })
            }
            nvrtcResult::NVRTC_ERROR_BUILTIN_OPERATION_FAILURE => {
                Err(format!("NVRTC lacks its library of built-ins: {}. {WHAT_TO_INSTALL}", program.log()))
            }
            failure => Err(format!("NVRTC gave {failure:?}: {}", program.log())),
        }
    }
}

impl Program {
    pub fn log(&self) -> String {
        let log = self.output(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog).unwrap_or_default();
        String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).into()
    }

    /// One of the compiler's outputs, through the pair of functions that measure and copy it.
    pub fn output(
        &self,
        measure: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        copy: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>, String> {
        let mut len = 0;
        // SAFETY: the program is alive, and NVRTC writes as many bytes as it has measured.
        unsafe {
            check(measure(self.0, &mut len))?;
            let mut bytes = vec![0u8; len];
            check(copy(self.0, bytes.as_mut_ptr().cast()))?;
            Ok(bytes)
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: nothing else holds the program.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

fn check(result: nvrtcResult) -> Result<(), String> {
    if result == nvrtcResult::NVRTC_SUCCESS { Ok(()) } else { Err(format!("NVRTC gave {result:?}")) }
}
