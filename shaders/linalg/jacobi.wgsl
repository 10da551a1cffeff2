// What the two Jacobi methods share. Each rotates pairs of the n columns of an m x n matrix until no pair needs it.
//
// A sweep meets every pair once, in rounds of disjoint pairs, as a round-robin tournament does. A method defines
// `element(i)`, its input, and `play(round)`, which tells whether it met a pair that was far from done.
#flags accumulates solo

const EPSILON = 5.9604645e-8;

// Scales the input so that its largest element is about 1, and squares neither overflow nor vanish.
fn prepare(_k: u32) {
    var peak = 0u;
    for (var i = lane; i < $m * $n; i += $lanes) {
        let x = element(i);
        peak = max(peak, magnitude_bits(x));
        put($rotated + i, x);
    }
    peak = winner(vec2(peak, 0u)).x;
    for (var i = lane; i < $m * $n; i += $lanes) {
        put($rotated + i, select(0.0, settled(cell($rotated + i) * binade(peak).y), is_finite(from_bits(peak))));
    }
    #if accumulates
    put_identity($vectors, $n, $n);
    #end
    if lane == 0u {
        put($peak, from_bits(peak));
        put($sweeps_needed, 1.0);
    }
}

// A singular value or an eigenvalue of the input, from one of the scaled matrix.
fn unscaled(x: f32) -> f32 {
    let peak = cell($peak);
    return select(nan(), x * binade(magnitude_bits(peak)).x, is_finite(peak));
}

fn ran_out_of_sweeps() -> bool { return cell($sweeps_needed) > f32($sweeps); }
fn has_converged(k: u32) -> bool { return f32(k / $stretches) >= agreed($sweeps_needed); }

// One stretch of a sweep's rounds. Only a large matrix has several.
fn sweep(k: u32) {
    var far = false;
    #if solo
    #for turn in 0..$rounds
    far = play({turn}u) || far;
    #end
    #else
    let first = k % $stretches * $stretch;
    for (var turn = first; turn < min(first + $stretch, $rounds); turn++) {
        far = play(turn) || far;
        sync();
    }
    #end
    if winner(vec2(u32(far), 0u)).x != 0u && lane == 0u {
        put($sweeps_needed, f32(k / $stretches + 2u));
    }
}

// The columns of a round's pair i. Neighbouring pairs have neighbouring columns.
fn pair(turn: u32, i: u32) -> vec2<u32> {
    let seats = vec2(turn + i, turn + $rounds - i);
    let columns = select(seats, seats - $rounds, seats >= vec2($rounds));
    return vec2(columns.x, select(columns.y, $rounds, i == 0u));
}

// With an odd n, one column sits each round out.
fn is_pair(i: u32) -> bool { return i < $pairs && (i > 0u || $rounds < $n); }

// The rotation that makes [a, c; c, b] diagonal: its sine, the tangent of half its angle, and its tangent.
fn rotation(a: f32, b: f32, c: f32) -> vec3<f32> {
    let cotangent = 0.5 * (b - a) / c;
    let tangent = select(1.0, -1.0, cotangent < 0.0) / (abs(cotangent) + sqrt(1.0 + cotangent * cotangent));
    let secant = sqrt(1.0 + tangent * tangent);
    return vec3(tangent / secant, tangent / (1.0 + secant), tangent);
}

// As a correction to each cell, since a cosine that rounds to 1 would lengthen a column a little every time.
fn rotate(at: vec2<u32>, by: vec2<f32>) {
    let x = cell(at.x);
    let y = cell(at.y);
    put(at.x, x - by.x * (y + by.y * x));
    put(at.y, y + by.x * (x - by.y * y));
}

// This lane's share of rotating two columns, and the same two of the product of all rotations.
fn rotate_columns(columns: vec2<u32>, by: vec2<f32>) {
    for (var i = lane / $pairs_across; i < $m; i += $lanes / $pairs_across) {
        rotate($rotated + i * $n + columns, by);
    }
    #if accumulates
    for (var i = lane / $pairs_across; i < $n; i += $lanes / $pairs_across) {
        rotate($vectors + i * $n + columns, by);
    }
    #end
}

// Gives each of the values its place in ascending order.
fn rank(_k: u32) {
    for (var j = lane; j < $n; j += $lanes) {
        let own = cell($values + j);
        var below = 0u;
        for (var i = 0u; i < $n; i++) {
            let other = cell($values + i);
            below += u32(other < own || (other == own && i < j));
        }
        put($places + j, f32(below));
    }
}

fn place(j: u32) -> u32 { return u32(cell($places + j)); }
