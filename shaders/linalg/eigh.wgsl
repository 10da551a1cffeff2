// The eigenvalues and eigenvectors of a symmetric matrix, by two-sided Jacobi. Only the lower triangle is read.
#flags accumulates

// Beside a diagonal this much smaller than the largest element, the rest need not shrink any further.
const SMALL = 1e-3;

fn element(i: u32) -> f32 {
    return load0((matrix * $n + max(i / $n, i % $n)) * $n + min(i / $n, i % $n));
}

// Each pair has four cells of `turns`: its rotation, and the two elements that this leaves on the diagonal.
fn turn_of(number: u32) -> vec2<f32> { return vec2(cell($turns + 4u * number), cell($turns + 4u * number + 1u)); }

fn play(turn: u32) -> bool {
    var far = false;
    for (var number = lane; number < $pairs; number += $lanes) {
        var planned = vec4(0.0);
        if is_pair(number) {
            let columns = pair(turn, number);
            let a = cell($rotated + columns.x * ($n + 1u));
            let b = cell($rotated + columns.y * ($n + 1u));
            let c = cell($rotated + columns.x * $n + columns.y);
            let rounding = EPSILON * max(sqrt(abs(a * b)), SMALL);
            if abs(c) > 0.25 * rounding {
                let by = rotation(a, b, c);
                planned = vec4(by.xy, a - by.z * c, b + by.z * c);
                far = far || abs(c) > 4.0 * rounding;
            }
        }
        #for i in 0..4
        put($turns + 4u * number + {i}u, planned[{i}]);
        #end
    }
    sync();
    for (var number = lane % $pairs_across; number < $pairs; number += $pairs_across) {
        let by = turn_of(number);
        if is_pair(number) && by.x != 0.0 {
            rotate_columns(pair(turn, number), by);
        }
    }
    sync();
    for (var number = lane / $across; number < $pairs; number += $lanes / $across) {
        let by = turn_of(number);
        if is_pair(number) && by.x != 0.0 {
            rotate_rows(pair(turn, number), by, $turns + 4u * number + 2u);
        }
    }
    return far;
}

// Where the rows cross their own columns the outcome is known, more exactly than rotating would give it.
fn rotate_rows(rows: vec2<u32>, by: vec2<f32>, diagonal: u32) {
    for (var j = lane % $across; j < $n; j += $across) {
        let at = $rotated + rows * $n + j;
        if j == rows.x || j == rows.y {
            put(at.x, select(0.0, cell(diagonal), j == rows.x));
            put(at.y, select(0.0, cell(diagonal + 1u), j == rows.y));
        } else {
            rotate(at, by);
        }
    }
}

fn measure(_k: u32) {
    for (var j = lane; j < $n; j += $lanes) {
        put($values + j, cell($rotated + j * ($n + 1u)));
    }
}

fn emit(_k: u32) {
    for (var j = lane; j < $n; j += $lanes) {
        store_values(matrix * $n + place(j), unscaled(cell($values + j)));
    }
    #if accumulates
    for (var i = lane; i < $n * $n; i += $lanes) {
        store_vectors((matrix * $n + i / $n) * $n + place(i % $n), keep_nan(cell($peak), cell($vectors + i)));
    }
    #end
    if lane == 0u {
        // Up to 2 x 2, PyTorch has nothing to iterate, and gives NaN for NaN.
        store_finding(matrix, i32((is_nan(cell($peak)) && $n > 2u) || ran_out_of_sweeps()));
    }
}
