// The `bf16` that a shader's `f16` may stand for. It needs sm_80.

#ifdef __CUDACC_RTC__
INLINE unsigned short bfloat_from_float(f32 x) {
    unsigned short bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#endif

struct bf16 { unsigned short bits; };
INLINE bf16 narrow_bf16(f32 x) { return bf16{bfloat_from_float(x)}; }
INLINE f32 widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }

