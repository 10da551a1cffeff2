// The input and the results of the QR factorisation in `householder.wgsl`.

fn prepare(_k: u32) {
    for (var i = lane; i < $m * $n; i += $lanes) {
        put($work + i, load0(matrix * $m * $n + i));
    }
}

fn emit(_k: u32) {
    for (var i = lane; i < $width * $n; i += $lanes) {
        store_r(matrix * $width * $n + i, select(0.0, cell($work + i), i / $n <= i % $n));
    }
}

fn emit_basis(_k: u32) {
    for (var i = lane; i < $m * $width; i += $lanes) {
        store_q(matrix * $m * $width + i, cell($basis + i));
    }
}
