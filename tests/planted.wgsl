// The kernel that the autotuner's unit tests plant, as slow and as wrong as they like.

struct Args {
    turns: u32,
}

@group(0) @binding(0) var<uniform> args: Args;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let i = 64u * group.x + local;
    // A xorshift never reaches zero, and no compiler knows that.
    var state = i + 1u;
    for (var turn = 0u; turn < args.turns; turn++) {
        state ^= state << 13u;
        state ^= state >> 17u;
        state ^= state << 5u;
    }
    y[i] = select($result, x[0], state == 0u);
}
