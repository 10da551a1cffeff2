//! A product with a bias, through cuBLASLt, which comes with cuBLAS and takes its handles.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::{from_ref, null_mut};

use cudarc::cublas::sys::{cublasComputeType_t, cublasHandle_t, cublasStatus_t, cudaDataType_t};
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::{self as Attribute, *};
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::{self as Wish, *};
use cudarc::cublaslt::sys::{
    cublasLtEpilogue_t, cublasLtMatmulAlgo_t, cublasLtMatmulHeuristicResult_t, cublasLtReductionScheme_t,
};
use cudarc::driver::sys::CUstream;

use super::backend_error;
use super::blas::{Placed, check};
use super::libraries::functions;
use super::memory::Allocation;
use crate::error::Result;

/// One of cuBLASLt's descriptions: of a product, of a matrix, or of what is wanted of an algorithm.
type Raw = *mut c_void;

functions!(Functions -> cublasStatus_t {
    cublasLtMatmulDescCreate(*mut Raw, cublasComputeType_t, cudaDataType_t);
    cublasLtMatmulDescSetAttribute(Raw, Attribute, *const c_void, usize);
    cublasLtMatmulDescDestroy(Raw);
    cublasLtMatrixLayoutCreate(*mut Raw, cudaDataType_t, u64, u64, i64);
    cublasLtMatrixLayoutDestroy(Raw);
    cublasLtMatmulPreferenceCreate(*mut Raw);
    cublasLtMatmulPreferenceSetAttribute(Raw, Wish, *const c_void, usize);
    cublasLtMatmulPreferenceDestroy(Raw);
    cublasLtMatmulAlgoGetHeuristic(
        cublasHandle_t, Raw, Raw, Raw, Raw, Raw, Raw, c_int, *mut cublasLtMatmulHeuristicResult_t, *mut c_int
    );
    cublasLtMatmul(
        cublasHandle_t, Raw, *const c_void, *const c_void, Raw, *const c_void, Raw, *const c_void, *const c_void, Raw,
        *mut c_void, Raw, *const cublasLtMatmulAlgo_t, *mut c_void, usize, CUstream
    );
});

pub(super) struct CublasLt(Functions);

/// A description, with the function that destroys it.
struct Description(Raw, unsafe extern "C" fn(Raw) -> cublasStatus_t);

impl Description {
    fn new(
        create: impl FnOnce(*mut Raw) -> cublasStatus_t,
        destroy: unsafe extern "C" fn(Raw) -> cublasStatus_t,
    ) -> Result<Description> {
        let mut raw = null_mut();
        check(create(&mut raw)).map(|()| Description(raw, destroy))
    }

    /// `value` must be of the type that `attribute` has.
    fn set<A>(
        &self,
        setter: unsafe extern "C" fn(Raw, A, *const c_void, usize) -> cublasStatus_t,
        attribute: A,
        value: impl Copy,
    ) -> Result<()> {
        // SAFETY: the description is alive, and the library copies so many bytes, or refuses their number.
        check(unsafe { setter(self.0, attribute, from_ref(&value).cast(), size_of_val(&value)) })
    }
}

impl Drop for Description {
    fn drop(&mut self) {
        // SAFETY: nothing else holds it, and work that is on a stream has copied what it needs.
        unsafe { self.1(self.0) };
    }
}

impl CublasLt {
    pub fn open(file: &str) -> Option<CublasLt> {
        Functions::load(file).map(CublasLt)
    }

    /// Puts `result = first second + bias` on a stream. The matrices must lie within their buffers, and `bias` must have a
    /// number for each of the result's rows.
    pub fn multiply(
        &self,
        handle: cublasHandle_t,
        (data_type, compute): (cudaDataType_t, cublasComputeType_t),
        matrices @ [first, second, result]: [Placed; 3],
        bias: u64,
        workspace: &Allocation,
        stream: CUstream,
    ) -> Result<()> {
        let lt = &self.0;
        // SAFETY: the library writes one handle.
        let create = |raw| unsafe { (lt.cublasLtMatmulDescCreate)(raw, compute, cudaDataType_t::CUDA_R_32F) };
        let (product, set) =
            (Description::new(create, lt.cublasLtMatmulDescDestroy)?, lt.cublasLtMatmulDescSetAttribute);
        product.set(set, CUBLASLT_MATMUL_DESC_TRANSA, first.operation())?;
        product.set(set, CUBLASLT_MATMUL_DESC_TRANSB, second.operation())?;
        product.set(set, CUBLASLT_MATMUL_DESC_EPILOGUE, cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS)?;
        product.set(set, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias)?;
        let [a, b, c] = matrices.map(|Placed { runs, run, pitch, .. }| {
            // SAFETY: the library writes one handle.
            let create =
                |raw| unsafe { (lt.cublasLtMatrixLayoutCreate)(raw, data_type, run as u64, runs as u64, pitch as i64) };
            Description::new(create, lt.cublasLtMatrixLayoutDestroy)
        });
        let (a, b, c, wishes) = (a?, b?, c?, self.wishes(matrices, workspace)?);

        let (mut found, mut count) = (MaybeUninit::<cublasLtMatmulHeuristicResult_t>::zeroed(), 0);
        // SAFETY: the descriptions are alive, and the library writes at most one result. All zeros are a valid one.
        let found = unsafe {
            let ask = lt.cublasLtMatmulAlgoGetHeuristic;
            check(ask(handle, product.0, a.0, b.0, c.0, c.0, wishes.0, 1, found.as_mut_ptr(), &mut count))?;
            found.assume_init()
        };
        if count == 0 {
            return Err(backend_error("cuBLASLt has no kernel for a product with a bias"));
        }
        // SAFETY: the caller has checked the addresses. With a beta of zero the result's old contents are not read.
        check(unsafe {
            (lt.cublasLtMatmul)(
                handle,
                product.0,
                from_ref(&1.0f32).cast(),
                first.address as *const c_void,
                a.0,
                second.address as *const c_void,
                b.0,
                from_ref(&0.0f32).cast(),
                result.address as *const c_void,
                c.0,
                result.address as *mut c_void,
                c.0,
                &found.algo,
                workspace.address as *mut c_void,
                workspace.bytes as usize,
                stream,
            )
        })
    }

    /// An algorithm must fit the workspace and the addresses, and keep its partial sums in `f32`.
    fn wishes(&self, [first, second, result]: [Placed; 3], workspace: &Allocation) -> Result<Description> {
        let (lt, set) = (&self.0, self.0.cublasLtMatmulPreferenceSetAttribute);
        // SAFETY: the library writes one handle.
        let create = |raw| unsafe { (lt.cublasLtMatmulPreferenceCreate)(raw) };
        let wishes = Description::new(create, lt.cublasLtMatmulPreferenceDestroy)?;
        wishes.set(set, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace.bytes)?;
        let in_f32 = cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
        wishes.set(set, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, in_f32)?;
        for (wish, matrix) in [
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, first),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, second),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, result),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, result),
        ] {
            wishes.set(set, wish, 1u32 << matrix.address.trailing_zeros().min(8))?;
        }
        Ok(wishes)
    }
}
