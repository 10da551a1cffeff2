// The running fold along one chunk of the middle axis of [outer, len, inner], starting from the chunks before it.
#flags carries

fn each(i: u32) {
    let part = i / $inner % $parts;
    let base = i / $inner / $parts * $len * $inner + i % $inner;
    var total = $identity();
    #if carries
    if part > 0u {
        total = load1(i - $inner);
    }
    #end
    let end = min((part + 1u) * $chunk, $len);
    for (var k = part * $chunk; k < end; k++) {
        total = $combine(total, load0(base + k * $inner));
        store(base + k * $inner, total);
    }
}
