// Joins the parts of a forward pass, each of which attended to a run of the keys: one element an invocation.
#flags stores_totals sums_v

fn each(i: u32) {
    let row = i / $width;
    var peak = no_peak();
    for (var part = 0u; part < $parts; part++) {
        peak = max(peak, $totals_read(2u * (part * $part_rows + row)));
    }
    var total = 0.0;
    var sum = 0.0;
    for (var part = 0u; part < $parts; part++) {
        let at = part * $part_rows + row;
        let share = decay($totals_read(2u * at), peak) * $totals_read(2u * at + 1u);
        total += share;
        sum += share * $result_read(part * $part_rows * $width + i);
    }
    #if sums_v
    $v_write(i, sum * reciprocal(total));
    #end
    #if stores_totals
    if i == row * $width {
        $totals_write(2u * row, peak);
        $totals_write(2u * row + 1u, total);
    }
    #end
}
