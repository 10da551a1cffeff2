// A matrix product to start from: c = a b, for row-major a [m, k] and b [k, n].
// A workgroup computes a 32x32 tile of c, through slabs of a and b in workgroup memory.

struct Sizes { m: u32, n: u32, k: u32 }

@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> a: array<f32>;
@group(0) @binding(2) var<storage, read> b: array<f32>;
@group(0) @binding(3) var<storage, read_write> c: array<f32>;

const DEPTH = 8u;

// For each step along k, four rows of a or four columns of b for each invocation along that axis.
var<workgroup> a_slab: array<array<vec4<f32>, 8>, DEPTH>;
var<workgroup> b_slab: array<array<vec4<f32>, 8>, DEPTH>;

fn a_at(row: u32, step: u32) -> f32 {
    if row < sizes.m && step < sizes.k { return a[row * sizes.k + step]; }
    return 0.0;
}

fn b_at(step: u32, column: u32) -> f32 {
    if column < sizes.n && step < sizes.k { return b[step * sizes.n + column]; }
    return 0.0;
}

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_id) local: vec3<u32>) {
    let row = 4u * id.y;
    let column = 4u * id.x;
    var sums = mat4x4<f32>();
    for (var start = 0u; start < sizes.k; start += DEPTH) {
        let i = start + local.x;
        let j = start + local.y;
        a_slab[local.x][local.y] = vec4(a_at(row, i), a_at(row + 1u, i), a_at(row + 2u, i), a_at(row + 3u, i));
        b_slab[local.y][local.x] = vec4(b_at(j, column), b_at(j, column + 1u), b_at(j, column + 2u), b_at(j, column + 3u));
        workgroupBarrier();
        for (var step = 0u; step < DEPTH; step++) {
            let left = a_slab[step][local.y];
            let right = b_slab[step][local.x];
            sums += mat4x4(left.x * right, left.y * right, left.z * right, left.w * right);
        }
        workgroupBarrier();
    }
    for (var i = 0u; i < 4u && row + i < sizes.m; i++) {
        for (var j = 0u; j < 4u && column + j < sizes.n; j++) {
            c[(row + i) * sizes.n + column + j] = sums[i][j];
        }
    }
}
