//! Compiles CUDA C++ for a card: to a cubin, which any driver of its major version takes, or for a card that is newer
//! than NVRTC to PTX, which the driver compiles if it is no older than NVRTC.
//!
//! This file depends only on `libraries.rs`, so that tests can build the two alone.

use std::ffi::{CString, c_char, c_int};
use std::ptr::{null, null_mut};

use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};

use super::libraries::{files, functions};

/// The first version of CUDA whose kernels take more than 4 KiB of parameters.
pub(crate) const OLDEST_VERSION: (i32, i32) = (12, 1);

const WHAT_TO_INSTALL: &str = "Install the CUDA toolkit or the Python package nvidia-cuda-nvrtc, and put the folder of \
                               its libraries on LD_LIBRARY_PATH (on Windows, PATH)";

functions!(Nvrtc -> nvrtcResult {
    nvrtcVersion(*mut c_int, *mut c_int);
    nvrtcGetNumSupportedArchs(*mut c_int);
    nvrtcGetSupportedArchs(*mut c_int);
    nvrtcCreateProgram(*mut nvrtcProgram, *const c_char, *const c_char, c_int, *const *const c_char, *const *const c_char);
    nvrtcCompileProgram(nvrtcProgram, c_int, *const *const c_char);
    nvrtcDestroyProgram(*mut nvrtcProgram);
    nvrtcGetProgramLogSize(nvrtcProgram, *mut usize);
    nvrtcGetProgramLog(nvrtcProgram, *mut c_char);
    nvrtcGetCUBINSize(nvrtcProgram, *mut usize);
    nvrtcGetCUBIN(nvrtcProgram, *mut c_char);
    nvrtcGetPTXSize(nvrtcProgram, *mut usize);
    nvrtcGetPTX(nvrtcProgram, *mut c_char);
});

pub(crate) struct Compiler {
    pub version: (i32, i32),
    pub options: [String; 4],
    /// Whether it has no cubins for the card.
    pub gives_ptx: bool,
    nvrtc: Nvrtc,
}

pub(crate) struct Compiled {
    /// What the driver loads: a cubin, or PTX that ends in zero.
    pub image: Vec<u8>,
    pub program: Compilation,
}

pub(crate) struct Compilation {
    handle: nvrtcProgram,
    nvrtc: Nvrtc,
}

impl Compiler {
    /// The best installed compiler for a `driver` of that version and a card's `architecture`, such as 90 for sm_90.
    pub fn find(driver: (i32, i32), architecture: i32) -> Result<Compiler, String> {
        let (mut for_ptx, mut refusals) = (None, Vec::new());
        for nvrtc in files("nvrtc", driver.0, cfg!(windows)).iter().filter_map(|file| Nvrtc::load(file)) {
            match Compiler::new(nvrtc, driver, architecture) {
                Ok(compiler) if compiler.gives_ptx => for_ptx = for_ptx.or(Some(compiler)),
                Ok(compiler) => return Ok(compiler),
                Err(refusal) if !refusals.contains(&refusal) => refusals.push(refusal),
                Err(_) => {}
            }
        }
        if refusals.is_empty() {
            refusals.push(format!("NVRTC 12 or 13, NVIDIA's run-time compiler, was not found. {WHAT_TO_INSTALL}"));
        }
        for_ptx.ok_or_else(|| refusals.join(". "))
    }

    fn new(nvrtc: Nvrtc, driver: (i32, i32), architecture: i32) -> Result<Compiler, String> {
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: NVRTC writes single numbers, and then as many as it has counted.
        let known = unsafe {
            check((nvrtc.nvrtcVersion)(&mut major, &mut minor))?;
            check((nvrtc.nvrtcGetNumSupportedArchs)(&mut count))?;
            let mut known = vec![0; count as usize];
            check((nvrtc.nvrtcGetSupportedArchs)(known.as_mut_ptr()))?;
            known
        };
        let version = (major, minor);
        let target = known.iter().copied().filter(|&target| target <= architecture).max();
        let target = target
            .ok_or_else(|| format!("NVRTC {major}.{minor} can't compile for sm_{architecture}. It knows {known:?}"))?;
        // A cubin also runs on later cards of its own generation.
        let gives_ptx = target / 10 < architecture / 10;
        if version < OLDEST_VERSION || major > driver.0 || (gives_ptx && version > driver) {
            return Err(format!(
                "NVRTC {major}.{minor} does not suit a driver for CUDA {}.{}: install one from 12.1 to {0}.{1}",
                driver.0, driver.1
            ));
        }
        let target = format!("--gpu-architecture={}_{target}", if gives_ptx { "compute" } else { "sm" });
        let options = [&target, "--std=c++17", "--disable-warnings", "--ptxas-options=-v"].map(String::from);
        Ok(Compiler { version, options, gives_ptx, nvrtc })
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
        let (nvrtc, mut handle) = (self.nvrtc, null_mut());
        // SAFETY: the strings end in zero, and there are no headers.
        check(unsafe {
            (nvrtc.nvrtcCreateProgram)(&mut handle, code.as_ptr(), c"kernel.cu".as_ptr(), 0, null(), null())
        })?;
        let program = Compilation { handle, nvrtc };
        // SAFETY: `addresses` points into `options`, which outlives the call.
        match unsafe { (nvrtc.nvrtcCompileProgram)(handle, addresses.len() as i32, addresses.as_ptr()) } {
            nvrtcResult::NVRTC_SUCCESS if self.gives_ptx => Ok(Compiled { image: program.ptx()?, program }),
            nvrtcResult::NVRTC_SUCCESS => {
                Ok(Compiled { image: program.output(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)?, program })
            }
            nvrtcResult::NVRTC_ERROR_BUILTIN_OPERATION_FAILURE => {
                Err(format!("NVRTC lacks its library of built-ins: {}. {WHAT_TO_INSTALL}", program.log()))
            }
            failure => Err(format!("NVRTC gave {failure:?}: {}", program.log())),
        }
    }
}

impl Compilation {
    pub fn log(&self) -> String {
        let log = self.output(self.nvrtc.nvrtcGetProgramLogSize, self.nvrtc.nvrtcGetProgramLog).unwrap_or_default();
        String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).into()
    }

    pub fn ptx(&self) -> Result<Vec<u8>, String> {
        self.output(self.nvrtc.nvrtcGetPTXSize, self.nvrtc.nvrtcGetPTX)
    }

    /// One of the compiler's outputs, through the pair of functions that measure and copy it.
    fn output(
        &self,
        measure: unsafe extern "C" fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        copy: unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>, String> {
        let mut len = 0;
        // SAFETY: the program is alive, and NVRTC writes as many bytes as it has measured.
        unsafe {
            check(measure(self.handle, &mut len))?;
            let mut bytes = vec![0u8; len];
            check(copy(self.handle, bytes.as_mut_ptr().cast()))?;
            Ok(bytes)
        }
    }
}

impl Drop for Compilation {
    fn drop(&mut self) {
        // SAFETY: nothing else holds the program.
        unsafe { (self.nvrtc.nvrtcDestroyProgram)(&mut self.handle) };
    }
}

fn check(result: nvrtcResult) -> Result<(), String> {
    if result == nvrtcResult::NVRTC_SUCCESS { Ok(()) } else { Err(format!("NVRTC gave {result:?}")) }
}
