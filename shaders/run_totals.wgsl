// The first element of a run of equal keys folds the run, always in the same order. A long run takes whole blocks at a time.
#flags blocked

fn each(i: u32) {
    let first = i / $width % $len;
    let base = i - first * $width;
    let key = load1(i);
    var total = load0(i);
    var k = first + 1u;
    if first > 0u && load1(i - $width) == key {
        k = $len;
    }
    while k < $len && load1(base + k * $width) == key {
        #if blocked
        if k % $block == 0u && k + $block <= $len && load1(base + (k + $block - 1u) * $width) == key {
            total = $combine(total, load2((i / $width / $len * $blocks + k / $block) * $width + i % $width));
            k += $block;
            continue;
        }
        #end
        total = $combine(total, load0(base + k * $width));
        k++;
    }
    store(i, total);
}
