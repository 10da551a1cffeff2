// The gradient of max pooling. Each input looks at the windows that hold it, and sums those that chose it.

#for v in y x
// The `n`-th window that could hold `input`, or a number past the last window.
fn window_{v}(input: u32, n: u32) -> u32 {
    let padded = input + $padding_{v};
    return select(0xffffffffu, (padded - n * $hop_{v}) / $stride_{v}, padded >= n * $hop_{v});
}
#end

fn each(i: u32) {
    let plane = i / ($input_y * $input_x);
    let position = i % ($input_y * $input_x);
    var sum = 0.0;
    // Dilated windows can be reached twice in a row; `above` and `before` skip the repeat.
    var above = 0xffffffffu;
    for (var row = 0u; row < $covers_y; row++) {
        let y = window_y(position / $input_x, row);
        var before = 0xffffffffu;
        for (var column = 0u; column < $covers_x; column++) {
            let x = window_x(position % $input_x, column);
            if y < $output_y && x < $output_x && y != above && x != before {
                let window = (plane * $output_y + y) * $output_x + x;
                if load1(window) == i32(position) {
                    sum += load0(window);
                }
            }
            before = x;
        }
        above = y;
    }
    store(i, sum);
}
