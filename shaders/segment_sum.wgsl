// Sums the sorted rows that fall into one bin, always in the same order. A long segment takes whole blocks at a time.
#flags blocked

fn each(i: u32) {
    let column = i % $width;
    let row = i / $width / $bins;
    let edge = i / $width + row;
    let end = min(u32(load1(edge + 1u)), $len);
    var sum = $identity();
    var k = u32(load1(edge));
    while k < end {
        #if blocked
        if k % $block == 0u && k + $block <= end {
            sum = $combine(sum, load2((row * $blocks + k / $block) * $width + column));
            k += $block;
            continue;
        }
        #end
        sum = $combine(sum, load0((row * $len + k) * $width + column));
        k++;
    }
    store(i, sum);
}
