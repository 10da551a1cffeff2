// What a kernel sees of the stand-in. The first part is shared with the library; the rest stands for what NVRTC
// declares by itself, and for the prelude's inline PTX. It includes nothing, since each kernel parses it.
#pragma once

struct Axes { unsigned x, y, z; };
struct Parameter { unsigned long bytes; bool is_address; };

// What a compiled kernel exports.
struct Manifest {
    const char *name, *source;
    unsigned launch_bound;
    void (*run)(void** parameters);
    // Ends with one of no bytes.
    const Parameter* parameters;
    char *shared, *shared_end;
};

// What a lane learns when a warp meets: the value of the lane that it named, the lanes whose values are not zero, and
// the lanes that came.
struct Met { unsigned value, ballot, present; };

extern "C" {
extern Axes threadIdx, blockIdx, gridDim;
bool stand_in_fault(const char* what, unsigned a, unsigned b);
void stand_in_barrier(unsigned line);
Met stand_in_meet(unsigned lanes, unsigned value, unsigned source, unsigned line);
unsigned stand_in_active(unsigned line);
void stand_in_move_matrix(unsigned* fragment, char* place, unsigned stride, unsigned size, bool transpose, bool store);
void stand_in_multiply(float* sums, const float* a, bool a_rows, const float* b, bool b_rows);
float float_from_half(unsigned short bits);
unsigned short half_from_float(float x);
unsigned lane_number();
}

#ifndef STAND_IN_FOLDER

#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __builtin_assume(condition) PROMISED(condition, "an assumption is false", 0, 0)
#define PROMISED(condition, what, a, b) ((condition) || stand_in_fault(what, a, b))

// Blocks run one at a time. The linker marks the ends of this section, so that it can be poisoned before each.
#define __shared__ static __attribute__((section("shared")))
extern "C" __attribute__((weak, visibility("hidden"))) char __start_shared[], __stop_shared[];

extern "C" {
float fabsf(float), sqrtf(float), ceilf(float), floorf(float), rintf(float), truncf(float);
float expf(float), exp2f(float), logf(float), log2f(float), powf(float, float), ldexpf(float, int), frexpf(float, int*);
float sinf(float), cosf(float), tanf(float), asinf(float), acosf(float), atanf(float), atan2f(float, float);
float sinhf(float), coshf(float), tanhf(float), asinhf(float), acoshf(float), atanhf(float);
float fminf(float, float), fmaxf(float, float), fmodf(float, float), fmaf(float, float, float);
}
#define rsqrtf(...) (1.0f / sqrtf(__VA_ARGS__))
#define __float_as_uint(...) __builtin_bit_cast(unsigned, __VA_ARGS__)
#define __uint_as_float(...) __builtin_bit_cast(float, __VA_ARGS__)
#define __ffs __builtin_ffs
#define __popc __builtin_popcount

static inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }

static inline unsigned __brev(unsigned x) {
    unsigned reversed = 0;
    for (int i = 0; i < 32; i++) reversed |= (x >> i & 1) << (31 - i);
    return reversed;
}

template <class T> static T __dp4a(T a, T b, T sum) {
    for (int i = 0; i < 32; i += 8) sum += (T(unsigned(a) << i) >> 24) * (T(unsigned(b) << i) >> 24);
    return sum;
}

// One thread runs at a time, so every access is atomic.
#define STAND_IN_ATOMIC(name, result) \
    template <class T> static T name(T* place, T x) { const T old = *place; *place = result; return old; }
STAND_IN_ATOMIC(atomicAdd, old + x)
STAND_IN_ATOMIC(atomicAnd, old & x)
STAND_IN_ATOMIC(atomicOr, old | x)
STAND_IN_ATOMIC(atomicXor, old ^ x)
STAND_IN_ATOMIC(atomicMin, x < old ? x : old)
STAND_IN_ATOMIC(atomicMax, x > old ? x : old)
STAND_IN_ATOMIC(atomicExch, x)
template <class T> static T atomicCAS(T* place, T expected, T x) { return atomicExch(place, *place == expected ? x : *place); }

template <class T> static T stand_in_shuffle(unsigned line, unsigned lanes, T x, unsigned source) {
    return __builtin_bit_cast(T, stand_in_meet(lanes, __builtin_bit_cast(unsigned, x), source, line).value);
}

// A lane whose source would be outside the warp keeps its own value.
#define STAND_IN_SHUFFLE(name, from)                                                                       \
    template <class T> static T name(unsigned line, unsigned lanes, T x, unsigned n, unsigned width = 32) { \
        const unsigned lane = lane_number(), source = (n %= 32, from);                                      \
        return stand_in_shuffle(line, lanes, x, source < 32 ? source : lane);                               \
    }
STAND_IN_SHUFFLE(stand_in_index, lane / width * width + n % width)
STAND_IN_SHUFFLE(stand_in_up, lane - n)
STAND_IN_SHUFFLE(stand_in_down, lane + n)
STAND_IN_SHUFFLE(stand_in_xor, lane ^ n)

#define __shfl_sync(...) stand_in_index(__LINE__, __VA_ARGS__)
#define __shfl_up_sync(...) stand_in_up(__LINE__, __VA_ARGS__)
#define __shfl_down_sync(...) stand_in_down(__LINE__, __VA_ARGS__)
#define __shfl_xor_sync(...) stand_in_xor(__LINE__, __VA_ARGS__)
#define __ballot_sync(lanes, ...) stand_in_meet(lanes, __VA_ARGS__, 0, __LINE__).ballot
#define __syncwarp(lanes) stand_in_meet(lanes, 0, 0, __LINE__)
#define __activemask() stand_in_active(__LINE__)
#define __syncthreads() stand_in_barrier(__LINE__)
#define __threadfence_block()

#define STAND_IN_MATRIX(name, T, size, transpose, store)                                        \
    template <bool SHARED, bool ROWS> static void name(T* x, const void* place, unsigned stride) { \
        stand_in_move_matrix((unsigned*)x, (char*)place, stride, size, transpose, store);         \
    }
STAND_IN_MATRIX(wmma_load_c, float, 4, !ROWS, false)
STAND_IN_MATRIX(wmma_store_d, const float, 4, !ROWS, true)

// The kinds of factor are f16, bf16 and TF32.
template <int KIND, bool LEFT, bool SHARED, bool ROWS> static void wmma_load_factor(unsigned* x, const void* place, unsigned stride) {
    stand_in_move_matrix(x, (char*)place, stride, KIND == 2 ? 4 : 2, false, false);
}

template <int KIND> static float stand_in_factor(unsigned bits) {
    if (KIND == 0) return float_from_half(bits);
    if (KIND == 1) return __uint_as_float(bits << 16);
    return __uint_as_float((bits & 0x7fffffff) > 0x7f800000 ? bits : (bits + 0x1000) & ~0x1fffu);
}

template <int KIND> static void wmma_mma(float* sums, const unsigned* a, bool a_rows, const unsigned* b, bool b_rows) {
    float left[8], right[8];
    for (int i = 0; i < 8; i++) left[i] = stand_in_factor<KIND>(a[i]), right[i] = stand_in_factor<KIND>(b[i]);
    stand_in_multiply(sums, left, a_rows, right, b_rows);
}

static inline unsigned short bfloat_from_float(float x) {
    const unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#endif
