// The part of cuBLAS that the back end calls. Matrices are column-major.
//
// cuBLAS's header comes only with the whole library, so these constants are checked by the tests, through cudarc's.

#include <library_types.h>

#include "stand_in.h"

namespace {

enum Status { SUCCESS = 0, NOT_INITIALIZED = 1, INVALID_VALUE = 7, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };
enum { OP_N = 0, OP_T = 1 };
enum { COMPUTE_32F = 68, COMPUTE_32F_FAST_TF32 = 77 };
enum { TF32_TENSOR_OP_MATH = 3, DISALLOW_REDUCED_PRECISION_REDUCTION = 16 };

struct Blas : Object {
    CUstream stream = nullptr;
    CUdeviceptr workspace = 0;
    size_t workspace_bytes = 0;
    int math = 0;
};

Status blas_api(const char* name, Needs needs, const std::function<void()>& body) {
    switch (api(name, needs, body)) {
        case CUDA_SUCCESS: return SUCCESS;
        case CUDA_ERROR_INVALID_VALUE: return INVALID_VALUE;
        case CUDA_ERROR_NOT_SUPPORTED: return NOT_SUPPORTED;
        case CUDA_ERROR_INVALID_HANDLE: return NOT_INITIALIZED;
        default: return EXECUTION_FAILED;
    }
}

// A batch of matrices as they are stored, before any transposition.
struct Matrices {
    const void* start;
    cudaDataType type;
    long rows, columns, leading, stride;

    size_t element_bytes() const { return type == CUDA_R_32F ? 4 : 2; }
    char* at(long batch, long row, long column) const {
        return (char*)start + (batch * stride + column * leading + row) * element_bytes();
    }

    void check(long batches, CUresult code) const {
        check_memory(CUdeviceptr(start), at(batches - 1, rows, columns - 1) - at(0, 0, 0), false, code);
    }

    float read(long batch, long row, long column) const {
        unsigned bits = 0;
        memcpy(&bits, at(batch, row, column), element_bytes());
        return type == CUDA_R_16F ? float_from_bits16(bits) : __builtin_bit_cast(float, type == CUDA_R_16BF ? bits << 16 : bits);
    }

    void write(long batch, long row, long column, float x) const {
        unsigned bits = __builtin_bit_cast(unsigned, x);
        if (type == CUDA_R_16F) bits = bits16_from_float(x);
        if (type == CUDA_R_16BF) bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
        memcpy(at(batch, row, column), &bits, element_bytes());
    }

    // One matrix as dense runs along the axis that is summed, which is that of its rows if `down`.
    std::vector<float> runs(long batch, bool down, bool tf32) const {
        std::vector<float> dense(rows * columns);
        for (long column = 0; column < columns; column++) {
            for (long row = 0; row < rows; row++) {
                float x = read(batch, row, column);
                if (tf32 && x == x) x = __builtin_bit_cast(float, (__builtin_bit_cast(unsigned, x) + 0x1000) & ~0x1fffu);
                dense[down ? column * rows + row : row * columns + column] = x;
            }
        }
        return dense;
    }
};

// Gives `take` the row, the column and the sum of each result.
void multiply(const Matrices& a, int op_a, const Matrices& b, int op_b, long batch, bool tf32, const std::function<void(long, long, float)>& take) {
    const auto left = a.runs(batch, op_a == OP_T, tf32), right = b.runs(batch, op_b == OP_N, tf32);
    const long k = op_a == OP_N ? a.columns : a.rows, m = left.size() / k, n = right.size() / k;
    for (long j = 0; j < n; j++) {
        for (long i = 0; i < m; i++) {
            // In an order of its own, as cuBLAS has.
            float sums[4] = {};
            const float *x = left.data() + i * k, *y = right.data() + j * k;
            for (long d = 0; d < k; d++) sums[d % 4] += x[d] * y[d];
            take(i, j, (sums[0] + sums[1]) + (sums[2] + sums[3]));
        }
    }
}

}

extern "C" {

Status cublasCreate_v2(Blas** handle) {
    return blas_api(__func__, Needs::Unsafe, [&] { *handle = new Blas; });
}

Status cublasDestroy_v2(Blas* handle) {
    return blas_api(__func__, Needs::Unsafe, [&] { live(handle, "the handle")->destroy(); });
}

Status cublasSetMathMode(Blas* handle, int mode) {
    return blas_api(__func__, Needs::Context, [&] {
        live(handle, "the handle")->math = mode & ~DISALLOW_REDUCED_PRECISION_REDUCTION;
    });
}

// As documented, this also forgets the workspace.
Status cublasSetStream_v2(Blas* handle, CUstream stream) {
    return blas_api(__func__, Needs::Context, [&] {
        live(handle, "the handle")->stream = live(stream, "the stream");
        handle->workspace = 0;
    });
}

Status cublasSetWorkspace_v2(Blas* handle, void* workspace, size_t bytes) {
    return blas_api(__func__, Needs::Context, [&] {
        require(CUdeviceptr(workspace) % 256 == 0, CUDA_ERROR_INVALID_VALUE, "the workspace is not aligned to 256 bytes");
        live(handle, "the handle")->workspace = CUdeviceptr(workspace);
        handle->workspace_bytes = bytes;
    });
}

Status cublasGemmStridedBatchedEx(Blas* handle, int op_a, int op_b, int m, int n, int k, const void* alpha_place,
                                  const void* a_start, cudaDataType a_type, int lda, long long stride_a,
                                  const void* b_start, cudaDataType b_type, int ldb, long long stride_b,
                                  const void* beta_place, void* c_start, cudaDataType c_type, int ldc, long long stride_c,
                                  int batches, int compute, int) {
    return blas_api(__func__, Needs::Context, [&] {
        const Blas blas = *live(handle, "the handle");
        const bool is_new = blas.context->architecture >= 80;
        require(unsigned(op_a) <= OP_T && unsigned(op_b) <= OP_T, CUDA_ERROR_INVALID_VALUE, "an unknown operation");
        require(m > 0 && n > 0 && k > 0 && batches > 0, CUDA_ERROR_INVALID_VALUE, "a size is not positive");
        const bool known = a_type == CUDA_R_32F || a_type == CUDA_R_16F || (a_type == CUDA_R_16BF && is_new);
        require(known && b_type == a_type && (c_type == a_type || c_type == CUDA_R_32F) &&
                    (compute == COMPUTE_32F || (compute == COMPUTE_32F_FAST_TF32 && a_type == CUDA_R_32F)),
                CUDA_ERROR_NOT_SUPPORTED, "this card has no product of these types");
        const Matrices a{a_start, a_type, op_a == OP_N ? m : k, op_a == OP_N ? k : m, lda, stride_a};
        const Matrices b{b_start, b_type, op_b == OP_N ? k : n, op_b == OP_N ? n : k, ldb, stride_b};
        const Matrices c{c_start, c_type, m, n, ldc, stride_c};
        for (const Matrices& x : {a, b, c}) {
            require(x.leading >= x.rows, CUDA_ERROR_INVALID_VALUE, "a leading dimension is less than the rows that are stored");
            require(CUdeviceptr(x.start) % x.element_bytes() == 0, CUDA_ERROR_INVALID_VALUE, "a matrix is misaligned");
        }
        require(batches == 1 || stride_c >= long(ldc) * (n - 1) + m, CUDA_ERROR_INVALID_VALUE, "the results overlap");

        // Without a workspace cuBLAS allocates one, in the graph if it is being captured.
        if (live(blas.stream, "the handle's stream")->capture && !blas.workspace) blas.stream->capture->allocates = true;
        // Its kernels depend on alignment, so two captures of one shape may differ.
        if ((CUdeviceptr(a_start) | CUdeviceptr(b_start)) % 16 != 0) enqueue(blas.stream, [] {});
        const bool tf32 = is_new && a_type == CUDA_R_32F && (compute == COMPUTE_32F_FAST_TF32 || blas.math == TF32_TENSOR_OP_MATH);
        const float alpha = *(const float*)alpha_place, beta = *(const float*)beta_place;
        enqueue(blas.stream, [=] {
            require(handle->alive, CUDA_ERROR_LAUNCH_FAILED, "cuBLAS's handle was destroyed before its product ran");
            if (blas.workspace) check_memory(blas.workspace, blas.workspace_bytes, false, CUDA_ERROR_ILLEGAL_ADDRESS);
            for (const Matrices& x : {a, b, c}) x.check(batches, CUDA_ERROR_ILLEGAL_ADDRESS);
            for (long batch = 0; batch < batches && !is_dry(); batch++) {
                multiply(a, op_a, b, op_b, batch, tf32, [&](long i, long j, float sum) {
                    c.write(batch, i, j, beta == 0 ? alpha * sum : alpha * sum + beta * c.read(batch, i, j));
                });
            }
        });
    });
}

}
