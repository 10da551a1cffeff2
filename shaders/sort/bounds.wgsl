// How many of a row's keys are below one edge, by bisecting the positions that sort them.

fn each(i: u32) {
    let row = i / $edges * $len;
    let edge = i32(i % $edges);
    var low = 0u;
    var high = $len;
    while low < high {
        let middle = (low + high) / 2u;
        if load0(row + u32(load1(row + middle))) < edge {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    store(i, i32(low));
}
