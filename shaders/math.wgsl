// Scalar functions that behave alike on every driver. A kernel is given only those that it calls.
//
// The primitive `name` (`src/graph/primitive.rs`) calls `name_f32` or `name_i32`, by the type of its first operand.
// Truth values are the i32s 0 and 1.
// Built-ins are inaccurate near zero, so small arguments take a series.
//
// Metal, DirectX and browsers compile with fast math. They assume that NaN and infinity don't occur, and regroup sums and
// products. So special values are made and recognised by `opaque` bits, and a value that must be rounded before its next
// use is `settled`.

fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn settled(x: f32) -> f32 { return from_bits(opaque(bitcast<u32>(x))); }

// Special values.

fn infinity() -> f32 { return from_bits(opaque(0x7f800000u)); }
fn nan() -> f32 { return from_bits(opaque(0x7fc00000u)); }
fn magnitude_bits(x: f32) -> u32 { return bitcast<u32>(x) & opaque(0x7fffffffu); }
fn is_nan(x: f32) -> bool { return magnitude_bits(x) > 0x7f800000u; }
fn is_infinite(x: f32) -> bool { return magnitude_bits(x) == 0x7f800000u; }
fn is_finite(x: f32) -> bool { return magnitude_bits(x) < 0x7f800000u; }
fn is_negative(x: f32) -> bool { return bitcast<i32>(x) < 0; }
fn ordered(a: f32, b: f32) -> bool { return max(magnitude_bits(a), magnitude_bits(b)) <= 0x7f800000u; }
fn keep_nan(x: f32, result: f32) -> f32 { return select(result, x, is_nan(x)); }
// Merging the bits with two masks is miscompiled by Mesa 22.3 on processors with AVX-512.
fn copysign_f32(a: f32, b: f32) -> f32 { return select(abs(a), neg_f32(abs(a)), is_negative(b)); }

fn isnan_f32(x: f32) -> i32 { return i32(is_nan(x)); }
fn isinf_f32(x: f32) -> i32 { return i32(is_infinite(x)); }
fn isfinite_f32(x: f32) -> i32 { return i32(is_finite(x)); }

// Arithmetic.

fn add_f32(a: f32, b: f32) -> f32 { return a + b; }
fn add_i32(a: i32, b: i32) -> i32 { return a + b; }
fn sub_f32(a: f32, b: f32) -> f32 { return a - b; }
fn sub_i32(a: i32, b: i32) -> i32 { return a - b; }
fn mul_f32(a: f32, b: f32) -> f32 { return a * b; }
fn mul_i32(a: i32, b: i32) -> i32 { return a * b; }
fn div_f32(a: f32, b: f32) -> f32 { return a / b; }
fn neg_f32(x: f32) -> f32 { return from_bits(bitcast<u32>(x) ^ 0x80000000u); }
fn neg_i32(x: i32) -> i32 { return 0 - x; }
fn abs_f32(x: f32) -> f32 { return abs(x); }
fn abs_i32(x: i32) -> i32 { return abs(x); }
fn sign_f32(x: f32) -> f32 { return f32(gt_f32(x, 0.0) - lt_f32(x, 0.0)); }
fn sign_i32(x: i32) -> i32 { return sign(x); }
fn floor_f32(x: f32) -> f32 { return floor(x); }
fn ceil_f32(x: f32) -> f32 { return ceil(x); }
fn round_f32(x: f32) -> f32 { return round(x); }
fn trunc_f32(x: f32) -> f32 { return trunc(x); }
fn reciprocal_f32(x: f32) -> f32 { return 1.0 / x; }
// A fast square root is x * rsqrt(x), which is NaN for infinity.
fn sqrt_f32(x: f32) -> f32 { return select(select(x, sqrt(x), is_finite(x)), nan(), x < 0.0); }
fn rsqrt_f32(x: f32) -> f32 { return 1.0 / sqrt_f32(x); }

// The quotient, rounded down. Division by zero gives 0.
fn floor_divide_i32(a: i32, b: i32) -> i32 {
    let divisor = select(b, 1, b == 0 || b == -1);
    let quotient = a / divisor;
    let floored = quotient - i32(quotient * divisor != a && (a < 0) != (divisor < 0));
    return select(floored, a * b, b == 0 || b == -1);
}

// Has the sign of the divisor.
fn remainder_i32(a: i32, b: i32) -> i32 { return select(a - floor_divide_i32(a, b) * b, 0, b == 0); }

fn fmod_i32(a: i32, b: i32) -> i32 {
    let rest = remainder_i32(a, b);
    return select(rest, rest - b, rest != 0 && (a < 0) != (b < 0));
}

// Has the sign of the dividend, and is exact: the significands are divided as integers, eight bits at a time.
fn fmod_f32(a: f32, b: f32) -> f32 {
    let bits = vec2(magnitude_bits(a), magnitude_bits(b));
    let exponents = max(bits >> vec2(23u), vec2(1u));
    let significands = bits - ((exponents - 1u) << vec2(23u));
    let divisor = max(significands.y, 1u);
    var rest = significands.x % divisor;
    for (var left = i32(exponents.x) - i32(exponents.y); left > 0; left -= 8) {
        rest = (rest << u32(min(left, 8))) % divisor;
    }
    let fraction = settled(f32(rest) * 0x1p-23f);
    let result = select(copysign_f32(fraction * from_bits(exponents.y << 23u), a), a, bits.x < bits.y);
    return select(result, nan(), !is_finite(a) || is_nan(b) || bits.y == 0u);
}

fn opposes(rest: f32, b: f32) -> bool { return magnitude_bits(rest) != 0u && is_negative(rest) != is_negative(b); }

fn remainder_f32(a: f32, b: f32) -> f32 {
    let rest = fmod_f32(a, b);
    return select(rest, rest + b, opposes(rest, b));
}

// Rounding `a / b` down would be wrong where the division itself rounds up to a whole number.
fn floor_divide_f32(a: f32, b: f32) -> f32 {
    let rest = fmod_f32(a, b);
    let quotient = round((a - rest) / b) - f32(opposes(rest, b));
    return select(keep_nan(rest, quotient), a / b, magnitude_bits(b) == 0u);
}

// Comparisons and choices.

fn eq_f32(a: f32, b: f32) -> i32 { return i32(a == b && ordered(a, b)); }
fn eq_i32(a: i32, b: i32) -> i32 { return i32(a == b); }
fn ne_f32(a: f32, b: f32) -> i32 { return 1 - eq_f32(a, b); }
fn ne_i32(a: i32, b: i32) -> i32 { return i32(a != b); }
fn lt_f32(a: f32, b: f32) -> i32 { return i32(a < b && ordered(a, b)); }
fn lt_i32(a: i32, b: i32) -> i32 { return i32(a < b); }
fn le_f32(a: f32, b: f32) -> i32 { return i32(a <= b && ordered(a, b)); }
fn le_i32(a: i32, b: i32) -> i32 { return i32(a <= b); }
fn gt_f32(a: f32, b: f32) -> i32 { return lt_f32(b, a); }
fn gt_i32(a: i32, b: i32) -> i32 { return i32(a > b); }
fn ge_f32(a: f32, b: f32) -> i32 { return le_f32(b, a); }
fn ge_i32(a: i32, b: i32) -> i32 { return i32(a >= b); }
fn choose_f32(a: f32, b: f32, first: i32) -> f32 { return select(b, a, first != 0); }
fn choose_i32(a: i32, b: i32, first: i32) -> i32 { return select(b, a, first != 0); }
fn maximum_f32(a: f32, b: f32) -> f32 { return select(nan(), max(a, b), ordered(a, b)); }
fn maximum_i32(a: i32, b: i32) -> i32 { return max(a, b); }
fn minimum_f32(a: f32, b: f32) -> f32 { return select(nan(), min(a, b), ordered(a, b)); }
fn minimum_i32(a: i32, b: i32) -> i32 { return min(a, b); }
fn relu_f32(x: f32) -> f32 { return keep_nan(x, max(x, 0.0)); }
fn relu_i32(x: i32) -> i32 { return max(x, 0); }

// What reductions start from, and how they rank elements. NaN outranks every number.

fn zero_f32() -> f32 { return 0.0; }
fn zero_i32() -> i32 { return 0; }
fn one_f32() -> f32 { return 1.0; }
fn one_i32() -> i32 { return 1; }
fn lowest_f32() -> f32 { return from_bits(opaque(0xff800000u)); }
fn lowest_i32() -> i32 { return -2147483647 - 1; }
fn highest_f32() -> f32 { return infinity(); }
fn highest_i32() -> i32 { return 2147483647; }
fn outranks_max_f32(a: f32, b: f32) -> bool { return !is_nan(b) && (is_nan(a) || a > b); }
fn outranks_max_i32(a: i32, b: i32) -> bool { return a > b; }
fn outranks_min_f32(a: f32, b: f32) -> bool { return !is_nan(b) && (is_nan(a) || a < b); }
fn outranks_min_i32(a: i32, b: i32) -> bool { return a < b; }
// In a pooling window the last NaN wins, as in PyTorch.
fn displaces_f32(a: f32, b: f32) -> bool { return is_nan(a) || outranks_max_f32(a, b); }
fn displaces_i32(a: i32, b: i32) -> bool { return a > b; }

// An integer that sorts as the number does, with both zeros equal and NaN last.
fn sort_key_f32(x: f32) -> i32 {
    let magnitude = i32(magnitude_bits(x));
    return select(select(magnitude, -magnitude, is_negative(x)), highest_i32(), is_nan(x));
}

// Exponentials and logarithms.

// exp(r) * 2^k, for |r| up to half of log(2) and a whole k.
fn scaled_exp(r: f32, k: f32) -> f32 {
    let series = 1.0 + r * (1.0 + r * (0.5 + r * (0.166666667 + r * (0.0416666667 + r * (8.33333333e-3 + r * 1.38888889e-3)))));
    let low = i32(k) >> 1u;
    return settled(series * from_bits(u32(low + 127) << 23u)) * from_bits(u32(i32(k) - low + 127) << 23u);
}

// x - k * piece. A constant is taken out in pieces, the first of which multiply exactly.
fn take_out(x: f32, k: f32, piece: f32) -> f32 { return settled(fma(k, -piece, x)); }
fn less_log_twos(x: f32, k: f32) -> f32 { return take_out(take_out(x, k, 0.693359375), k, -2.12194440e-4); }

fn exp_f32(x: f32) -> f32 {
    // Taking out whole powers of two first keeps the error from growing with x.
    let bounded = clamp(x, -104.0, 89.0);
    let k = round(bounded * 1.44269504);
    return keep_nan(x, scaled_exp(less_log_twos(bounded, k), k));
}

fn exp2_f32(x: f32) -> f32 {
    let bounded = clamp(x, -151.0, 129.0);
    let k = round(bounded);
    return keep_nan(x, scaled_exp((bounded - k) * 0.693147181, k));
}

fn expm1_f32(x: f32) -> f32 {
    let tail = 0.0416666667 + x * (8.33333333e-3 + x * (1.38888889e-3 + x * (1.98412698e-4 + x * 2.48015873e-5)));
    let series = x + x * x * (0.5 + x * (0.166666667 + x * tail));
    return select(exp_f32(x) - 1.0, series, magnitude_bits(x) < 0x3f000000u);
}

// log((1 + s) / (1 - s)), for |s| up to about 0.2.
fn log_ratio(s: f32) -> f32 {
    let z = s * s;
    return 2.0 * s + s * z * (0.666666667 + z * (0.4 + z * (0.285714286 + z * 0.222222222)));
}

// The power of two nearest to a positive x, and the natural logarithm of what is left.
fn split_log(x: f32) -> vec2<f32> {
    let exponent = (bitcast<i32>(x) - 0x3f3504f3) >> 23u;
    let rest = bitcast<f32>(bitcast<i32>(x) - (exponent << 23u));
    return vec2(f32(exponent), log_ratio((rest - 1.0) / (rest + 1.0)));
}

fn log_at_edges(x: f32, result: f32) -> f32 {
    let positive = select(x, result, is_finite(x));
    return select(select(positive, nan(), is_negative(x)), lowest_f32(), magnitude_bits(x) < 0x800000u);
}

fn log_f32(x: f32) -> f32 {
    let parts = split_log(x);
    return log_at_edges(x, fma(parts.x, 0.693147181, parts.y));
}

fn log2_f32(x: f32) -> f32 {
    let parts = split_log(x);
    return log_at_edges(x, fma(parts.y, 1.44269504, parts.x));
}

fn log10_f32(x: f32) -> f32 {
    let parts = split_log(x);
    return log_at_edges(x, fma(parts.x, 0.301029996, parts.y * 0.434294482));
}

fn log1p_f32(x: f32) -> f32 { return select(log_f32(1.0 + x), log_ratio(x / (2.0 + x)), magnitude_bits(x) < 0x3e99999au); }

// Equal infinities have no difference.
fn logaddexp_f32(a: f32, b: f32) -> f32 {
    let larger = maximum_f32(a, b);
    return select(larger, larger + log1p_f32(exp_f32(-abs(a - b))), is_finite(a) && is_finite(b));
}

// Whole exponents up to 31, by squaring, so that small integer powers are exact.
fn whole_power(a: f32, exponent: u32) -> f32 {
    let a2 = a * a;
    let a4 = a2 * a2;
    let a8 = a4 * a4;
    let low = select(vec4(1.0), vec4(a, a2, a4, a8), (vec4(exponent) & vec4(1u, 2u, 4u, 8u)) != vec4(0u));
    return low.x * low.y * low.z * low.w * select(1.0, a8 * a8, exponent >= 16u);
}

fn pow_f32(a: f32, b: f32) -> f32 {
    let whole = b == floor(b) && !is_nan(b);
    let odd = whole && is_finite(b) && b * 0.5 != floor(b * 0.5);
    let magnitude = exp_f32(b * log_f32(abs(a)));
    var result = select(magnitude, neg_f32(magnitude), odd && is_negative(a));
    result = select(result, nan(), a < 0.0 && is_finite(a) && !whole);
    if whole && magnitude_bits(b) < 0x42000000u {
        let power = whole_power(a, u32(abs(b)));
        result = select(power, 1.0 / power, b < 0.0);
    }
    return select(result, 1.0, bitcast<u32>(a) == 0x3f800000u || (bitcast<u32>(a) == 0xbf800000u && is_infinite(b)));
}

fn pow_i32(a: i32, b: i32) -> i32 {
    var result = 1;
    var square = a;
    for (var bits = bitcast<u32>(abs(b)); bits != 0u; bits >>= 1u) {
        result *= select(1, square, (bits & 1u) != 0u);
        square *= square;
    }
    return select(result, 0, b < 0 && abs(a) != 1);
}

// Sigmoids.

fn sigmoid_f32(x: f32) -> f32 {
    let small = exp_f32(-abs(x));
    return select(1.0, small, x < 0.0) / (1.0 + small);
}

fn tanh_f32(x: f32) -> f32 {
    let z = x * x;
    let series = x + x * z * (-0.333333333 + z * (0.133333333 + z * (-0.0539682540 + z * 0.0218694885)));
    let small = exp2(-2.88539008 * min(abs(x), 20.0));
    let far = keep_nan(x, copysign_f32((1.0 - small) / (1.0 + small), x));
    return select(far, series, magnitude_bits(x) < 0x3e99999au);
}

// 1 - erf(x) for x >= 0, with a small relative error. The polynomial is a least-squares fit of
// erfc(x) * exp(x * x) / t in t = 1 / (1 + x / 2).
fn erfc_positive(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.5 * x);
    let u = t - 0.5;
    let tail = -0.103064472 + u * (0.0970033826 + u * (0.0474671317 + u * (-0.0659893467 + u * 0.00814991361)));
    let fit = 0.510791358 + u * (0.687160848 + u * (0.558942702 + u * (0.145748442 + u * (-0.171999927 + u * tail))));
    return t * fit * exp_f32(-x * x);
}

fn erf_f32(x: f32) -> f32 {
    let z = x * x;
    let tail = -0.0268661706 + z * (5.22397763e-3 + z * -8.54832702e-4);
    let series = x * (1.12837917 + z * (-0.376126389 + z * (0.112837917 + z * tail)));
    let far = keep_nan(x, copysign_f32(1.0 - erfc_positive(min(abs(x), 10.0)), x));
    return select(far, series, magnitude_bits(x) < 0x3f000000u);
}

fn erfc_f32(x: f32) -> f32 {
    let tail = erfc_positive(min(abs(x), 11.0));
    return keep_nan(x, select(tail, 2.0 - tail, x < 0.0));
}

// A step of Newton's method towards the y >= 0 with erf(y) = x. Near 1 the complements keep the accuracy.
fn refine_erfinv(y: f32, x: f32) -> f32 {
    let excess = select(settled(1.0 - x) - erfc_positive(y), erf_f32(y) - x, x < 0.5);
    return y - excess * 0.886226925 * exp_f32(y * y);
}

// Starts from Winitzki's approximation, which is within 0.2%.
fn erfinv_f32(x: f32) -> f32 {
    let a = abs(x);
    let logarithm = log_f32((1.0 - a) * (1.0 + a));
    let middle = 4.33074675 + 0.5 * logarithm;
    let spread = max(-6.80272109 * logarithm, 0.0);
    let guess = sqrt(spread / (sqrt(middle * middle + spread) + middle));
    let inside = refine_erfinv(refine_erfinv(guess, a), a);
    let edge = select(nan(), infinity(), magnitude_bits(x) == 0x3f800000u);
    return copysign_f32(select(edge, inside, magnitude_bits(x) < 0x3f800000u), x);
}

// The standard normal distribution function.
fn ndtr_f32(x: f32) -> f32 {
    let tail = 0.5 * erfc_positive(min(abs(x) * 0.707106781, 11.0));
    return keep_nan(x, select(1.0 - tail, tail, x < 0.0));
}

// Trigonometry.

// The high word of a product, where m has at most 24 bits.
fn product_high(m: u32, word: u32) -> u32 {
    let middle = (m >> 16u) * (word & 0xffffu) + (((m & 0xffffu) * (word & 0xffffu)) >> 16u);
    return (m >> 16u) * (word >> 16u) + (((m & 0xffffu) * (word >> 16u) + (middle & 0xffffu)) >> 16u) + (middle >> 16u);
}

// For a large x, the nearest count of quarter turns modulo 4, and the angle that is left. This is Payne and Hanek's method:
// of the bits of 2 / pi, those that give whole turns are left out, and the next 96 are multiplied by the significand.
fn far_quarter_turns(x: f32) -> vec2<f32> {
    let first = (magnitude_bits(x) >> 23u) - 120u;
    var words = vec4(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u);
    words = select(words, vec4(words.yzw, 0xf534ddc0u), first >= 32u);
    words = select(words, vec4(words.yzw, 0xdb629599u), first >= 64u);
    words = select(words, vec4(words.yzw, 0x3c439041u), first >= 96u);
    words = select(words, vec4(words.yzw, 0xfe5163abu), first >= 128u);
    let bits = (words.xyz << vec3(first & 31u)) | ((words.yzw >> vec3(1u)) >> vec3(31u - (first & 31u)));
    let m = (bitcast<u32>(x) & 0x7fffffu) | 0x800000u;
    let low = m * bits.y + product_high(m, bits.z);
    let high = m * bits.x + product_high(m, bits.y) + u32(low < m * bits.y);
    let k = (high + 0x20000000u) >> 30u;
    let rest = f32(bitcast<i32>(high - (k << 30u) + (low >> 31u))) + f32(bitcast<i32>(low)) * 0x1p-32f;
    return vec2(f32(k), settled(rest) * 1.46291808e-9) * select(1.0, -1.0, is_negative(x));
}

// sin(x + turns * pi / 2).
fn sine_turned(x: f32, turns: i32) -> f32 {
    var k = round(x * 0.636619772);
    var r = take_out(take_out(take_out(x, k, 1.5703125), k, 4.83751297e-4), k, 7.54978995e-8);
    if magnitude_bits(x) >= 0x46000000u {
        let far = far_quarter_turns(x);
        k = far.x;
        r = far.y;
    }
    let z = r * r;
    let sine = r + r * z * (-0.166666667 + z * (8.33333333e-3 + z * (-1.98412698e-4 + z * 2.75573192e-6)));
    let cosine = 1.0 + z * (-0.5 + z * (0.0416666667 + z * (-1.38888889e-3 + z * 2.48015873e-5)));
    let quadrant = i32(k) + turns;
    let value = select(sine, cosine, (quadrant & 1) != 0);
    return select(nan(), select(value, -value, (quadrant & 2) != 0), is_finite(x));
}

fn sin_f32(x: f32) -> f32 { return sine_turned(x, 0); }
fn cos_f32(x: f32) -> f32 { return sine_turned(x, 1); }
fn tan_f32(x: f32) -> f32 { return sin_f32(x) / cos_f32(x); }

// The angle of the point (x, y). Symmetries bring it within an eighth of a half turn, where the series is short.
fn atan2_f32(y: f32, x: f32) -> f32 {
    let low = min(magnitude_bits(x), magnitude_bits(y));
    let high = max(magnitude_bits(x), magnitude_bits(y));
    let ratio = select(select(from_bits(low) / from_bits(high), 1.0, low == high), 0.0, high < 0x800000u);
    let turned = ratio > 0.414213562;
    let r = select(ratio, (ratio - 1.0) / (ratio + 1.0), turned);
    let z = r * r;
    let tail = 0.111111111 + z * (-0.0909090909 + z * (0.0769230769 + z * -0.0666666667));
    var angle = r + r * z * (-0.333333333 + z * (0.2 + z * (-0.142857143 + z * tail)));
    angle = select(angle, angle + 0.785398163, turned);
    angle = select(angle, 1.57079633 - angle, magnitude_bits(y) > magnitude_bits(x));
    angle = select(angle, 3.14159265 - angle, is_negative(x));
    return select(nan(), copysign_f32(angle, y), ordered(x, y));
}

// Both legs are first scaled by a power of two, so that their squares neither overflow nor vanish.
fn hypot_f32(a: f32, b: f32) -> f32 {
    let exponent = clamp(max(magnitude_bits(a), magnitude_bits(b)) & 0x7f800000u, 0x800000u, 0x7e000000u);
    let x = settled(a * from_bits(0x7f000000u - exponent));
    let y = settled(b * from_bits(0x7f000000u - exponent));
    return select(sqrt_f32(x * x + y * y) * from_bits(exponent), infinity(), is_infinite(a) || is_infinite(b));
}

fn atan_f32(x: f32) -> f32 { return atan2_f32(x, 1.0); }
fn other_leg(x: f32) -> f32 { return sqrt_f32((1.0 - x) * (1.0 + x)); }
fn asin_f32(x: f32) -> f32 { return atan2_f32(x, other_leg(x)); }
fn acos_f32(x: f32) -> f32 { return atan2_f32(other_leg(x), x); }

// Half of exp(|x|), which is finite for a while after exp(|x|) has overflowed.
fn half_exp(x: f32) -> f32 {
    let bounded = min(abs(x), 90.0);
    let k = round(bounded * 1.44269504);
    return keep_nan(x, scaled_exp(less_log_twos(bounded, k), k - 1.0));
}

fn cosh_f32(x: f32) -> f32 {
    let rising = half_exp(x);
    return rising + 0.25 / rising;
}

// Past 2^13, the square of x swamps the 1 beside it.
fn asinh_f32(x: f32) -> f32 {
    let near = log1p_f32(abs(x) + x * x / (1.0 + sqrt(1.0 + x * x)));
    return copysign_f32(select(log_f32(abs(x)) + 0.693147181, near, magnitude_bits(x) < 0x46000000u), x);
}

fn acosh_f32(x: f32) -> f32 {
    let excess = settled(x - 1.0);
    let near = log1p_f32(excess + sqrt_f32(excess * (excess + 2.0)));
    return select(select(log_f32(x) + 0.693147181, near, magnitude_bits(x) < 0x46000000u), nan(), x < 1.0);
}

fn atanh_f32(x: f32) -> f32 { return copysign_f32(0.5 * (log1p_f32(x) - log1p_f32(-x)), x); }

fn sinh_f32(x: f32) -> f32 {
    let z = x * x;
    let series = x + x * z * (0.166666667 + z * (8.33333333e-3 + z * 1.98412698e-4));
    let rising = half_exp(x);
    return select(copysign_f32(rising - 0.25 / rising, x), series, magnitude_bits(x) < 0x3f000000u);
}
