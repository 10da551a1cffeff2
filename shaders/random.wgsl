// Counter-based random numbers: element `i` of draw number `draw` under a 64-bit seed.

// The high and low words of a 64-bit product.
fn multiply_wide(a: u32, b: u32) -> vec2<u32> {
    let low = (a & 0xffffu) * (b & 0xffffu);
    let across = (a >> 16u) * (b & 0xffffu) + (low >> 16u);
    let down = (a & 0xffffu) * (b >> 16u) + (across & 0xffffu);
    return vec2((a >> 16u) * (b >> 16u) + (across >> 16u) + (down >> 16u), a * b);
}

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
fn philox(i: i32, draw_low: i32, draw_high: i32, seed_low: i32, seed_high: i32) -> vec4<u32> {
    var counter = bitcast<vec4<u32>>(vec4(i, 0, draw_low, draw_high));
    var key = bitcast<vec2<u32>>(vec2(seed_low, seed_high));
    for (var pass_number = 0u; pass_number < 10u; pass_number++) {
        let first = multiply_wide(0xd2511f53u, counter.x);
        let second = multiply_wide(0xcd9e8d57u, counter.z);
        counter = vec4(second.x ^ counter.y ^ key.x, second.y, first.x ^ counter.w ^ key.y, first.y);
        key += vec2(0x9e3779b9u, 0xbb67ae85u);
    }
    return counter;
}

// In [0, 1), with as many bits as an f32 holds.
fn unit_interval(bits: u32) -> f32 { return f32(bits >> 8u) * 0x1p-24f; }

// Uniform in [0, 1), cut to `digits` binary digits so that a narrow float can't round up to 1.
fn uniform_i32(i: i32, draw_low: i32, draw_high: i32, seed_low: i32, seed_high: i32, digits: i32) -> f32 {
    return unit_interval(philox(i, draw_low, draw_high, seed_low, seed_high).x & ~(0xffffffffu >> u32(digits)));
}

// Standard normal, by the Box-Muller transform.
fn normal_i32(i: i32, draw_low: i32, draw_high: i32, seed_low: i32, seed_high: i32) -> f32 {
    let bits = philox(i, draw_low, draw_high, seed_low, seed_high);
    let radius = sqrt(max(-2.0 * log1p_f32(-unit_interval(bits.x)), 0.0));
    return radius * cos_f32(6.28318531 * unit_interval(bits.y));
}

// Uniform in `low .. low + count`, with `count` unsigned. Scaling 64 bits leaves a bias below 2^-32.
fn integer_i32(i: i32, draw_low: i32, draw_high: i32, seed_low: i32, seed_high: i32, low: i32, count: i32) -> i32 {
    let bits = philox(i, draw_low, draw_high, seed_low, seed_high);
    let upper = multiply_wide(bits.x, bitcast<u32>(count));
    let carry = upper.y + multiply_wide(bits.y, bitcast<u32>(count)).x < upper.y;
    return low + bitcast<i32>(upper.x + u32(carry));
}

// Exponential with rate 1, and never zero. The smallest of many such numbers matters, so they get 64 bits near zero.
fn exponential_i32(i: i32, draw_low: i32, draw_high: i32, seed_low: i32, seed_high: i32) -> f32 {
    let bits = philox(i, draw_low, draw_high, seed_low, seed_high);
    let unit = f32(bits.x) * 0x1p-32f + f32(bits.y | 1u) * 0x1p-64f;
    return -log1p_f32(-min(unit, 0.99999994));
}
