// The Cholesky factor of a symmetric matrix, a column a step. Only the lower triangle is read.

fn prepare(_k: u32) {
    for (var i = lane; i < $n * $n; i += $lanes) {
        put($work + i, select(0.0, load0(matrix * $n * $n + i), i % $n <= i / $n));
    }
    if lane == 0u {
        put($failed, 0.0);
    }
}

fn eliminate(k: u32) {
    let pivot = cell($work + k * $n + k);
    let root = sqrt(pivot);
    sync();
    // The column is mirrored into row k, where neighbouring lanes find neighbouring elements.
    for (var i = k + 1u + lane; i < $n; i += $lanes) {
        let x = cell($work + i * $n + k) / root;
        put($work + i * $n + k, x);
        put($work + k * $n + i, x);
    }
    if lane == 0u {
        put($work + k * $n + k, root);
        put($failed, select(1.0, cell($failed), gt_f32(pivot, 0.0) != 0));
    }
    sync();
    for (var i = k + 1u + lane / $across; i < $n; i += $lanes / $across) {
        let factor = cell($work + i * $n + k);
        for (var j = k + 1u + lane % $across; j < $n; j += $across) {
            if j <= i {
                put($work + i * $n + j, cell($work + i * $n + j) - factor * cell($work + k * $n + j));
            }
        }
    }
}

fn emit(_k: u32) {
    for (var i = lane; i < $n * $n; i += $lanes) {
        store_factor(matrix * $n * $n + i, select(0.0, cell($work + i), i % $n <= i / $n));
    }
    if lane == 0u {
        store_finding(matrix, i32(cell($failed)));
    }
}
