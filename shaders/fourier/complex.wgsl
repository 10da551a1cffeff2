// Complex numbers, two to a vector: real, imaginary, real, imaginary.

alias Two = vec4<f32>;

// A whole turn in the transform's direction.
const TURN = $sense * 6.283185307179586;

fn times_i(x: Two) -> Two { return vec4(-x.y, x.x, -x.w, x.z); }
fn times(a: Two, b: Two) -> Two { return a * b.xxzz + times_i(a) * b.yyww; }

// The point that lies `part` of `whole` round the unit circle.
fn root(part: u32, whole: u32) -> vec2<f32> {
    let angle = TURN * (f32(part) / f32(whole));
    return vec2(cos_f32(angle), sin_f32(angle));
}
