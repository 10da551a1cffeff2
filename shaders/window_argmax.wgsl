// The position in its plane of the first maximum of each of `$width` windows.
#flags store_quads

fn each(number: u32) {
    #for k in 0..$width
    let line{k} = (number * $width + {k}u) / $output_x;
    let plane{k} = line{k} / $output_y;
    // Coordinates in the padding wrap around, and so fail the same test as those past the far edge.
    let top{k} = (line{k} - plane{k} * $output_y) * $stride_y - $padding_y;
    let left{k} = (number * $width + {k}u - line{k} * $output_x) * $stride_x - $padding_x;
    #end
    var best = vec4($lowest());
    var found = vec4(-1);
    for (var row = 0u; row < $kernel_y; row++) {
        for (var column = 0u; column < $kernel_x; column++) {
            #for k in 0..$width
            {
                let y = top{k} + row * $dilation_y;
                let x = left{k} + column * $dilation_x;
                if $all_inside || (y < $input_y && x < $input_x) {
                    let value = load0((plane{k} * $input_y + y) * $input_x + x);
                    let better = (found[{k}] < 0) | $displaces(value, best[{k}]);
                    best[{k}] = select(best[{k}], value, better);
                    found[{k}] = select(found[{k}], i32(y * $input_x + x), better);
                }
            }
            #end
        }
    }
    #if store_quads
    store_4(4u * number, max(found, vec4(0)));
    #else
    store(number, max(found.x, 0));
    #end
}
