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
use super::biased::CublasLt;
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
    lt: CublasLt,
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
    data_type: cudaDataType_t,
    compute: Compute,
}

/// One matrix of a call, as cuBLAS sees it.
#[derive(Clone, Copy)]
pub(super) struct Placed {
    pub address: u64,
    /// Its columns, which are runs of neighbours, the elements of each, and those from one to the next.
    pub runs: usize,
    pub run: usize,
    pub pitch: usize,
    pub transposed: bool,
}

impl Blas {
    /// The first version that starts, under a `driver` of that major version.
    pub fn load(context: &Arc<Context>, driver: i32, tf32: bool) -> Option<Blas> {
        let start = |file: &String| {
            Blas::start(Cublas::load(file)?, CublasLt::open(&file.replace("cublas", "cublasLt"))?, context, tf32)
        };
        files("cublas", driver, cfg!(windows)).iter().find_map(start)
    }

    fn start(cublas: Cublas, lt: CublasLt, context: &Arc<Context>, tf32: bool) -> Option<Blas> {
        let _current = context.enter().ok()?;
        let (workspace, mut handle) = (Allocation::new(context, WORKSPACE_BYTES).ok()??, null_mut());
        // SAFETY: cuBLAS writes one handle, which belongs to the current context.
        check(unsafe { (cublas.cublasCreate_v2)(&mut handle) }).ok()?;
        let blas = Blas {
            cublas,
            lt,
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
        let data_type = match product.dtype {
            DType::F32 => cudaDataType_t::CUDA_R_32F,
            DType::F16 => cudaDataType_t::CUDA_R_16F,
            DType::BF16 => cudaDataType_t::CUDA_R_16BF,
            _ => return None,
        };
        let compute = match product.dtype {
            DType::F32 if blas.tf32 => Compute::CUBLAS_COMPUTE_32F_FAST_TF32,
            _ => Compute::CUBLAS_COMPUTE_32F,
        };
        Some(Gemm { blas: blas.clone(), product: *product, data_type, compute })
    }

    /// `buffers` are addresses and sizes, and `offsets` first elements, as [`Product`] lists them. No tensor has more
    /// elements than an `i32` counts.
    pub fn issue(&self, stream: CUstream, buffers: &[(u64, u32)], offsets: &[u32]) -> Result<()> {
        let Product { rows, columns, depth, batch, a, b, dtype, has_bias } = self.product;
        let place = |index: usize, Matrices { transposed, pitch, stride }, [down, across]: [usize; 2]| {
            let (runs, run) = if transposed { (across, down) } else { (down, across) };
            let offset = offsets.get(index).map_or(0, |&offset| offset as usize);
            let end = offset + (batch - 1) * stride + (runs - 1) * pitch + run;
            match buffers.get(index) {
                Some(&(start, bytes)) if end * dtype.size() <= bytes as usize => {
                    Ok(Placed { address: start + (offset * dtype.size()) as u64, runs, run, pitch, transposed })
                }
                _ => Err(backend_error("a matrix lies outside its buffer")),
            }
        };
        let c = Matrices { transposed: false, pitch: columns, stride: rows * columns };
        let placed @ [first, second, result] =
            [place(1, b, [depth, columns])?, place(0, a, [rows, depth])?, place(2, c, [rows, columns])?];
        if has_bias {
            let (Blas { lt, handle, workspace, .. }, bias) = (&*self.blas, place(3, c, [1, columns])?.address);
            return lt.multiply(handle.0, (self.data_type, self.compute), placed, bias, workspace, stream);
        }
        self.blas.use_stream(stream)?;
        // SAFETY: all three lie within their buffers. With a beta of zero the result's old contents are not read.
        check(unsafe {
            (self.blas.cublas.cublasGemmStridedBatchedEx)(
                self.blas.handle.0,
                first.operation(),
                second.operation(),
                columns as i32,
                rows as i32,
                depth as i32,
                from_ref(&1.0f32).cast(),
                first.address as *const c_void,
                self.data_type,
                b.pitch as i32,
                b.stride as i64,
                second.address as *const c_void,
                self.data_type,
                a.pitch as i32,
                a.stride as i64,
                from_ref(&0.0f32).cast(),
                result.address as *mut c_void,
                self.data_type,
                columns as i32,
                c.stride as i64,
                batch as i32,
                self.compute,
                sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        })
    }
}

impl Placed {
    pub fn operation(&self) -> Operation {
        if self.transposed { Operation::CUBLAS_OP_T } else { Operation::CUBLAS_OP_N }
    }
}

pub(super) fn check(status: sys::cublasStatus_t) -> Result<()> {
    match status {
        sys::cublasStatus_t::CUBLAS_STATUS_SUCCESS => Ok(()),
        failure => Err(backend_error(format!("cuBLAS gave {failure:?}"))),
    }
}
