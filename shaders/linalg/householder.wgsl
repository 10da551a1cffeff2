// QR by Householder reflections, with LAPACK's signs. R replaces the upper triangle of the m x n `work`, and the first
// `width` columns of Q are built in `basis`.
//
// Reflection k is I - tau v v', where v has a 1 in row k and the rest of it lies below the diagonal of `work`.

fn mirror(k: u32, i: u32) -> f32 { return select(cell($work + i * $n + k), 1.0, i == k); }

// Applies reflection k to the columns from `first` on of a matrix. `bound` is the team's copy of `columns`.
fn reflect_columns(k: u32, start: u32, columns: u32, bound: u32, first: u32) {
    let tau = cell($taus + k);
    for (var chunk = 0u; chunk < bound; chunk += $across) {
        let j = first + chunk + lane % $across;
        let moves = j < columns && magnitude_bits(tau) != 0u;
        var along = 0.0;
        if moves {
            for (var i = k + lane / $across; i < $m; i += $lanes / $across) {
                along += mirror(k, i) * cell(start + i * columns + j);
            }
        }
        along = tau * total(vec3(along), $across).x;
        if moves {
            for (var i = k + lane / $across; i < $m; i += $lanes / $across) {
                put(start + i * columns + j, cell(start + i * columns + j) - along * mirror(k, i));
            }
        }
    }
}

// Clears column k below the diagonal. The column is scaled so that its squares neither overflow nor vanish.
fn eliminate(k: u32) {
    var peak = 0u;
    for (var i = k + lane; i < $m; i += $lanes) {
        peak = max(peak, magnitude_bits(cell($work + i * $n + k)));
    }
    let scale = binade(winner(vec2(peak, 0u)).x);
    var squares = 0.0;
    for (var i = k + 1u + lane; i < $m; i += $lanes) {
        let x = settled(cell($work + i * $n + k) * scale.y);
        squares += x * x;
    }
    squares = total(vec3(squares), 1u).x;
    let head = settled(cell($work + k * $n + k) * scale.y);
    let image = -copysign_f32(sqrt(head * head + squares), head);
    let is_clear = magnitude_bits(squares) == 0u;
    sync();
    if !is_clear {
        for (var i = k + 1u + lane; i < $m; i += $lanes) {
            put($work + i * $n + k, settled(cell($work + i * $n + k) * scale.y) / (head - image));
        }
    }
    if lane == 0u {
        put($taus + k, select((image - head) / image, 0.0, is_clear));
        put($work + k * $n + k, select(image * scale.x, cell($work + k * $n + k), is_clear));
    }
    sync();
    reflect_columns(k, $work, $n, $team_n, k + 1u);
}

fn start_basis(_k: u32) { put_identity($basis, $m, $width); }

// From the last reflection to the first, so that each leaves the columns before its own alone.
fn grow_basis(done: u32) {
    let k = min($m, $n) - 1u - done;
    reflect_columns(k, $basis, $width, $team_width, k);
}
