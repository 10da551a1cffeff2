// A separable linear filter over up to three adjacent axes, or its transpose.
//
// Along an axis, an output is a weighted sum of consecutive inputs, its taps, with the edge standing in for inputs
// beyond it. The transpose gathers as well: each input finds the outputs that read it, so nothing is added atomically.
#flags antialiased area box centred count_padding cubic fixed_taps linear nearest smooth

struct Axis {
    input: i32,
    output: i32,
    // The distance between neighbouring outputs, in inputs.
    scale: f32,
    kernel: i32,
    padding: i32,
    // The outputs that read input `i` are within `margin` of `i * inverse`.
    inverse: f32,
    margin: i32,
}

struct Taps {
    first: i32,
    count: i32,
    // What the filter needs to weigh them.
    shape: f32,
}

// Keys' cubic convolution kernel.
fn keys(distance: f32, a: f32) -> f32 {
    let x = abs(distance);
    let outer = select(0.0, ((x - 5.0) * x + 8.0) * x * a - 4.0 * a, x < 2.0);
    return select(outer, ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0, x <= 1.0);
}

#if fixed_taps
fn taps(axis: Axis, o: i32) -> Taps {
    #if centred
    var source = (f32(o) + 0.5) * axis.scale;
    #if !nearest
    source -= 0.5;
    #end
    #else
    var source = f32(o) * axis.scale;
    #end
    #if linear
    source = max(source, 0.0);
    #end
    let cell = min(floor(source), f32(axis.input - 1));
    return Taps(i32(cell) - i32(($taps - 1u) / 2u), i32($taps), min(source - cell, 1.0));
}

fn weight(axis: Axis, t: Taps, j: i32) -> f32 {
    #if nearest
    return 1.0;
    #end
    #if linear
    return select(t.shape, 1.0 - t.shape, j == 0);
    #end
    #if cubic
    return keys(f32(j - 1) - t.shape, -0.75);
    #end
}
#end

#if antialiased
fn taps(axis: Axis, o: i32) -> Taps {
    let centre = (f32(o) + 0.5) * axis.scale;
    #if smooth
    let support = 2.0 * max(axis.scale, 1.0);
    #else
    let support = max(axis.scale, 1.0);
    #end
    let first = max(i32(centre - support + 0.5), 0);
    return Taps(first, min(i32(centre + support + 0.5), axis.input) - first, centre);
}

fn weight(axis: Axis, t: Taps, j: i32) -> f32 {
    let distance = (f32(t.first + j) - t.shape + 0.5) / max(axis.scale, 1.0);
    #if smooth
    return keys(distance, -0.5);
    #else
    return max(1.0 - abs(distance), 0.0);
    #end
}
#end

#if area
// `o * input / output` and its remainder, without overflow: an f32 estimate, corrected in wrapping arithmetic.
fn share(axis: Axis, o: i32) -> vec2<i32> {
    let estimate = i32(f32(o) * axis.scale);
    let error = o * axis.input - estimate * axis.output;
    let correction = floor_divide_i32(error, axis.output);
    return vec2(estimate + correction, error - correction * axis.output);
}

fn taps(axis: Axis, o: i32) -> Taps {
    let first = share(axis, o).x;
    let end = share(axis, o + 1);
    let count = end.x + i32(end.y > 0) - first;
    return Taps(first, count, 1.0 / f32(count));
}

fn weight(axis: Axis, t: Taps, j: i32) -> f32 { return t.shape; }
#end

#if box
fn taps(axis: Axis, o: i32) -> Taps {
    let start = o * i32(axis.scale) - axis.padding;
    let first = max(start, 0);
    let count = min(start + axis.kernel, axis.input) - first;
    #if count_padding
    return Taps(first, count, 1.0 / f32(min(axis.kernel, axis.input + axis.padding - start)));
    #else
    return Taps(first, count, 1.0 / f32(count));
    #end
}

fn weight(axis: Axis, t: Taps, j: i32) -> f32 { return t.shape; }
#end

// What makes the weights sum to one.
fn normaliser(axis: Axis, t: Taps) -> f32 {
    #if antialiased
    var total = 0.0;
    for (var j = 0; j < t.count; j++) {
        total += weight(axis, t, j);
    }
    return select(1.0 / total, 0.0, total == 0.0);
    #else
    return 1.0;
    #end
}

fn tap(axis: Axis, t: Taps, j: i32) -> i32 { return clamp(t.first + j, 0, axis.input - 1); }

#for d in 0..$axes
fn axis_{d}() -> Axis {
    return Axis(
        i32($input_{d}), i32($output_{d}), $scale_{d}, i32($kernel_{d}), i32($padding_{d}), $inverse_{d}, i32($margin_{d}),
    );
}
#end
