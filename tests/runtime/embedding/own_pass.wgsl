@group(0) @binding(0) var<storage, read_write> x: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(local_invocation_index) i: u32) {
    if i < arrayLength(&x) { x[i] = 2.0 * x[i] + 1.0; }
}
