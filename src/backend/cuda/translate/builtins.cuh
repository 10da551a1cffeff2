// Those of WGSL's built-in functions that CUDA lacks, on scalars.
namespace builtin {

INLINE f32 saturate(f32 x) { return clamp(x, 0.0f, 1.0f); }
INLINE f32 radians(f32 x) { return x * 0.017453292519943295f; }
INLINE f32 degrees(f32 x) { return x * 57.29577951308232f; }
INLINE f32 fract(f32 x) { return x - floorf(x); }
INLINE f32 fraction(f32 x) { return x - truncf(x); }
INLINE f32 significand(f32 x) { int power; return frexpf(x, &power); }
INLINE i32 exponent(f32 x) { int power; frexpf(x, &power); return power; }
template <class T> INLINE T sign(T x) { return T(i32(x > T(0)) - i32(x < T(0))); }
INLINE f32 mix(f32 a, f32 b, f32 t) { return a * (1.0f - t) + b * t; }
INLINE f32 step(f32 edge, f32 x) { return edge <= x ? 1.0f : 0.0f; }
INLINE f32 quantize(f32 x) { return widen(narrow(x)); }

INLINE f32 smoothstep(f32 low, f32 high, f32 x) {
    const f32 t = saturate((x - low) / (high - low));
    return t * t * (3.0f - 2.0f * t);
}

// One component, given the dot product of the two vectors.
INLINE f32 refract(f32 incident, f32 normal, f32 ratio, f32 dot) {
    const f32 k = 1.0f - ratio * ratio * (1.0f - dot * dot);
    return k < 0.0f ? 0.0f : ratio * incident - (ratio * dot + sqrtf(k)) * normal;
}

template <class T> INLINE T leading_zeros(T x) { return T(__clz(i32(x))); }
template <class T> INLINE T trailing_zeros(T x) { return T(__clz(i32(__brev(u32(x))))); }
template <class T> INLINE T one_bits(T x) { return T(__popc(u32(x))); }
template <class T> INLINE T reverse_bits(T x) { return T(__brev(u32(x))); }
template <class T> INLINE T first_trailing_bit(T x) { return T(__ffs(i32(x)) - 1); }
INLINE u32 first_leading_bit(u32 x) { return u32(31 - __clz(i32(x))); }
INLINE i32 first_leading_bit(i32 x) { return 31 - __clz(x < 0 ? ~x : x); }

// A field is cut short at the end of the word.
template <class T> INLINE T extract_bits(T x, u32 offset, u32 count) {
    count = least(count, 32u - least(offset, 32u));
    return count == 0u ? T(0) : T(u32(x) << (32u - offset - count)) >> (32u - count);
}

template <class T> INLINE T insert_bits(T x, T field, u32 offset, u32 count) {
    count = least(count, 32u - least(offset, 32u));
    if (count == 0u) return x;
    const u32 mask = ~0u >> (32u - count) << offset;
    return T((u32(x) & ~mask) | (u32(field) << offset & mask));
}

// One field of B bits, at the low end of a word.
template <int B, class T> INLINE u32 pack_unsigned(T x) { return u32(x) & ((1u << B) - 1u); }
template <int B> INLINE u32 pack_clamped(u32 x) { return least(x, (1u << B) - 1u); }
template <int B> INLINE u32 pack_clamped(i32 x) { return pack_unsigned<B>(clamp(x, -(1 << (B - 1)), (1 << (B - 1)) - 1)); }
template <int B> INLINE u32 pack_unorm(f32 x) { return u32(floorf(0.5f + f32((1 << B) - 1) * saturate(x))); }
template <int B> INLINE u32 pack_float(f32 x) { return narrow(x).bits; }
template <int B> INLINE u32 pack_snorm(f32 x) {
    return pack_unsigned<B>(i32(floorf(0.5f + f32((1 << (B - 1)) - 1) * clamp(x, -1.0f, 1.0f))));
}

template <int B> INLINE u32 unpack_unsigned(u32 x) { return pack_unsigned<B>(x); }
template <int B> INLINE i32 unpack_signed(u32 x) { return i32(x << (32 - B)) >> (32 - B); }
template <int B> INLINE f32 unpack_unorm(u32 x) { return f32(unpack_unsigned<B>(x)) / f32((1 << B) - 1); }
template <int B> INLINE f32 unpack_float(u32 x) { return widen(f16{(unsigned short)x}); }
template <int B> INLINE f32 unpack_snorm(u32 x) {
    return fmaxf(f32(unpack_signed<B>(x)) / f32((1 << (B - 1)) - 1), -1.0f);
}

INLINE u32 dot_unsigned(u32 a, u32 b) { return __dp4a(a, b, 0u); }
INLINE i32 dot_signed(u32 a, u32 b) { return __dp4a(i32(a), i32(b), 0); }

}

