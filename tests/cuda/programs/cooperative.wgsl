enable f16;
enable wgpu_cooperative_matrix;

alias Left = coop_mat16x16<f16, A>;
alias Right = coop_mat16x16<f16, B>;
alias Sums = coop_mat16x16<f32, C>;

@group(0) @binding(2) var<storage, read_write> data: array<f32>;

// Both are row-major, with rows of 24.
var<workgroup> left: array<f16, 384>;
var<workgroup> right: array<f16, 384>;
var<workgroup> staged: array<f32, 256>;

fn a(row: u32, column: u32) -> f32 { return f32((3u * row + column) % 7u) - 2.0; }
fn b(row: u32, column: u32) -> f32 { return f32((row + 5u * column) % 11u) * 0.5; }

@compute @workgroup_size(32)
fn main(@builtin(local_invocation_index) index: u32, @builtin(workgroup_id) group: vec3<u32>) {
    for (var n = index; n < 384u; n += 32u) {
        left[n] = f16(a(n / 24u, n % 24u));
        right[n] = f16(b(n / 24u, n % 24u));
    }
    workgroupBarrier();
    var sums: Sums;
    sums = coopMultiplyAdd(coopLoadT<Left>(&left[0], 24u), coopLoadT<Right>(&right[0], 24u), sums);
    coopStoreT(sums, &staged[0], 16u);
    workgroupBarrier();
    // Without the T, a load or a store transposes.
    let again = coopLoadT<Sums>(&staged[0], 16u);
    let both = coopMultiplyAdd(coopLoad<Left>(&left[0], 24u), coopLoadT<Right>(&right[0], 24u), again * 3.0 - sums);
    let start = 512u * group.x;
    coopStore(both, &data[start], 20u);
    storageBarrier();

    for (var n = index; n < 256u; n += 32u) {
        let row = n / 16u;
        let column = n % 16u;
        var plain = 0.0;
        var transposed = 0.0;
        for (var k = 0u; k < 16u; k++) {
            plain += a(row, k) * b(k, column);
            transposed += a(k, row) * b(k, column);
        }
        check_f(staged[n], plain);
        check_f(data[start + 20u * column + row], 2.0 * plain + transposed);
    }
}
