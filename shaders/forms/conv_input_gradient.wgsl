// The gradient of a convolution's input, which is also a transposed convolution: for each group, the weights
// [input channel, tap] times the patches of the output's gradient [tap, input pixel].
//
// With a stride, only every `$step`-th place in the window falls on a given pixel, and which ones depends on the pixel's
// phase: its coordinates modulo the stride. Each phase is a product of its own, so no time goes on zeros.
#flags channels_last pointwise strided

var<private> conv_group: u32;
// As (row, column): the phase, the first place in the window that falls on it, and how many do.
var<private> phase: vec2<u32>;
var<private> first_place: vec2<u32>;
var<private> places: vec2<u32>;

fn begin(batch: u32) -> u32 {
    conv_group = batch / ($stride_y * $stride_x);
    let own = vec2(batch / $stride_x % $stride_y, batch % $stride_x);
    #if strided
    var first = vec2($kernel_y, $kernel_x);
    #for j in 0..$step_y
    first.x = select(first.x, {j}u, (own.x + $padding_y) % $stride_y == {j}u * $dilation_y % $stride_y);
    #end
    #for j in 0..$step_x
    first.y = select(first.y, {j}u, (own.y + $padding_x) % $stride_x == {j}u * $dilation_x % $stride_x);
    #end
    let kernel = vec2($kernel_y, $kernel_x);
    let hop = vec2($step_y, $step_x);
    let count = (kernel - min(first, kernel) + hop - 1u) / hop;
    #else
    let first = vec2(0u);
    let count = vec2($kernel_y, $kernel_x);
    #end
    phase = own;
    first_place = first;
    places = count;
    // Not read back from `places`: a browser can't see that a private variable is the same across a workgroup.
    return $outputs * count.x * count.y;
}

// `tap_of` gives the output channel of a tap, and which of the phase's rows and columns of the window it is.
#if channels_last
fn radices() -> vec2<u32> { return vec2(max(places.y, 1u), $outputs); }
fn tap_of(k: Digits) -> vec3<u32> { return k.zxy; }
#else
fn radices() -> vec2<u32> { return max(places, vec2(1u)); }
fn tap_of(k: Digits) -> vec3<u32> { return k; }
#end

// The image, row and column of one of the phase's pixels.
fn split_pixel(n: u32) -> vec3<u32> {
    return vec3(n / $cells_x / $cells_y, n / $cells_x % $cells_y * $stride_y + phase.x, n % $cells_x * $stride_x + phase.y);
}

fn a_outer(m: u32) -> Cursor {
    return Cursor($a_offset + conv_group * $outputs * $a_n + m * $a_c + first_place.x * $a_y + first_place.y * $a_x, 0u, 0u);
}

fn a_move(k: Digits) -> Cursor {
    let tap = tap_of(k);
    return Cursor(tap.x * $a_n + tap.y * $step_y * $a_y + tap.z * $step_x * $a_x, 0u, 0u);
}

fn a_inside(c: Cursor) -> bool { return true; }

fn b_outer(n: u32) -> Cursor {
    let pixel = split_pixel(n);
    let y = u32(i32(pixel.y + $padding_y - first_place.x * $dilation_y) / i32($stride_y));
    let x = u32(i32(pixel.z + $padding_x - first_place.y * $dilation_x) / i32($stride_x));
    return Cursor($b_offset + pixel.x * $b_n + conv_group * $outputs * $b_c + y * $b_y + x * $b_x, y, x);
}

fn b_move(k: Digits) -> Cursor {
    let tap = tap_of(k);
    let y = 0u - tap.y * ($step_y * $dilation_y / $stride_y);
    let x = 0u - tap.z * ($step_x * $dilation_x / $stride_x);
    return Cursor(tap.x * $b_c + y * $b_y + x * $b_x, y, x);
}

fn b_inside(c: Cursor) -> bool { return $pointwise || (c.y < $output_y && c.z < $output_x); }

fn destination(m: u32, n: u32) -> u32 {
    let pixel = split_pixel(n);
    let index = (((pixel.x * $groups + conv_group) * $inputs + m) * $input_y + pixel.y) * $input_x + pixel.z;
    return select(NOWHERE, index, pixel.y < $input_y && pixel.z < $input_x);
}
