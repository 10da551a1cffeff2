// The arithmetic of a softmax that is taken a few scores at a time.

// A running maximum starts at the least finite number, so that a score of minus infinity never meets itself. Fast math
// would drop a maximum with that constant.
fn no_peak() -> f32 { return settled(-0x1.fffffep127f); }

// exp(x - peak). The built-in is accurate where the result matters, and is kept away from NaN and infinity.
fn decay(x: f32, peak: f32) -> f32 {
    let below = x - peak;
    return keep_nan(below, exp2(clamp(below, -120.0, 0.0) * 1.44269504));
}

// A query that sees no key has a total of zero, and gives zeros.
fn reciprocal(total: f32) -> f32 { return select(1.0 / total, 0.0, magnitude_bits(total) == 0u); }

fn sum_of(x: vec4<f32>) -> f32 { return (x.x + x.y) + (x.z + x.w); }
