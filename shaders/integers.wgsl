// Bitwise functions, and 64-bit integers. Those are two words, the low one first, so they need no feature of a device.

fn bitwise_and_i32(a: i32, b: i32) -> i32 { return a & b; }
fn bitwise_or_i32(a: i32, b: i32) -> i32 { return a | b; }
fn bitwise_xor_i32(a: i32, b: i32) -> i32 { return a ^ b; }
// A count that is negative or too large shifts every bit out.
fn shift_left_i32(a: i32, b: i32) -> i32 { return select(0, bitcast<i32>(bitcast<u32>(a) << u32(b & 31)), bitcast<u32>(b) < 32u); }
fn shift_right_i32(a: i32, b: i32) -> i32 { return a >> min(bitcast<u32>(b), 31u); }

// Conversions.

fn join_words_i32(low: i32, high: i32) -> vec2<u32> { return bitcast<vec2<u32>>(vec2(low, high)); }
fn i64_of_i32(x: i32) -> vec2<u32> { return join_words_i32(x, x >> 31u); }
fn i32_of_i64(x: vec2<u32>) -> i32 { return bitcast<i32>(x.x); }

fn i64_of_f32(x: f32) -> vec2<u32> {
    let high = floor(abs(x) * 0x1p-32f);
    return with_sign(vec2(u32(abs(x) - high * 0x1p32f), u32(high)), is_negative(x));
}

// The leading 32 bits are rounded. Their last is set if any bit after them is, so that only a true tie is taken for one.
fn f32_of_i64(x: vec2<u32>) -> f32 {
    let magnitude = abs_i64(x);
    let dropped = 32u - countLeadingZeros(magnitude.y);
    let words = shift_left_i64(magnitude, vec2(32u - dropped, 0u));
    let rounded = f32(words.y | u32(words.x != 0u)) * from_bits((127u + dropped) << 23u);
    return select(rounded, -rounded, is_below_zero(x));
}

// Comparisons and choices.

fn is_below_zero(x: vec2<u32>) -> bool { return x.y >= 0x80000000u; }
fn is_nonzero(x: vec2<u32>) -> bool { return (x.x | x.y) != 0u; }
fn is_less_unsigned(a: vec2<u32>, b: vec2<u32>) -> bool { return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x)); }
fn is_less(a: vec2<u32>, b: vec2<u32>) -> bool { return is_less_unsigned(a ^ lowest_i64(), b ^ lowest_i64()); }

fn eq_i64(a: vec2<u32>, b: vec2<u32>) -> i32 { return i32(!is_nonzero(a ^ b)); }
fn ne_i64(a: vec2<u32>, b: vec2<u32>) -> i32 { return i32(is_nonzero(a ^ b)); }
fn lt_i64(a: vec2<u32>, b: vec2<u32>) -> i32 { return i32(is_less(a, b)); }
fn le_i64(a: vec2<u32>, b: vec2<u32>) -> i32 { return i32(!is_less(b, a)); }
fn gt_i64(a: vec2<u32>, b: vec2<u32>) -> i32 { return lt_i64(b, a); }
fn ge_i64(a: vec2<u32>, b: vec2<u32>) -> i32 { return le_i64(b, a); }
fn choose_i64(a: vec2<u32>, b: vec2<u32>, first: i32) -> vec2<u32> { return select(b, a, first != 0); }
fn maximum_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(a, b, is_less(a, b)); }
fn minimum_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(b, a, is_less(a, b)); }
fn relu_i64(x: vec2<u32>) -> vec2<u32> { return select(x, zero_i64(), is_below_zero(x)); }

fn zero_i64() -> vec2<u32> { return vec2(0u, 0u); }
fn one_i64() -> vec2<u32> { return vec2(1u, 0u); }
fn lowest_i64() -> vec2<u32> { return vec2(0u, 0x80000000u); }
fn highest_i64() -> vec2<u32> { return vec2(0xffffffffu, 0x7fffffffu); }

// Arithmetic.

fn add_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return vec2(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x)); }
fn sub_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }
fn neg_i64(x: vec2<u32>) -> vec2<u32> { return sub_i64(zero_i64(), x); }
fn with_sign(x: vec2<u32>, negative: bool) -> vec2<u32> { return select(x, neg_i64(x), negative); }
fn abs_i64(x: vec2<u32>) -> vec2<u32> { return with_sign(x, is_below_zero(x)); }
fn sign_i64(x: vec2<u32>) -> vec2<u32> { return with_sign(vec2(u32(is_nonzero(x)), 0u), is_below_zero(x)); }

fn mul_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let low = multiply_wide(a.x, b.x);
    return vec2(low.y, low.x + a.x * b.y + a.y * b.x);
}

// The quotient of the magnitudes, and then the remainder. The high word takes one division, and the low one goes bit by bit.
fn divide_magnitudes(dividend: vec2<u32>, divisor: vec2<u32>) -> vec4<u32> {
    let a = abs_i64(dividend);
    let b = abs_i64(divisor);
    let word = max(b.x, 1u);
    if (a.y | b.y) == 0u {
        return vec4(a.x / word, 0u, a.x % word, 0u);
    }
    let high = select(0u, a.y / word, b.y == 0u);
    var rest = vec2(a.y - high * word, 0u);
    var low = a.x;
    for (var bit = 0u; bit < 32u; bit++) {
        rest = vec2((rest.x << 1u) | (low >> 31u), (rest.y << 1u) | (rest.x >> 31u));
        let goes = !is_less_unsigned(rest, b);
        rest = select(rest, sub_i64(rest, b), goes);
        low = (low << 1u) | u32(goes);
    }
    return vec4(low, high, rest);
}

fn floor_divide_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let both = divide_magnitudes(a, b);
    let is_down = is_below_zero(a ^ b);
    return with_sign(add_i64(both.xy, vec2(u32(is_down && is_nonzero(both.zw)), 0u)), is_down);
}

fn fmod_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return with_sign(divide_magnitudes(a, b).zw, is_below_zero(a)); }

fn remainder_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let rest = fmod_i64(a, b);
    return select(rest, add_i64(rest, b), is_nonzero(rest) && is_below_zero(a ^ b));
}

// Two bits of the exponent a turn.
fn pow_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    var result = one_i64();
    var power = a;
    for (var bits = abs_i64(b); is_nonzero(bits); bits = vec2((bits.x >> 2u) | (bits.y << 30u), bits.y >> 2u)) {
        let square = mul_i64(power, power);
        result = mul_i64(result, select(one_i64(), power, (bits.x & 1u) != 0u));
        result = mul_i64(result, select(one_i64(), square, (bits.x & 2u) != 0u));
        power = mul_i64(square, square);
    }
    return select(result, zero_i64(), is_below_zero(b) && is_nonzero(abs_i64(a) ^ one_i64()));
}

// Bits.

fn bitwise_and_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return a & b; }
fn bitwise_or_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return a | b; }
fn bitwise_xor_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return a ^ b; }

fn shift_left_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let count = b.x & 31u;
    let near = vec2(a.x << count, (a.y << count) | ((a.x >> 1u) >> (31u - count)));
    return select(zero_i64(), select(near, vec2(0u, near.x), b.x >= 32u), b.y == 0u && b.x < 64u);
}

fn shift_right_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let whole = select(63u, b.x, b.y == 0u && b.x < 64u);
    let count = whole & 31u;
    let near = vec2((a.x >> count) | ((a.y << 1u) << (31u - count)), bitcast<u32>(bitcast<i32>(a.y) >> count));
    return select(near, vec2(near.y, bitcast<u32>(bitcast<i32>(a.y) >> 31u)), whole >= 32u);
}
