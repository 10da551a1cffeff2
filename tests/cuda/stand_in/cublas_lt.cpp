// The part of cuBLASLt that the back end calls: one product with a bias. It builds on cublas.cpp.

namespace {

enum { TRANSA = 3, TRANSB = 4, EPILOGUE = 7, BIAS_POINTER = 8, EPILOGUE_BIAS = 4 };
enum { MAX_WORKSPACE_BYTES = 1, REDUCTION_SCHEME_MASK = 3, MIN_ALIGNMENT_A = 5, REDUCTION_IN_COMPUTE_TYPE = 2 };

// A product's description, or an algorithm's.
struct Attributes : Object {
    int compute = 0;
    std::map<int, unsigned long> values;

    unsigned long get(int name, unsigned long otherwise) const { return values.count(name) ? values.at(name) : otherwise; }

    // Only the attribute `wide` has eight bytes.
    void set(int name, const void* value, size_t bytes, int wide) {
        require(bytes == (name == wide ? 8u : 4u), CUDA_ERROR_INVALID_VALUE, "an attribute has the wrong size");
        memcpy(&(values[name] = 0), value, bytes);
    }
};

struct Layout : Object {
    Matrices matrices;

    Matrices at(const void* start) const {
        Matrices placed = matrices;
        placed.start = start;
        return placed;
    }
};

// What an algorithm counts on: the alignment of each of the four matrices, and its workspace.
struct Algorithm { unsigned long alignments[4], workspace_bytes, unused[3]; };
struct Heuristic { Algorithm algorithm; size_t workspace_bytes; int state; float waves; int reserved[4]; };

template <class T> Status destroy_description(const char* name, T* description) {
    return blas_api(name, Needs::Context, [&] { live(description, "the description")->destroy(); });
}

}

extern "C" {

Status cublasLtMatmulDescCreate(Attributes** product, int compute, cudaDataType scale) {
    return blas_api(__func__, Needs::Context, [&] {
        require(scale == CUDA_R_32F, CUDA_ERROR_NOT_SUPPORTED, "alpha and beta are not f32");
        (*product = new Attributes)->compute = compute;
    });
}

Status cublasLtMatmulPreferenceCreate(Attributes** wishes) {
    return blas_api(__func__, Needs::Context, [&] { *wishes = new Attributes; });
}

Status cublasLtMatrixLayoutCreate(Layout** layout, cudaDataType type, unsigned long rows, unsigned long columns, long leading) {
    return blas_api(__func__, Needs::Context, [&] {
        require(leading >= long(rows), CUDA_ERROR_INVALID_VALUE, "a leading dimension is less than the rows that are stored");
        (*layout = new Layout)->matrices = {nullptr, type, long(rows), long(columns), leading, 0};
    });
}

Status cublasLtMatmulDescSetAttribute(Attributes* product, int name, const void* value, size_t bytes) {
    return blas_api(__func__, Needs::Context, [&] { live(product, "the product")->set(name, value, bytes, BIAS_POINTER); });
}

Status cublasLtMatmulPreferenceSetAttribute(Attributes* wishes, int name, const void* value, size_t bytes) {
    return blas_api(__func__, Needs::Context, [&] { live(wishes, "the preference")->set(name, value, bytes, MAX_WORKSPACE_BYTES); });
}

Status cublasLtMatmulDescDestroy(Attributes* product) { return destroy_description(__func__, product); }
Status cublasLtMatmulPreferenceDestroy(Attributes* wishes) { return destroy_description(__func__, wishes); }
Status cublasLtMatrixLayoutDestroy(Layout* layout) { return destroy_description(__func__, layout); }

// The algorithm takes all that it is allowed, and by default that is an alignment of 256 bytes.
Status cublasLtMatmulAlgoGetHeuristic(Blas* handle, Attributes*, Layout*, Layout*, Layout*, Layout*, Attributes* wishes, int,
                                      Heuristic* found, int* count) {
    return blas_api(__func__, Needs::Context, [&] {
        live(handle, "the handle");
        require(live(wishes, "the preference")->get(REDUCTION_SCHEME_MASK, 7) == REDUCTION_IN_COMPUTE_TYPE,
                CUDA_ERROR_NOT_SUPPORTED, "partial sums may be rounded to the result's type");
        *found = {};
        for (int i = 0; i < 4; i++) found->algorithm.alignments[i] = wishes->get(MIN_ALIGNMENT_A + i, 256);
        found->workspace_bytes = found->algorithm.workspace_bytes = wishes->get(MAX_WORKSPACE_BYTES, 0);
        *count = 1;
    });
}

Status cublasLtMatmul(Blas* handle, Attributes* product, const void* alpha_place, const void* a_start, Layout* a_layout,
                      const void* b_start, Layout* b_layout, const void* beta_place, const void* c_start, Layout*, void* d_start,
                      Layout* d_layout, const Algorithm* algorithm, void* workspace, size_t workspace_bytes, CUstream stream) {
    return blas_api(__func__, Needs::Context, [&] {
        const bool is_new = live(handle, "the handle")->context->architecture >= 80;
        const int op_a = live(product, "the product")->get(TRANSA, OP_N), op_b = product->get(TRANSB, OP_N);
        const Matrices a = live(a_layout, "a layout")->at(a_start), b = live(b_layout, "a layout")->at(b_start);
        const Matrices d = live(d_layout, "a layout")->at(d_start);
        const Matrices bias{(void*)product->get(BIAS_POINTER, 0), d.type, d.rows, 1, d.rows, 0};
        const long sides[2][2] = {{a.rows, a.columns}, {b.rows, b.columns}};
        require(sides[0][op_a] == d.rows && sides[0][!op_a] == sides[1][op_b] && sides[1][!op_b] == d.columns,
                CUDA_ERROR_INVALID_VALUE, "the matrices' sizes don't fit");
        require(a.type == d.type && b.type == d.type && (d.type != CUDA_R_16BF || is_new) &&
                    product->get(EPILOGUE, 1) == EPILOGUE_BIAS && *(const float*)alpha_place == 1 && *(const float*)beta_place == 0,
                CUDA_ERROR_NOT_SUPPORTED, "this is not a product with a bias, of types that the card has");
        const void* starts[4] = {a_start, b_start, c_start, d_start};
        for (int i = 0; i < 4; i++) {
            require(CUdeviceptr(starts[i]) % algorithm->alignments[i] == 0, CUDA_ERROR_INVALID_VALUE, "a matrix is misaligned");
        }
        require(workspace_bytes >= algorithm->workspace_bytes, CUDA_ERROR_INVALID_VALUE, "the workspace is too small");
        const bool tf32 = is_new && product->compute == COMPUTE_32F_FAST_TF32;
        enqueue(live(stream, "the stream"), [=] {
            check_memory(CUdeviceptr(workspace), workspace_bytes, false, CUDA_ERROR_ILLEGAL_ADDRESS);
            for (const Matrices& x : {a, b, d, bias}) x.check(1, CUDA_ERROR_ILLEGAL_ADDRESS);
            if (is_dry()) return;
            multiply(a, op_a, b, op_b, 0, tf32, [&](long i, long j, float sum) { d.write(0, i, j, sum + bias.read(0, i, 0)); });
        });
    });
}

}
