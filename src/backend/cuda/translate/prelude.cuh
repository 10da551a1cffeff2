// What every translated kernel starts with. It includes no header, since NVRTC comes with none.
//
// Inline PTX stands under `__CUDACC_RTC__`. Whoever builds a kernel with another compiler supplies those few names.

typedef int i32;
typedef unsigned int u32;
typedef float f32;
#define INLINE static __device__ __forceinline__

#ifdef __CUDACC_RTC__
// What a trusted kernel promises is taken on trust.
#define PROMISED(condition, what, a, b) true

INLINE unsigned short half_from_float(f32 x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

INLINE f32 float_from_half(unsigned short bits) {
    f32 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}
#endif

// Whether a condition that WGSL guards is met. `what` describes its breach, with a place for each of two numbers.
#if TRUSTED
#define HOLDS(condition, what, a, b) PROMISED(condition, what, a, b)
#else
#define HOLDS(condition, what, a, b) (condition)
#endif

struct f16 { unsigned short bits; };
INLINE f16 narrow(f32 x) { return f16{half_from_float(x)}; }
INLINE f32 widen(f16 x) { return float_from_half(x.bits); }

// An aligned vector is loaded and stored by one instruction.
template <class T, int N> struct alignas(N == 3 ? sizeof(T) : N * sizeof(T)) vec { T c[N]; };
template <class V> struct alignas(sizeof(V) / 3 * 4) padded { V v; };
template <class T, u32 N> struct array { T c[N]; };

INLINE u32 at(u32 index, u32 length) {
    return HOLDS(index < length, "index %u is outside an array of %u", index, length) ? index : length - 1u;
}

// A component that is chosen at run time, by comparisons, so that the vector can stay in registers.
template <class T, int N> INLINE T pick(const vec<T, N>& v, u32 index) {
    T x = v.c[0];
#pragma unroll
    for (u32 i = 1; i < N; i++) x = at(index, N) == i ? v.c[i] : x;
    return x;
}

template <class T, int N> INLINE void put(vec<T, N>& v, u32 index, T x) {
#pragma unroll
    for (u32 i = 0; i < N; i++) v.c[i] = at(index, N) == i ? x : v.c[i];
}

// Where a quotient has no value, WGSL divides by one.
INLINE u32 divisor(u32 a, u32 b) { return HOLDS(b != 0u, "%u is divided by %u", a, b) ? b : 1u; }
INLINE i32 divisor(i32 a, i32 b) {
    return HOLDS(b != 0 && (b != -1 || u32(a) != 0x80000000u), "%d is divided by %d", a, b) ? b : 1;
}

template <class T> INLINE T least(T a, T b) { return b < a ? b : a; }
template <class T> INLINE T greatest(T a, T b) { return a < b ? b : a; }
INLINE f32 least(f32 a, f32 b) { return fminf(a, b); }
INLINE f32 greatest(f32 a, f32 b) { return fmaxf(a, b); }
template <class T> INLINE T clamp(T x, T low, T high) { return least(greatest(x, low), high); }
template <class T> INLINE T negated(T x) { return T(0u - u32(x)); }
INLINE f32 negated(f32 x) { return -x; }
INLINE u32 magnitude(u32 x) { return x; }
INLINE i32 magnitude(i32 x) { return x < 0 ? i32(0u - u32(x)) : x; }

// A float that is out of range becomes the nearest integer that a float can hold.
INLINE i32 saturate_i32(f32 x) { return i32(fminf(fmaxf(x, -2147483648.0f), 2147483520.0f)); }
INLINE u32 saturate_u32(f32 x) { return u32(fminf(fmaxf(x, 0.0f), 4294967040.0f)); }

template <class T> INLINE T atomic_load(const T& place) { return *(const volatile T*)&place; }
template <class T> INLINE void atomic_store(T& place, T x) { *(volatile T*)&place = x; }
template <class Result, class T> INLINE Result compare_exchange(T& place, T expected, T x) {
    const T old = atomicCAS(&place, expected, x);
    return Result{old, old == expected};
}

// One thread's share of zeroing a workgroup variable.
template <class T> INLINE void clear(T& variable, u32 thread, u32 threads) {
    for (u32 i = thread; i < sizeof(T); i += threads) ((char*)&variable)[i] = 0;
}

