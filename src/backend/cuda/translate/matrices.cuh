// Cooperative matrices of 16x16 on tensor cores. SHARED says that an address is in workgroup memory, ROWS that the
// matrix there is row-major, and LEFT that it is the left factor of a product.
namespace tensor {

// What the factors are. A product of TF32 is two instructions, each for half of the sum.
enum Kind { F16, BF16, TF32 };

#ifdef __CUDACC_RTC__
#define FOUR(kind, x) kind((x)[0]), kind((x)[1]), kind((x)[2]), kind((x)[3])
#define EIGHT(kind, x) FOUR(kind, x), FOUR(kind, x + 4)
#define LOAD_FOUR(what, layout, space, shape, type, x, from)                                                     \
    asm volatile("wmma.load." what ".sync.aligned." layout shape #space type " {%0,%1,%2,%3}, [%4], %5;"         \
                 : FOUR("=r", x) : "l"(__cvta_generic_to_##space(from)), "r"(stride) : "memory")
#define LOAD_EIGHT(what, layout, space, type, kind)                                                              \
    asm volatile("wmma.load." what ".sync.aligned." layout ".m16n16k16." #space type                             \
                 " {%0,%1,%2,%3,%4,%5,%6,%7}, [%8], %9;"                                                         \
                 : EIGHT(kind, x) : "l"(__cvta_generic_to_##space(place)), "r"(stride) : "memory")
#define STORE_EIGHT(what, layout, space, type, kind)                                                             \
    asm volatile("wmma.store." what ".sync.aligned." layout ".m16n16k16." #space type                            \
                 " [%8], {%0,%1,%2,%3,%4,%5,%6,%7}, %9;"                                                         \
                 : : EIGHT(kind, x), "l"(__cvta_generic_to_##space(place)), "r"(stride) : "memory")
#define IN_PLACE(MOVE, what, ...)                                                                                \
    if constexpr (SHARED && ROWS) MOVE(what, "row", shared, __VA_ARGS__);                                        \
    else if constexpr (SHARED) MOVE(what, "col", shared, __VA_ARGS__);                                           \
    else if constexpr (ROWS) MOVE(what, "row", global, __VA_ARGS__);                                             \
    else MOVE(what, "col", global, __VA_ARGS__)
#define LOAD_FACTOR(MOVE, ...)                                                                                   \
    if constexpr (LEFT) { IN_PLACE(MOVE, "a", __VA_ARGS__); } else { IN_PLACE(MOVE, "b", __VA_ARGS__); }
#define MULTIPLY_EIGHTS(layouts, types)                                                                          \
    asm volatile("wmma.mma.sync.aligned." layouts types " {%0,%1,%2,%3,%4,%5,%6,%7},"                            \
                 " {%8,%9,%10,%11,%12,%13,%14,%15}, {%16,%17,%18,%19,%20,%21,%22,%23}, {%0,%1,%2,%3,%4,%5,%6,%7};" \
                 : EIGHT("+f", c) : EIGHT("r", a), EIGHT("r", b))
#define MULTIPLY_FOURS(layouts, types, first)                                                                    \
    asm volatile("wmma.mma.sync.aligned." layouts types " {%0,%1,%2,%3,%4,%5,%6,%7},"                            \
                 " {%8,%9,%10,%11}, {%12,%13,%14,%15}, {%0,%1,%2,%3,%4,%5,%6,%7};"                               \
                 : EIGHT("+f", c) : FOUR("r", a + first), FOUR("r", b + first))
#define AS_LOADED(MULTIPLY, ...)                                                                                 \
    if (a_rows && b_rows) MULTIPLY("row.row", __VA_ARGS__);                                                      \
    else if (a_rows) MULTIPLY("row.col", __VA_ARGS__);                                                           \
    else if (b_rows) MULTIPLY("col.row", __VA_ARGS__);                                                           \
    else MULTIPLY("col.col", __VA_ARGS__)

template <int KIND, bool LEFT, bool SHARED, bool ROWS> INLINE void wmma_load_factor(u32* x, const void* place, u32 stride) {
    if constexpr (KIND == F16) {
        LOAD_FACTOR(LOAD_EIGHT, ".f16", "=r")
    } else if constexpr (KIND == BF16) {
        LOAD_FACTOR(LOAD_FOUR, ".m16n16k16.", ".bf16", x, place)
    } else {
        const f32* second = (const f32*)place + (LEFT == ROWS ? 8u : 8u * stride);
        LOAD_FACTOR(LOAD_FOUR, ".m16n16k8.", ".tf32", x, place)
        LOAD_FACTOR(LOAD_FOUR, ".m16n16k8.", ".tf32", x + 4, second)
#pragma unroll
        for (int i = 0; i < 8; i++) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(x[i]) : "f"(__uint_as_float(x[i])));
    }
}

template <bool SHARED, bool ROWS> INLINE void wmma_load_c(f32* x, const void* place, u32 stride) {
    IN_PLACE(LOAD_EIGHT, "c", ".f32", "=f");
}

template <bool SHARED, bool ROWS> INLINE void wmma_store_d(const f32* x, void* place, u32 stride) {
    IN_PLACE(STORE_EIGHT, "d", ".f32", "f");
}

template <int KIND> INLINE void wmma_mma(f32* c, const u32* a, bool a_rows, const u32* b, bool b_rows) {
    if constexpr (KIND == F16) {
        AS_LOADED(MULTIPLY_EIGHTS, ".m16n16k16.f32.f32");
    } else if constexpr (KIND == BF16) {
        AS_LOADED(MULTIPLY_FOURS, ".m16n16k16.f32.bf16.bf16.f32", 0);
    } else {
        AS_LOADED(MULTIPLY_FOURS, ".m16n16k8.f32.tf32.tf32.f32", 0);
        AS_LOADED(MULTIPLY_FOURS, ".m16n16k8.f32.tf32.tf32.f32", 4);
    }
}
#endif

// A product must be told how its factors were loaded. WGSL's types don't say, so the value does, and inlining makes
// that a constant.
template <int KIND> struct factor { u32 c[8]; bool rows; };
struct sums { f32 c[8]; };

INLINE bool fits(u32 stride, u32 room) {
    return HOLDS(15ull * stride + 16u <= room, "a matrix of stride %u is outside the %u elements left", stride, room);
}

template <int KIND, bool LEFT, bool SHARED, bool ROWS> INLINE factor<KIND> load_factor(const void* place, u32 stride, u32 room) {
    factor<KIND> x = {{}, ROWS};
    if (fits(stride, room)) wmma_load_factor<KIND, LEFT, SHARED, ROWS>(x.c, place, stride);
    return x;
}

template <bool SHARED, bool ROWS> INLINE sums load_sums(const void* place, u32 stride, u32 room) {
    sums x = {};
    if (fits(stride, room)) wmma_load_c<SHARED, ROWS>(x.c, place, stride);
    return x;
}

template <bool SHARED, bool ROWS> INLINE void store_sums(void* place, u32 stride, u32 room, sums x) {
    if (fits(stride, room)) wmma_store_d<SHARED, ROWS>(x.c, place, stride);
}

template <int KIND> INLINE sums multiply_add(factor<KIND> a, factor<KIND> b, sums c) {
    wmma_mma<KIND>(c.c, a.c, a.rows, b.c, b.rows);
    return c;
}

}

