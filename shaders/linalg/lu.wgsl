// P A = L U with partial pivoting, a column a step. L, without its diagonal of ones, and U share one matrix.

fn prepare(_k: u32) {
    for (var i = lane; i < $n * $n; i += $lanes) {
        put($work + i, load0(matrix * $n * $n + i));
    }
    for (var i = lane; i < $n; i += $lanes) {
        put($origins + i, f32(i));
    }
    if lane == 0u {
        put($parity, 1.0);
    }
}

fn swap_rows(start: u32, stride: u32, k: u32, other: u32) {
    let at = start + k * stride;
    put(at, exchange(at, stride, $n - k, other - k, cell(at)));
}

fn eliminate(k: u32) {
    var bid = vec2(0u, k);
    for (var i = k + lane; i < $n; i += $lanes) {
        let magnitude = magnitude_bits(cell($work + i * $n + k));
        bid = select(bid, vec2(magnitude, i), magnitude > bid.x);
    }
    let chosen = winner(bid).y;
    sync();
    for (var j = lane; j < $n; j += $lanes) {
        swap_rows($work + j, $n, k, chosen);
    }
    if lane == 0u {
        swap_rows($origins, 1u, k, chosen);
        put($parity, select(-1.0, 1.0, chosen == k) * cell($parity));
    }
    sync();
    let pivot = cell($work + k * $n + k);
    for (var i = k + 1u + lane; i < $n; i += $lanes) {
        let x = cell($work + i * $n + k);
        // A GPU's x / x need not be 1, and a repeated row must cancel exactly for the matrix to be found singular.
        let factor = select(x / pivot, sign(x) * sign(pivot), eq_f32(abs(x), abs(pivot)) != 0);
        put($work + i * $n + k, factor);
    }
    sync();
    for (var i = k + 1u + lane / $across; i < $n; i += $lanes / $across) {
        let factor = cell($work + i * $n + k);
        for (var j = k + 1u + lane % $across; j < $n; j += $across) {
            put($work + i * $n + j, cell($work + i * $n + j) - factor * cell($work + k * $n + j));
        }
    }
}

fn emit(_k: u32) {
    for (var i = lane; i < $n * $n; i += $lanes) {
        store_factors(matrix * $n * $n + i, cell($work + i));
    }
    // The row of A that each row came from, and then the inverse of that.
    for (var i = lane; i < $n; i += $lanes) {
        let origin = u32(cell($origins + i));
        store_orders(2u * matrix * $n + i, i32(origin));
        store_orders((2u * matrix + 1u) * $n + origin, i32(i));
    }
    if lane == 0u {
        emit_determinant();
    }
}

// The product keeps its exponent apart, so that it overflows only if the determinant does.
fn emit_determinant() {
    var product = cell($parity);
    var exponent = 0;
    var signs = product;
    var singular = false;
    for (var k = 0u; k < $n; k++) {
        let pivot = cell($work + k * $n + k);
        let own = binade(magnitude_bits(pivot));
        product *= settled(pivot * own.y);
        let carry = binade(magnitude_bits(product));
        product = settled(product * carry.y);
        exponent += (bitcast<i32>(own.x) >> 23u) + (bitcast<i32>(carry.x) >> 23u) - 254;
        signs *= sign_f32(pivot);
        singular = singular || eq_f32(pivot, 0.0) != 0;
    }
    let bounded = clamp(exponent, -252, 254);
    let low = bounded >> 1u;
    let halfway = settled(product * from_bits(u32(low + 127) << 23u));
    store_determinant(matrix, halfway * from_bits(u32(bounded - low + 127) << 23u));
    store_sign(matrix, signs);
    store_logarithm(matrix, log_f32(abs(product)) + 0.693147181 * f32(exponent));
    store_finding(matrix, i32(singular));
}
