// Reductions and scans over a warp. `lanes` may name threads that have returned, or that a small block never had.
namespace subgroup {

#ifdef __CUDACC_RTC__
INLINE u32 lane_number() {
    u32 lane;
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane;
}
#endif

// Only sums and products have exclusive scans, which start from `identity`.
struct Add {
    static constexpr i32 identity = 0;
    template <class T> INLINE T of(T a, T b) { return T(u32(a) + u32(b)); }
    INLINE f32 of(f32 a, f32 b) { return a + b; }
};

struct Mul {
    static constexpr i32 identity = 1;
    template <class T> INLINE T of(T a, T b) { return T(u32(a) * u32(b)); }
    INLINE f32 of(f32 a, f32 b) { return a * b; }
};

struct Min { template <class T> INLINE T of(T a, T b) { return least(a, b); } };
struct Max { template <class T> INLINE T of(T a, T b) { return greatest(a, b); } };
struct And { template <class T> INLINE T of(T a, T b) { return a & b; } };
struct Or { template <class T> INLINE T of(T a, T b) { return a | b; } };
struct Xor { template <class T> INLINE T of(T a, T b) { return a ^ b; } };

INLINE u32 first(u32 lanes) { return __ffs(__ballot_sync(lanes, true)) - 1; }

// Over the lanes up to this one, of the `present` lanes, which are exactly those that call it.
template <class Op, class T> INLINE T scan(u32 present, T x) {
    const u32 lane = lane_number();
    if (present == ~0u) {
#pragma unroll
        for (u32 step = 1; step < 32u; step *= 2u) {
            const T below = __shfl_up_sync(~0u, x, step);
            x = lane >= step ? Op::of(below, x) : x;
        }
        return x;
    }
    T total = __shfl_sync(present, x, __ffs(present) - 1);
    for (u32 rest = present & (present - 1u); rest != 0u; rest &= rest - 1u) {
        const u32 source = __ffs(rest) - 1;
        const T other = __shfl_sync(present, x, source);
        total = source <= lane ? Op::of(total, other) : total;
    }
    return total;
}

template <class Op, class T> INLINE T reduce(u32 lanes, T x) {
    const u32 present = __ballot_sync(lanes, true);
    if (present != ~0u) return __shfl_sync(present, scan<Op>(present, x), 31 - __clz(present));
#pragma unroll
    for (u32 step = 16; step > 0u; step /= 2u) x = Op::of(x, __shfl_xor_sync(~0u, x, step));
    return x;
}

template <class Op, class T> INLINE T inclusive(u32 lanes, T x) { return scan<Op>(__ballot_sync(lanes, true), x); }

template <class Op, class T> INLINE T exclusive(u32 lanes, T x) {
    const u32 present = __ballot_sync(lanes, true), lane = lane_number(), below = present & ((1u << lane) - 1u);
    const T before = __shfl_sync(present, scan<Op>(present, x), below == 0u ? lane : 31 - __clz(below));
    return below == 0u ? T(Op::identity) : before;
}

}

