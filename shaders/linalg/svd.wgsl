// The singular value decomposition, by one-sided Jacobi, of a tall matrix or of the transpose of a wide one.
//
// Rotations make the columns of A V orthogonal, and their lengths are then the singular values. U comes from a QR
// factorisation of those columns, longest first, so it is orthonormal and complete whatever the rank.
#flags accumulates wide

// A column this much shorter than the largest element is rounding noise, whose direction doesn't matter.
const NOISE = 1e-6;

fn element(i: u32) -> f32 {
    #if wide
    return load0((matrix * $n + i % $n) * $m + i / $n);
    #else
    return load0(matrix * $m * $n + i);
    #end
}

fn play(turn: u32) -> bool {
    var far = false;
    for (var first = 0u; first < $pairs; first += $pairs_across) {
        let number = first + lane % $pairs_across;
        let columns = pair(turn, number);
        var products = vec3(0.0);
        if is_pair(number) {
            for (var i = lane / $pairs_across; i < $m; i += $lanes / $pairs_across) {
                let x = cell($rotated + i * $n + columns.x);
                let y = cell($rotated + i * $n + columns.y);
                products += vec3(x * x, y * y, x * y);
            }
        }
        products = total(products, $pairs_across);
        let lengths = max(sqrt(products.xy), vec2(NOISE));
        let rounding = EPSILON * lengths.x * lengths.y;
        if is_pair(number) && abs(products.z) > rounding {
            rotate_columns(columns, rotation(products.x, products.y, products.z).xy);
            // The product's own rounding error grows with its length.
            far = far || abs(products.z) > rounding * (8.0 + 2.0 * sqrt(f32($m)));
        }
    }
    return far;
}

// The values are negated lengths, so that ascending order has the longest first.
fn measure(_k: u32) {
    for (var first = 0u; first < $team_n; first += $across) {
        let j = first + lane % $across;
        var squares = 0.0;
        if j < $n {
            for (var i = lane / $across; i < $m; i += $lanes / $across) {
                let x = cell($rotated + i * $n + j);
                squares += x * x;
            }
        }
        squares = total(vec3(squares), $across).x;
        if j < $n && lane < $across {
            put($values + j, -sqrt(squares));
        }
    }
}

fn emit(_k: u32) {
    for (var j = lane; j < $n; j += $lanes) {
        store_s(matrix * $n + place(j), unscaled(abs(cell($values + j))));
    }
    #if accumulates
    for (var i = lane; i < $n * $n; i += $lanes) {
        #if wide
        store_u((matrix * $n + i / $n) * $n + place(i % $n), cell($vectors + i));
        #else
        store_vh((matrix * $n + place(i % $n)) * $n + i / $n, cell($vectors + i));
        #end
    }
    #end
    if lane == 0u {
        store_finding(matrix, i32(is_nan(cell($peak)) || ran_out_of_sweeps()));
    }
}

fn arrange(_k: u32) {
    for (var i = lane; i < $m * $n; i += $lanes) {
        exchange($work + i / $n * $n, 1u, $n, place(i % $n), cell($rotated + i));
    }
}

// R is diagonal, and its signs go into U.
fn emit_basis(_k: u32) {
    for (var i = lane; i < $m * $width; i += $lanes) {
        let j = i % $width;
        let flipped = j < $n && cell($work + min(j, $n - 1u) * ($n + 1u)) < 0.0;
        let x = select(1.0, -1.0, flipped) * cell($basis + i);
        #if wide
        store_vh((matrix * $width + j) * $m + i / $width, x);
        #else
        store_u(matrix * $m * $width + i, x);
        #end
    }
}
