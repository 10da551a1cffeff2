// A convolution: for each group, the weights [output channel, tap] times the input's patches [tap, output pixel].
// A tap is an input channel and a place in the window.
#flags channels_last

var<private> conv_group: u32;

fn begin(batch: u32) -> u32 {
    conv_group = batch;
    return $depth;
}

// `tap_of` gives the channel, row and column of a tap.
#if channels_last
fn radices() -> vec2<u32> { return vec2($kernel_x, $channels); }
fn tap_of(k: Digits) -> vec3<u32> { return k.zxy; }
#else
fn radices() -> vec2<u32> { return vec2($kernel_y, $kernel_x); }
fn tap_of(k: Digits) -> vec3<u32> { return k; }
#end

fn a_outer(m: u32) -> Cursor { return Cursor($a_offset + (conv_group * $outputs + m) * $a_n, 0u, 0u); }

fn a_move(k: Digits) -> Cursor {
    let tap = tap_of(k);
    return Cursor(tap.x * $a_c + tap.y * $a_y + tap.z * $a_x, 0u, 0u);
}

fn a_inside(c: Cursor) -> bool { return true; }

fn b_outer(n: u32) -> Cursor {
    let image = n / $output_x / $output_y;
    let y = n / $output_x % $output_y * $stride_y - $padding_y;
    let x = n % $output_x * $stride_x - $padding_x;
    return Cursor($b_offset + image * $b_n + conv_group * $channels * $b_c + y * $b_y + x * $b_x, y, x);
}

fn b_move(k: Digits) -> Cursor {
    let tap = tap_of(k) * vec3(1u, $dilation_y, $dilation_x);
    return Cursor(tap.x * $b_c + tap.y * $b_y + tap.z * $b_x, tap.y, tap.z);
}

fn b_inside(c: Cursor) -> bool { return ($padding_y == 0u || c.y < $input_y) && ($padding_x == 0u || c.z < $input_x); }

fn destination(m: u32, n: u32) -> u32 {
    let plane = $output_y * $output_x;
    return ((n / plane * $groups + conv_group) * $outputs + m) * plane + n % plane;
}
