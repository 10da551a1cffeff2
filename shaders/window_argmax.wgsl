// The position in its plane of the first maximum of one window.

fn each(i: u32) {
    let plane = i / $output_x / $output_y * $input_y * $input_x;
    // Coordinates in the padding wrap around, and so fail the same test as those past the far edge.
    let top = i / $output_x % $output_y * $stride_y - $padding_y;
    let left = i % $output_x * $stride_x - $padding_x;
    var best = $lowest();
    var found = -1;
    for (var row = 0u; row < $kernel_y; row++) {
        for (var column = 0u; column < $kernel_x; column++) {
            let y = top + row * $dilation_y;
            let x = left + column * $dilation_x;
            if y < $input_y && x < $input_x {
                let value = load0(plane + y * $input_x + x);
                if found < 0 || $displaces(value, best) {
                    best = value;
                    found = i32(y * $input_x + x);
                }
            }
        }
    }
    store(i, max(found, 0));
}
