// Solves a small triangular system for one column of its right-hand side.
#flags unit upper

// The row that is solved k-th.
fn row(k: u32) -> u32 {
    #if upper
    return $n - 1u - k;
    #else
    return k;
    #end
}

fn each(i: u32) {
    let first_row = i / $columns * $n;
    var solved: array<f32, $n>;
    for (var k = 0u; k < $n; k++) {
        let line = first_row + row(k);
        var x = load1(line * $columns + i % $columns);
        for (var j = 0u; j < k; j++) {
            x -= load0(line * $n + row(j)) * solved[j];
        }
        #if !unit
        x /= load0(line * $n + row(k));
        #end
        solved[k] = x;
        store(line * $columns + i % $columns, x);
    }
}
