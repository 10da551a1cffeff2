// The gradient of a depthwise convolution's weights. A workgroup computes one row of one channel's window: its
// invocations take turns at the runs of the output's gradient, and then add up what they have.

var<workgroup> partial: array<f32, $workgroup * $kernel_x>;

@compute @workgroup_size($workgroup)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let number = workgroup_number(id);
    let tap_y = number % $kernel_y;
    let channel = number / $kernel_y % ($groups * $outputs);
    let part = number / $kernel_y / ($groups * $outputs);
    if part >= $parts {
        return;
    }

    var sums: array<f32, $kernel_x>;
    for (var run = part * $part_runs + local; run < min((part + 1u) * $part_runs, $runs); run += $workgroup) {
        let line = run / $runs_per_row;
        let x = (run - line * $runs_per_row) * $run;
        let image = line / $output_y;
        let y = line - image * $output_y;
        let source_y = y * $stride_y + tap_y * $dilation_y - $padding_y;
        let start = $b_offset + image * $b_n + channel / $outputs * $b_c + source_y * $b_y;
        let row = load_row(start, x * $stride_x, select(0u, $input_x, source_y < $input_y));
        #for j in 0..$run
        if x + {j}u < $output_x {
            let gradient = load0($a_offset + image * $a_n + channel * $a_c + y * $a_y + (x + {j}u) * $a_x);
            #for t in 0..$kernel_x
            sums[{t}] = fma(gradient, row[$met_{j}_{t}], sums[{t}]);
            #end
        }
        #end
    }

    #for t in 0..$kernel_x
    partial[{t}u * $workgroup + local] = sums[{t}];
    #end
    workgroupBarrier();
    for (var half = $workgroup / 2u; half > 0u; half /= 2u) {
        if local < half {
            #for t in 0..$kernel_x
            partial[{t}u * $workgroup + local] += partial[{t}u * $workgroup + local + half];
            #end
        }
        workgroupBarrier();
    }
    for (var tap_x = local; tap_x < $kernel_x; tap_x += $workgroup) {
        store(number * $kernel_x + tap_x, partial[tap_x * $workgroup]);
    }
}
