enable f16;

// Word `n` of the buffer starts out as `n`.
struct Data { one: f16, three: vec3<f16>, tucked: f16, pairs: array<vec2<f16>, 2>, word: u32, rest: array<f16> }

const TABLE = array(1.5h, -0.25h);

@group(0) @binding(2) var<storage, read_write> data: Data;

fn h(x: f32) -> f16 { return f16(f(x)); }

@compute @workgroup_size(1)
fn main() {
    check_f(f32(h(1.5) * 3.0h - 0.25h), 4.25);
    check_f(f32(-TABLE[u(1)] / h(2.0)), 0.125);
    check_b(h(1.0) < 2.0h && h(-0.0) == 0.0h);
    check_i(i32(h(-7.75)) + i32(f16(i(100))), 93);
    check_f(f32(max(h(1.0), 2.0h) + floor(h(2.5)) + select(1.0h, 8.0h, u(1) == 1u)), 12.0);
    let v = vec3<f16>(vec3(f(1.0), 2.0, 3.0));
    check_f(f32(dot(v, v * 2.0h)), 28.0);
    check_f(f32((mat2x2(v.xy, v.yz) * v.xz).y), 11.0);

    check_u(data.word, 6u);
    check_u(arrayLength(&data.rest), 2034u);
    data.tucked = h(5.0);
    data.three = v;
    // A sum is rounded to 11 bits, with ties to even.
    data.pairs[1] = vec2(h(2048.0) + 1.0h, h(2050.0) + 1.0h);
    storageBarrier();
    check_f(f32(data.tucked + data.three[u(2)]), 8.0);
    check_f(f32(data.pairs[u(1)].x), 2048.0);
    check_f(f32(data.pairs[u(1)].y), 2052.0);
}
