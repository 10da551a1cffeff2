// Multiply-adds that touch almost no memory. Sixteen chains are independent, so that none waits for its last result.

@group(0) @binding(0) var<uniform> turns: u32;
@group(0) @binding(1) var<storage, read> factors: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> sums: array<vec4<f32>>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let x = factors[id.x];
    var a = x;
    var b = x.yzwx;
    var c = x.zwxy;
    var d = x.wxyz;
    for (var turn = 0u; turn < turns; turn++) {
        a = (((((((a * x + x) * x + x) * x + x) * x + x) * x + x) * x + x) * x + x) * x + x;
        b = (((((((b * x + x) * x + x) * x + x) * x + x) * x + x) * x + x) * x + x) * x + x;
        c = (((((((c * x + x) * x + x) * x + x) * x + x) * x + x) * x + x) * x + x) * x + x;
        d = (((((((d * x + x) * x + x) * x + x) * x + x) * x + x) * x + x) * x + x) * x + x;
    }
    sums[id.x] = a + b + c + d;
}
