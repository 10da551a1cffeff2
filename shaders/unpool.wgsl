// The gradient of max pooling. Each input looks at the windows that hold it, and sums those that chose it.
//
// An invocation takes `$looks` bunches of `$bunch` neighbours, and the members of a bunch lie in the same windows.
// Loads don't wait to see what a window chose: that would be a branch that no processor can predict.
#flags store_quads

const NO_WINDOW = 0xffffffffu;

#for v in y x
fn start_{v}(padded: u32, n: u32) -> u32 {
    return select(NO_WINDOW, (padded - n * $hop_{v}) / $stride_{v}, padded >= n * $hop_{v});
}

// The `n`-th window that could hold `input`, or a number past the last window.
fn window_{v}(input: u32, n: u32) -> u32 {
    let window = start_{v}(input + $padding_{v}, n);
    // Dilated windows can be reached twice in a row.
    let repeated = $dilation_{v} > 1u && n > 0u && window == start_{v}(input + $padding_{v}, n - 1u);
    return select(window, NO_WINDOW, repeated);
}
#end

fn each(number: u32) {
    let first = number * $looks * $bunch;
    #for k in 0..$looks
    let plane{k} = (first + {k}u * $bunch) / ($input_y * $input_x);
    let position{k} = first + {k}u * $bunch - plane{k} * ($input_y * $input_x);
    let y{k} = position{k} / $input_x;
    let x{k} = position{k} - y{k} * $input_x;
    #end
    var sums = vec4(0.0);
    for (var row = 0u; row < $covers_y; row++) {
        for (var column = 0u; column < $covers_x; column++) {
            #for k in 0..$looks
            {
                let y = window_y(y{k}, row);
                let x = window_x(x{k}, column);
                if y < $output_y && x < $output_x {
                    let window = (plane{k} * $output_y + y) * $output_x + x;
                    let chosen = u32(load1(window)) - position{k};
                    let gradient = load0(window);
                    #for j in 0..$bunch
                    sums[{k}u * $bunch + {j}u] += select(0.0, gradient, chosen == {j}u);
                    #end
                }
            }
            #end
        }
    }
    #if store_quads
    store_4(first, sums);
    #else
    store(first, sums.x);
    #end
}
