//! A kernel, a library product or a copy, with all that it needs to run at once or to be a node of a graph.

use std::ffi::{CString, c_void};
use std::ptr::{from_ref, null_mut};
use std::sync::Arc;

use cudarc::driver::sys;
use smallvec::SmallVec;

use super::blas::Gemm;
use super::context::{Context, Handle, call};
use super::memory::Allocation;
use super::translate::Translation;
use super::{backend_error, downcast};
use crate::backend::Dispatch;
use crate::error::Result;

/// What a [`Pipeline`](crate::backend::Pipeline) of this back end is.
pub(super) enum Launchable {
    Kernel(Kernel),
    Product(Gemm),
    Copy,
}

pub(super) struct Kernel {
    module: Handle<sys::CUmod_st>,
    function: Handle<sys::CUfunc_st>,
    block: [u32; 3],
    argument_bytes: usize,
    bindings: Vec<u32>,
    context: Arc<Context>,
}

#[derive(Clone)]
pub(super) struct Command {
    pub routine: Arc<Launchable>,
    pub inputs: Inputs,
}

/// What may differ between two runs of a routine.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Inputs {
    words: SmallVec<[u32; 32]>,
    /// Each an address and a size.
    buffers: SmallVec<[(u64, u32); 8]>,
    grid: [u32; 3],
}

impl Kernel {
    pub fn load(context: &Arc<Context>, cubin: &[u8], translation: &Translation) -> Result<Kernel> {
        let (_current, symbol) = (context.enter()?, CString::new(&*translation.symbol).map_err(backend_error)?);
        let mut module = null_mut();
        // SAFETY: the image is a whole cubin or PTX that ends in zero, and the driver writes one handle.
        unsafe { call!(cuModuleLoadData(&mut module, cubin.as_ptr().cast())) }?;
        let mut kernel = Kernel {
            module: Handle(module),
            function: Handle(null_mut()),
            block: translation.block,
            argument_bytes: translation.argument_bytes,
            bindings: translation.bindings.clone(),
            context: context.clone(),
        };
        // SAFETY: the module is loaded, and the driver writes one handle.
        unsafe { call!(cuModuleGetFunction(&mut kernel.function.0, module, symbol.as_ptr())) }?;
        Ok(kernel)
    }

    /// Calls `using` with the description of a launch, which points into `inputs`.
    pub fn describe<T>(&self, inputs: &Inputs, using: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> T) -> T {
        let mut parameters: SmallVec<[*const c_void; 32]> = SmallVec::new();
        parameters.extend((self.argument_bytes > 0).then(|| inputs.words.as_ptr().cast()));
        for (address, bytes) in &inputs.buffers {
            parameters.extend([from_ref(address).cast(), from_ref(bytes).cast()]);
        }
        using(&sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.function.0,
            gridDimX: inputs.grid[0],
            gridDimY: inputs.grid[1],
            gridDimZ: inputs.grid[2],
            blockDimX: self.block[0],
            blockDimY: self.block[1],
            blockDimZ: self.block[2],
            sharedMemBytes: 0,
            kernelParams: parameters.as_mut_ptr().cast(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        })
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: no launch uses the module once the stream has finished, and a graph holds the kernels of its nodes.
        self.context.clean_up(|| unsafe {
            self.context.finish();
            sys::cuModuleUnload(self.module.0)
        });
    }
}

impl Command {
    pub fn dispatch(dispatch: &Dispatch<'_>) -> Result<Command> {
        let routine: Arc<Launchable> =
            dispatch.pipeline.clone().downcast().map_err(|_| backend_error("a kernel belongs to another back end"))?;
        let buffer = |binding: u32| {
            let index = (binding as usize).wrapping_sub(1);
            let (memory, size) = (dispatch.buffers.get(index), dispatch.sizes.get(index));
            let memory = memory.ok_or_else(|| backend_error(format!("nothing is bound at binding {binding}")))?;
            downcast::<Allocation>(*memory).map(|memory| (memory.address, *size.unwrap_or(&memory.bytes) as u32))
        };
        let (bindings, words) = match &*routine {
            Launchable::Kernel(kernel) => (&kernel.bindings[..], kernel.argument_bytes.div_ceil(4)),
            Launchable::Product(_) | Launchable::Copy => (&[1, 2, 3, 4][..dispatch.buffers.len().min(4)], 2),
        };
        let buffers = bindings.iter().map(|&binding| buffer(binding)).collect::<Result<_>>()?;
        let mut inputs = Inputs { words: SmallVec::from_slice(dispatch.words), buffers, grid: dispatch.grid };
        inputs.words.resize(words, 0);
        Ok(Command { routine, inputs })
    }

    pub fn copy(routine: &Arc<Launchable>, from: &Allocation, to: &Allocation, bytes: u64) -> Result<Command> {
        let bytes = bytes.next_multiple_of(4);
        let buffers = [from, to].into_iter().map(|memory| Ok((memory.range(0..bytes)?, bytes as u32)));
        let inputs = Inputs { buffers: buffers.collect::<Result<_>>()?, ..Inputs::default() };
        Ok(Command { routine: routine.clone(), inputs })
    }

    /// Puts the command on a stream. The context must be current, and the queue's lock held.
    pub fn issue(&self, stream: sys::CUstream) -> Result<()> {
        let Inputs { words, buffers, .. } = &self.inputs;
        match &*self.routine {
            // SAFETY: the parameters are those that the translator declared, and our kernels stay within their buffers.
            Launchable::Kernel(kernel) => kernel.describe(&self.inputs, |launch| unsafe {
                call!(cuLaunchKernel(
                    launch.func,
                    launch.gridDimX,
                    launch.gridDimY,
                    launch.gridDimZ,
                    launch.blockDimX,
                    launch.blockDimY,
                    launch.blockDimZ,
                    launch.sharedMemBytes,
                    stream,
                    launch.kernelParams,
                    launch.extra,
                ))
            }),
            Launchable::Product(gemm) => gemm.issue(stream, buffers, words),
            // SAFETY: `copy` has checked both ranges.
            Launchable::Copy => unsafe {
                call!(cuMemcpyDtoDAsync_v2(buffers[1].0, buffers[0].0, buffers[0].1 as usize, stream))
            },
        }
    }
}
