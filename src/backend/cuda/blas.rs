//! Matrix products through cuBLAS.
//!
//! cuBLAS is column-major, and sees a row-major matrix as its transpose. So it is asked for `Cᵀ = Bᵀ Aᵀ`.

use std::ffi::{c_int, c_longlong, c_void};
use std::ptr::{from_ref, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use cudarc::cublas::sys::{self, cublasComputeType_t as Compute, cublasOperation_t as Operation, cudaDataType_t};
use cudarc::driver::sys::{CUstream, CUstream_st};

use super::backend_error;
use super::context::{Context, Handle};
use super::libraries::{files, functions};
use super::memory::Allocation;
use crate::backend::{Matrices, Product};
use crate::dtype::DType;
use crate::error::Result;

/// What NVIDIA recommends for its newest cards. With a workspace of ours, a captured product allocates nothing.
const WORKSPACE_BYTES: u64 = 32 << 20;

functions!(Cublas -> sys::cublasStatus_t {
    cublasCreate_v2(*mut sys::cublasHandle_t);
    cublasDestroy_v2(sys::cublasHandle_t);
    cublasSetMathMode(sys::cublasHandle_t, sys::cublasMath_t);
    cublasSetStream_v2(sys::cublasHandle_t, CUstream);
    cublasSetWorkspace_v2(sys::cublasHandle_t, *mut c_void, usize);
    cublasGemmStridedBatchedEx(
        sys::cublasHandle_t, Operation, Operation, c_int, c_int, c_int, *const c_void,
        *const c_void, cudaDataType_t, c_int, c_longlong,
        *const c_void, cudaDataType_t, c_int, c_longlong, *const c_void,
        *mut c_void, cudaDataType_t, c_int, c_longlong, c_int, Compute, sys::cublasGemmAlgo_t
    );
});

pub(super) struct Blas {
    cublas: Cublas,
    handle: Handle<sys::cublasContext>,
    /// The stream that the handle was last given.
    stream: AtomicPtr<CUstream_st>,
    workspace: Allocation,
    tf32: bool,
    context: Arc<Context>,
}

/// One shape of product, in cuBLAS's terms.
pub(super) struct Gemm {
    blas: Arc<Blas>,
    product: Product,
    /// Those of the operands and of the result.
    types: [cudaDataType_t; 2],
    compute: Compute,
}

impl Blas {
    /// The first version that starts, under a `driver` of that major version.
    pub fn load(context: &Arc<Context>, driver: i32, tf32: bool) -> Option<Blas> {
        files("cublas", driver, cfg!(windows)).iter().find_map(|file| Blas::start(Cublas::load(file)?, context, tf32))
    }

    fn start(cublas: Cublas, context: &Arc<Context>, tf32: bool) -> Option<Blas> {
        let _current = context.enter().ok()?;
        let (workspace, mut handle) = (Allocation::new(context, WORKSPACE_BYTES).ok()??, null_mut());
        // SAFETY: cuBLAS writes one handle, which belongs to the current context.
        check(unsafe { (cublas.cublasCreate_v2)(&mut handle) }).ok()?;
        let blas = Blas {
            cublas,
            handle: Handle(handle),
            stream: AtomicPtr::default(),
            workspace,
            tf32,
            context: context.clone(),
        };
        // Partial sums of a half-precision result stay in f32, as ours do.
        let mode = sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the handle is alive.
        check(unsafe { (cublas.cublasSetMathMode)(handle, mode) }).ok().map(|()| blas)
    }

    fn use_stream(&self, stream: CUstream) -> Result<()> {
        if self.stream.load(Relaxed) != stream {
            let (handle, workspace) = (self.handle.0, self.workspace.address as *mut c_void);
            self.stream.store(null_mut(), Relaxed);
            // SAFETY: the stream and the workspace outlive the handle. Setting a stream forgets the workspace.
            unsafe {
                check((self.cublas.cublasSetStream_v2)(handle, stream))?;
                check((self.cublas.cublasSetWorkspace_v2)(handle, workspace, WORKSPACE_BYTES as usize))?;
            }
            self.stream.store(stream, Relaxed);
        }
        Ok(())
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        self.context.clean_up(|| {
            let finished = self.context.finish();
            // SAFETY: nothing else holds the handle, and its work has finished.
            unsafe { (self.cublas.cublasDestroy_v2)(self.handle.0) };
            finished
        });
    }
}

impl Gemm {
    /// `None` for a product that is not of floats.
    pub fn new(blas: &Arc<Blas>, product: &Product) -> Option<Gemm> {
        let data_type = |dtype| match dtype {
            DType::F32 => Some(cudaDataType_t::CUDA_R_32F),
            DType::F16 => Some(cudaDataType_t::CUDA_R_16F),
            DType::BF16 => Some(cudaDataType_t::CUDA_R_16BF),
            _ => None,
        };
        let compute = match product.operands {
            DType::F32 if blas.tf32 => Compute::CUBLAS_COMPUTE_32F_FAST_TF32,
            _ => Compute::CUBLAS_COMPUTE_32F,
        };
        let types = [data_type(product.operands)?, data_type(product.result)?];
        Some(Gemm { blas: blas.clone(), product: *product, types, compute })
    }

    /// `buffers` are the addresses and sizes of `a`, `b` and the result, and `offsets` the first element of each. No
    /// tensor has more elements than an `i32` counts.
    pub fn issue(&self, stream: CUstream, buffers: &[(u64, u32)], offsets: &[u32]) -> Result<()> {
        let Product { rows, columns, depth, batch, a, b, operands, result } = self.product;
        let place = |index: usize, matrices: Matrices, [down, across]: [usize; 2], dtype: DType| {
            let (runs, run) = if matrices.transposed { (across, down) } else { (down, across) };
            let span = (batch - 1) * matrices.stride + (runs - 1) * matrices.pitch + run;
            let ((address, bytes), offset) = (buffers[index], offsets[index] as usize);
            if (offset + span) * dtype.size() > bytes as usize {
                return Err(backend_error("a matrix lies outside its buffer"));
            }
            Ok((address + (offset * dtype.size()) as u64) as *mut c_void)
        };
        let c = Matrices { transposed: false, pitch: columns, stride: rows * columns };
        let a_start = place(0, a, [rows, depth], operands)?;
        let b_start = place(1, b, [depth, columns], operands)?;
        let c_start = place(2, c, [rows, columns], result)?;
        let operation = |x: Matrices| if x.transposed { Operation::CUBLAS_OP_T } else { Operation::CUBLAS_OP_N };
        self.blas.use_stream(stream)?;
        // SAFETY: all three lie within their buffers. With a beta of zero the result's old contents are not read.
        check(unsafe {
            (self.blas.cublas.cublasGemmStridedBatchedEx)(
                self.blas.handle.0,
                operation(b),
                operation(a),
                columns as i32,
                rows as i32,
                depth as i32,
                from_ref(&1.0f32).cast(),
                b_start,
                self.types[0],
                b.pitch as i32,
                b.stride as i64,
                a_start,
                self.types[0],
                a.pitch as i32,
                a.stride as i64,
                from_ref(&0.0f32).cast(),
                c_start,
                self.types[1],
                columns as i32,
                c.stride as i64,
                batch as i32,
                self.compute,
                sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        })
    }
}

fn check(status: sys::cublasStatus_t) -> Result<()> {
    match status {
        sys::cublasStatus_t::CUBLAS_STATUS_SUCCESS => Ok(()),
        failure => Err(backend_error(format!("cuBLAS gave {failure:?}"))),
    }
}
