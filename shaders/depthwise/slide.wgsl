// A depthwise convolution, or the gradient of its input: each invocation computes one run of the result.
#flags forward meets_* store_quads

@compute @workgroup_size($workgroup)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let number = workgroup_number(id) * $workgroup + local;
    if number >= $runs {
        return;
    }
    #if forward
    let size = vec3($groups * $multiplier, $output_y, $output_x);
    #else
    let size = vec3($groups, $input_y, $input_x);
    #end
    let line = number / $runs_per_row;
    let x = (number - line * $runs_per_row) * $run;
    let plane = line / size.y;
    let y = line - plane * size.y;
    let image = plane / size.x;
    let channel = plane - image * size.x;

    var sums = vec4(0.0);
    #if forward
    for (var tap_y = 0u; tap_y < $kernel_y; tap_y++) {
        let kernel = channel;
        let source = vec3(channel / $multiplier, y * $stride_y + tap_y * $dilation_y - $padding_y, x * $stride_x);
        let width = select(0u, $input_x, source.y < $input_y);
    #else
    for (var pair = 0u; pair < $multiplier * $kernel_y; pair++) {
        let tap_y = pair % $kernel_y;
        let kernel = channel * $multiplier + pair / $kernel_y;
        let top = y + $padding_y - tap_y * $dilation_y;
        if i32(top) < 0 || top % $stride_y != 0u {
            continue;
        }
        let source = vec3(kernel, top / $stride_y, x / $stride_x);
        let width = select(0u, $output_x, source.y < $output_y);
    #end
        let row = load_row($b_offset + image * $b_n + source.x * $b_c + source.y * $b_y, source.z, width);
        #for t in 0..$kernel_x
        let weight{t} = load0($a_offset + kernel * $a_n + tap_y * $a_y + {t}u * $a_x);
        #for j in 0..$run
        #if meets_{j}_{t}
        sums[{j}] = fma(weight{t}, row[$met_{j}_{t}], sums[{j}]);
        #end
        #end
        #end
    }

    #if store_quads
    store_4(line * size.z + x, sums);
    #else
    for (var column = x; column < min(x + $run, size.z); column++) {
        store(line * size.z + column, sums.x);
        sums = sums.yzwx;
    }
    #end
}
