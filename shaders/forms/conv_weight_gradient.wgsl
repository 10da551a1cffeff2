// The gradient of a convolution's weights: for each group, the output's gradient [output channel, output pixel] times
// the input's patches [output pixel, tap].
#flags channels_last

var<private> conv_group: u32;

fn begin(batch: u32) -> u32 {
    conv_group = batch;
    return $depth;
}

// The digits are the image, row and column of an output pixel.
fn radices() -> vec2<u32> { return vec2($output_y, $output_x); }

// The channel of a tap, and its place in the window.
fn tap_of(n: u32) -> vec2<u32> {
    #if channels_last
    return vec2(n % $channels, n / $channels);
    #else
    return vec2(n / ($kernel_y * $kernel_x), n % ($kernel_y * $kernel_x));
    #end
}

fn a_outer(m: u32) -> Cursor { return Cursor($a_offset + (conv_group * $outputs + m) * $a_c, 0u, 0u); }

fn a_move(k: Digits) -> Cursor { return Cursor(k.x * $a_n + k.y * $a_y + k.z * $a_x, 0u, 0u); }

fn a_inside(c: Cursor) -> bool { return true; }

fn b_outer(n: u32) -> Cursor {
    let tap = tap_of(n);
    let channel = conv_group * $channels + tap.x;
    let y = tap.y / $kernel_x * $dilation_y - $padding_y;
    let x = tap.y % $kernel_x * $dilation_x - $padding_x;
    return Cursor($b_offset + channel * $b_c + y * $b_y + x * $b_x, y, x);
}

fn b_move(k: Digits) -> Cursor {
    let pixel = k * vec3(1u, $stride_y, $stride_x);
    return Cursor(pixel.x * $b_n + pixel.y * $b_y + pixel.z * $b_x, pixel.y, pixel.z);
}

fn b_inside(c: Cursor) -> bool { return ($padding_y == 0u || c.y < $input_y) && ($padding_x == 0u || c.z < $input_x); }

fn destination(m: u32, n: u32) -> u32 {
    #if channels_last
    let tap = tap_of(n);
    let index = ((conv_group * $outputs + m) * $inputs + tap.x) * ($kernel_y * $kernel_x) + tap.y;
    // The input may have been given more channels, to fill its last quad.
    return select(NOWHERE, index, tap.x < $inputs);
    #else
    return (conv_group * $outputs + m) * $b_count + n;
    #end
}
