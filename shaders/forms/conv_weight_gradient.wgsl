// The gradient of a convolution's weights: for each group, the output's gradient [output channel, output pixel] times
// the input's patches [output pixel, tap].

var<private> conv_group: u32;

fn begin(batch: u32) -> u32 {
    conv_group = batch;
    return $depth;
}

// The image, row and column of an output pixel.
fn split_pixel(k: u32) -> vec3<u32> {
    let row = k / $output_x;
    let image = row / $output_y;
    return vec3(image, row - image * $output_y, k - row * $output_x);
}

fn a_outer(m: u32) -> Cursor { return Cursor($a_offset + (conv_group * $outputs + m) * $a_c, 0u, 0u); }

fn a_step(k: u32) -> Cursor {
    let pixel = split_pixel(k);
    return Cursor(pixel.x * $a_n + pixel.y * $a_y + pixel.z * $a_x, 0u, 0u);
}

fn a_inside(c: Cursor) -> bool { return true; }

fn b_outer(n: u32) -> Cursor {
    let channel = conv_group * $inputs + n / ($kernel_y * $kernel_x);
    let y = n / $kernel_x % $kernel_y * $dilation_y - $padding_y;
    let x = n % $kernel_x * $dilation_x - $padding_x;
    return Cursor($b_offset + channel * $b_c + y * $b_y + x * $b_x, y, x);
}

fn b_step(k: u32) -> Cursor {
    let pixel = split_pixel(k) * vec3(1u, $stride_y, $stride_x);
    return Cursor(pixel.x * $b_n + pixel.y * $b_y + pixel.z * $b_x, pixel.y, pixel.z);
}

fn b_inside(c: Cursor) -> bool { return ($padding_y == 0u || c.y < $input_y) && ($padding_x == 0u || c.z < $input_x); }

fn destination(m: u32, n: u32) -> u32 { return (conv_group * $outputs + m) * $b_count + n; }
