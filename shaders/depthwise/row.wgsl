// What the passes of a depthwise convolution share. A run of `$run` neighbours meets `$columns` elements in a row of
// `b`: at column `t` of the window, member `j` meets the one numbered `$met_j_t`, if `meets_j_t`.
#flags meets_*
// The form sets these, and they change nothing here.
#flags channels_last has_digits pointwise strided

alias Row = array<f32, $columns>;

// Those elements, for a run that starts at column `x` of the row at `start`. Padding wraps around below zero, and so
// fails the same test as columns past the far edge.
fn load_row(start: u32, x: u32, width: u32) -> Row {
    var row: Row;
    #for i in 0..$columns
    if x + $column_{i} < width {
        row[{i}] = load1(start + (x + $column_{i}) * $b_x);
    }
    #end
    return row;
}
