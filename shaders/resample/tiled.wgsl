// For the filters with a fixed number of taps. An invocation takes a quad of four neighbouring columns of the result,
// and walks down a band of its rows. It weighs the columns once, and filters each row of the operand that it passes
// once, keeping the last few in registers.
//
// The axes are `$x`, then `$y` and `$z` if there are that many. With one axis, a band is a run of separate signals.
#flags centred loads_quads nearest signals stores_quads transposed volume windowed

// The weights of four inputs in an output whose taps are `t`, and whether it reads each of them at all.
struct Influence {
    weights: vec4<f32>,
    read: vec4<bool>,
}

fn influence(axis: Axis, t: Taps, inputs: vec4<i32>) -> Influence {
    var sum = Influence(vec4(0.0), vec4(false));
    #for j in 0..$taps
    let here{j} = inputs == vec4(tap(axis, t, {j}));
    sum.weights += select(vec4(0.0), vec4(weight(axis, t, {j})), here{j});
    sum.read |= here{j};
    #end
    return sum;
}

// An infinity must not reach the inputs that are not read.
fn spread(by: Influence, x: vec4<f32>) -> vec4<f32> { return select(vec4(0.0), by.weights * x, by.read); }

fn four_from(first: i32) -> vec4<i32> { return first + vec4(0, 1, 2, 3); }

#if transposed
// The first output whose first tap, were it not held at the edge, is at or after `first`. Inverting the filter's map
// finds it to within one, and the map itself then decides.
fn first_from(axis: Axis, first: i32) -> i32 {
    let cell = first + i32(($taps - 1u) / 2u);
    #if centred
    #if nearest
    let estimate = f32(cell) * axis.inverse - 0.5;
    #else
    let estimate = (f32(cell) + 0.5) * axis.inverse - 0.5;
    #end
    #else
    let estimate = f32(cell) * axis.inverse;
    #end
    let near = i32(ceil(estimate));
    let exact = near - i32(taps(axis, near - 1).first >= first) + i32(taps(axis, near).first < first);
    return select(select(min(exact, axis.output), axis.output, cell >= axis.input), 0, cell <= 0);
}

// A range that holds the outputs that read `count` inputs from `first`.
fn readers(axis: Axis, first: i32, count: i32) -> vec2<i32> {
    return vec2(first_from(axis, first + 1 - i32($taps)), first_from(axis, first + count));
}
#end

// What an invocation knows of its quad.
struct Columns {
    first: i32,
    #if transposed
    readers: vec2<i32>,
    #else
    taps: array<Taps, 4>,
    #end
    #if windowed
    // The window of neighbouring elements in a row of the operand that holds all that the quad needs.
    start: u32,
    weights: array<vec4<f32>, $window>,
    #end
}

fn weigh_columns(first: i32) -> Columns {
    let axis = axis_$x();
    var columns: Columns;
    columns.first = first;
    #if transposed
    columns.readers = readers(axis, first, 4);
    let start = columns.readers.x;
    #else
    #for lane in 0..4
    columns.taps[{lane}] = taps(axis, min(first + {lane}, axis.output - 1));
    #end
    let start = tap(axis, columns.taps[0], 0);
    #end

    #if windowed
    columns.start = u32(start) / $alignment * $alignment;
    #for w in 0..$window
    let at{w} = i32(columns.start) + {w};
    #if transposed
    let weights{w} = influence(axis, taps(axis, at{w}), four_from(first)).weights;
    columns.weights[{w}] = select(vec4(0.0), weights{w}, at{w} < axis.output);
    #else
    columns.weights[{w}] = vec4(
        #for lane in 0..4
        influence(axis, columns.taps[{lane}], vec4(at{w})).weights.x,
        #end
    );
    #end
    #end
    #end
    return columns;
}

// The quad of the operand's row that starts at `base`, filtered along that row.
fn filter_line(columns: Columns, base: u32) -> vec4<f32> {
    var sum = vec4(0.0);
    #if windowed
    #if loads_quads
    #for q in 0..$window_quads
    let four{q} = load0_4(base + min(columns.start + 4u * {q}u, $line - 4u));
    #for lane in 0..4
    sum += columns.weights[4 * {q} + {lane}] * four{q}[{lane}];
    #end
    #end
    #else
    #for w in 0..$window
    sum += columns.weights[{w}] * load0(base + min(columns.start + {w}u, $line - 1u));
    #end
    #end
    // A zero weight doesn't hide an infinity or a NaN, so those take the long way.
    if is_finite(sum.x + sum.y + sum.z + sum.w) {
        return sum;
    }
    sum = vec4(0.0);
    #end

    let axis = axis_$x();
    #if transposed
    for (var o = columns.readers.x; o < columns.readers.y; o++) {
        sum += spread(influence(axis, taps(axis, o), four_from(columns.first)), vec4(element(base + u32(o))));
    }
    #else
    for (var j = 0; j < i32($tap_turns); j++) {
        sum += vec4(
            #for lane in 0..4
            weight(axis, columns.taps[{lane}], j) * element(base + u32(tap(axis, columns.taps[{lane}], j))),
            #end
        );
    }
    #end
    return sum;
}

// A buffer that is read only by fours is bound as vectors.
fn element(position: u32) -> f32 {
    #if loads_quads
    let four = load0_4(position & ~3u);
    let two = select(four.xy, four.zw, (position & 2u) != 0u);
    return select(two.x, two.y, (position & 1u) != 0u);
    #else
    return load0(position);
    #end
}

// The quad of a row of the operand, filtered along that row and across the planes of a volume.
fn filter_row(columns: Columns, plane: u32, row: i32) -> vec4<f32> {
    #if volume
    let axis = axis_$z();
    let depth = i32(plane % $depth);
    let base = plane / $depth * $plane + u32(row) * $line;
    var sum = vec4(0.0);
    #if transposed
    let range = readers(axis, depth, 1);
    for (var o = range.x; o < range.y; o++) {
        sum += spread(influence(axis, taps(axis, o), vec4(depth)), filter_line(columns, base + u32(o) * $pitch_0));
    }
    #else
    let t = taps(axis, depth);
    for (var j = 0; j < t.count; j++) {
        sum += weight(axis, t, j) * filter_line(columns, base + u32(tap(axis, t, j)) * $pitch_0);
    }
    #end
    return sum;
    #else
    return filter_line(columns, plane * $plane + u32(row) * $line);
    #end
}

fn put(plane: u32, row: i32, column: u32, x: vec4<f32>) {
    let index = (plane * $height + u32(row)) * $width + column;
    #if stores_quads
    store_4(index, x);
    #else
    var rest = x;
    for (var lane = 0u; lane < min(4u, $width - column); lane++) {
        store(index + lane, rest.x);
        rest = rest.yzwx;
    }
    #end
}

fn each(i: u32) {
    let strip = i / $quads;
    let column = 4u * (i - strip * $quads);
    let plane = strip / $bands;
    let top = i32((strip - plane * $bands) * $band);
    let end = min(top + i32($band), i32($height));
    let columns = weigh_columns(i32(column));

    #if signals
    for (var row = top; row < end; row++) {
        put(plane, row, column, filter_row(columns, plane, row));
    }
    #else
    let axis = axis_$y();
    // One more than is used, for the row that comes in.
    var rows: array<vec4<f32>, $taps + 1u>;
    #if transposed
    // `rows` holds the sums of `row` and of those after it. A row is complete when the outputs' taps have left it.
    var o = first_from(axis, top + 1 - i32($taps));
    var t = taps(axis, o);
    for (var row = min(top, tap(axis, t, 0)); row < end; row++) {
        while o < axis.output && tap(axis, t, 0) <= row {
            let filtered = filter_row(columns, plane, o);
            let by = influence(axis, t, four_from(row));
            #for j in 0..$taps
            rows[{j}] += select(vec4(0.0), by.weights[{j}] * filtered, by.read[{j}]);
            #end
            o++;
            t = taps(axis, o);
        }
        if row >= top {
            put(plane, row, column, rows[0]);
        }
        #for j in 0..$taps
        rows[{j}] = rows[{j} + 1];
        #end
    }
    #else
    // `rows` holds the filtered rows before `next`.
    var next = -i32($taps);
    for (var row = top; row < end; row++) {
        let t = taps(axis, row);
        for (next = max(next, t.first); next < t.first + t.count; next++) {
            rows[$taps] = filter_row(columns, plane, clamp(next, 0, axis.input - 1));
            #for j in 0..$taps
            rows[{j}] = rows[{j} + 1];
            #end
        }
        var sum = vec4(0.0);
        #for j in 0..$taps
        sum += weight(axis, t, {j}) * rows[{j}];
        #end
        put(plane, row, column, sum);
    }
    #end
    #end
}
