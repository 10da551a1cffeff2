// The team that factors one matrix, and its workspace of cells.
//
// A method is a list of phases, each a function that the whole team calls once for each of its steps. A small matrix
// has a team of one, and every index of a cell is a constant once loops are unrolled, so that cells can be registers.
// Any other has a workgroup, with cells in workgroup memory if they fit and otherwise in a scratch buffer. There they
// outlast the dispatch, so a long method is cut into passes, each of which runs a range of the steps.
//
// Matrices are row-major. Where a team covers one, `across` neighbouring lanes take neighbouring columns, and the lanes
// of one column share its rows.
//
// Once a value has ended a loop whose length differs between lanes, DirectX's FXC takes that value to differ too, and
// refuses a barrier in any loop that it bounds. So a loop around a barrier has an argument of its own for its bound:
// `team_n` and `team_width` are copies of `n` and `width`.
#flags iterative_* scratch solo unrolled_*

var<private> matrix: u32;

#if solo
const lane = 0u;
var<private> cells: array<f32, $capacity>;

fn sync() {}
fn total(x: vec3<f32>, across: u32) -> vec3<f32> { return x; }
fn winner(bid: vec2<u32>) -> vec2<u32> { return bid; }
fn agreed(i: u32) -> f32 { return cell(i); }

fn exchange(start: u32, stride: u32, count: u32, index: u32, x: f32) -> f32 {
    var old = x;
    for (var i = 0u; i < count; i++) {
        let here = cell(start + i * stride);
        old = select(old, here, i == index);
        put(start + i * stride, select(here, x, i == index));
    }
    return old;
}
#else
var<private> lane: u32;
var<workgroup> sums: array<vec3<f32>, $lanes>;
var<workgroup> bids: array<vec2<u32>, $lanes>;
var<workgroup> announced: f32;
#if !scratch
var<workgroup> cells: array<f32, $capacity>;
#end

// Orders all that the team did to its cells before, and all that it does after.
fn sync() {
    #if scratch
    storageBarrier();
    #end
    workgroupBarrier();
}

// The sum over the lanes that are equal modulo `across`, a power of two.
fn total(x: vec3<f32>, across: u32) -> vec3<f32> {
    if across == $lanes {
        return x;
    }
    sums[lane] = x;
    for (var span = $lanes / 2u; span >= across; span /= 2u) {
        workgroupBarrier();
        if lane < span {
            sums[lane] += sums[lane + span];
        }
    }
    workgroupBarrier();
    let sum = sums[lane & (across - 1u)];
    workgroupBarrier();
    return sum;
}

// Of all lanes' bids, the one with the highest x, and among those the lowest y.
fn winner(bid: vec2<u32>) -> vec2<u32> {
    bids[lane] = bid;
    for (var span = $lanes / 2u; span > 0u; span /= 2u) {
        workgroupBarrier();
        if lane < span {
            let ours = bids[lane];
            let theirs = bids[lane + span];
            bids[lane] = select(ours, theirs, theirs.x > ours.x || (theirs.x == ours.x && theirs.y < ours.y));
        }
    }
    workgroupBarrier();
    let best = bids[0];
    workgroupBarrier();
    return best;
}

// A cell's value, on which a barrier may depend.
fn agreed(i: u32) -> f32 {
    if lane == 0u {
        announced = cell(i);
    }
    return workgroupUniformLoad(&announced);
}

// Puts x in one of `count` cells, which data chooses, and returns what was there.
fn exchange(start: u32, stride: u32, count: u32, index: u32, x: f32) -> f32 {
    let old = cell(start + index * stride);
    put(start + index * stride, x);
    return old;
}
#end

#if scratch
fn cell(i: u32) -> f32 { return $read_scratch(matrix * $cells + i); }
fn put(i: u32, x: f32) { $write_scratch(matrix * $cells + i, x); }
#else
fn cell(i: u32) -> f32 { return cells[i]; }
fn put(i: u32, x: f32) { cells[i] = x; }
#end

// The power of two at or below a magnitude, and its reciprocal. Scaling by them is exact.
fn binade(magnitude: u32) -> vec2<f32> {
    let exponent = clamp(magnitude >> 23u, 1u, 253u);
    return vec2(from_bits(exponent << 23u), from_bits((254u - exponent) << 23u));
}

fn put_identity(start: u32, rows: u32, columns: u32) {
    for (var i = lane; i < rows * columns; i += $lanes) {
        put(start + i, f32(i / columns == i % columns));
    }
}

@compute @workgroup_size($workgroup)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    #if solo
    let number = workgroup_number(group) * $workgroup + local;
    #else
    let number = workgroup_number(group);
    lane = local;
    #end
    if number >= $batch {
        return;
    }
    matrix = number;
    #for phase in $phases
    #if unrolled_{phase}
    #for k in 0..$end_{phase}
    {phase}({k}u);
    #end
    #else
    for (var k = $first_{phase}; k < $end_{phase}; k++) {
        #if iterative_{phase}
        if has_converged(k) {
            break;
        }
        #end
        {phase}(k);
        sync();
    }
    #end
    #end
}
