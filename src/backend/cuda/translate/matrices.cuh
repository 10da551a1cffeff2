// Cooperative matrices of 16x16 on tensor cores. SHARED says that an address is in workgroup memory, and ROWS that
// the matrix there is row-major.
namespace tensor {

#ifdef __CUDACC_RTC__
#define EIGHT(kind, x) kind(x[0]), kind(x[1]), kind(x[2]), kind(x[3]), kind(x[4]), kind(x[5]), kind(x[6]), kind(x[7])
#define LOAD(what, layout, space, type, kind)                                                                    \
    asm volatile("wmma.load." what ".sync.aligned." layout ".m16n16k16." #space "." type                         \
                 " {%0,%1,%2,%3,%4,%5,%6,%7}, [%8], %9;"                                                         \
                 : EIGHT(kind, x) : "l"(__cvta_generic_to_##space(place)), "r"(stride) : "memory")
#define STORE(what, layout, space, type, kind)                                                                   \
    asm volatile("wmma.store." what ".sync.aligned." layout ".m16n16k16." #space "." type                        \
                 " [%8], {%0,%1,%2,%3,%4,%5,%6,%7}, %9;"                                                         \
                 : : EIGHT(kind, x), "l"(__cvta_generic_to_##space(place)), "r"(stride) : "memory")
#define IN_PLACE(MOVE, what, type, kind)                                                                         \
    if constexpr (SHARED && ROWS) MOVE(what, "row", shared, type, kind);                                         \
    else if constexpr (SHARED) MOVE(what, "col", shared, type, kind);                                            \
    else if constexpr (ROWS) MOVE(what, "row", global, type, kind);                                              \
    else MOVE(what, "col", global, type, kind)
#define MULTIPLY(layouts)                                                                                        \
    asm volatile("wmma.mma.sync.aligned." layouts ".m16n16k16.f32.f32 {%0,%1,%2,%3,%4,%5,%6,%7},"                \
                 " {%8,%9,%10,%11,%12,%13,%14,%15}, {%16,%17,%18,%19,%20,%21,%22,%23}, {%0,%1,%2,%3,%4,%5,%6,%7};" \
                 : EIGHT("+f", c) : EIGHT("r", a), EIGHT("r", b))

template <bool SHARED, bool ROWS> INLINE void wmma_load_a(u32 (&x)[8], const void* place, u32 stride) {
    IN_PLACE(LOAD, "a", "f16", "=r");
}

template <bool SHARED, bool ROWS> INLINE void wmma_load_b(u32 (&x)[8], const void* place, u32 stride) {
    IN_PLACE(LOAD, "b", "f16", "=r");
}

template <bool SHARED, bool ROWS> INLINE void wmma_load_c(f32 (&x)[8], const void* place, u32 stride) {
    IN_PLACE(LOAD, "c", "f32", "=f");
}

template <bool SHARED, bool ROWS> INLINE void wmma_store_d(const f32 (&x)[8], void* place, u32 stride) {
    IN_PLACE(STORE, "d", "f32", "f");
}

INLINE void wmma_mma(f32 (&c)[8], const u32 (&a)[8], bool a_rows, const u32 (&b)[8], bool b_rows) {
    if (a_rows && b_rows) MULTIPLY("row.row");
    else if (a_rows) MULTIPLY("row.col");
    else if (b_rows) MULTIPLY("col.row");
    else MULTIPLY("col.col");
}
#endif

// A product must be told how its factors were loaded. WGSL's types don't say, so the value does, and inlining makes
// that a constant.
struct factor { u32 c[8]; bool rows; };
struct sums { f32 c[8]; };

INLINE bool fits(u32 stride, u32 room) {
    return HOLDS(15ull * stride + 16u <= room, "a matrix of stride %u is outside the %u elements left", stride, room);
}

template <bool SHARED, bool ROWS> INLINE factor load_a(const void* place, u32 stride, u32 room) {
    factor x = {{}, ROWS};
    if (fits(stride, room)) wmma_load_a<SHARED, ROWS>(x.c, place, stride);
    return x;
}

template <bool SHARED, bool ROWS> INLINE factor load_b(const void* place, u32 stride, u32 room) {
    factor x = {{}, ROWS};
    if (fits(stride, room)) wmma_load_b<SHARED, ROWS>(x.c, place, stride);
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

INLINE sums multiply_add(factor a, factor b, sums c) {
    wmma_mma(c.c, a.c, a.rows, b.c, b.rows);
    return c;
}

}

