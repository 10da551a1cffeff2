// The spectrum of real numbers, from the transform of their pairs as complex numbers. That holds the spectra of the even and
// the odd ones, which its symmetry tells apart. An invocation gives the frequencies `k` and `$len - k`.

fn each(number: u32) {
    let row = number / ($len / 2u + 1u);
    let k = number - row * ($len / 2u + 1u);
    let low = 2u * (row * $len + k);
    let high = 2u * (row * $len + select($len - k, 0u, k == 0u));
    let a = 0.5 * vec2(load0(low), load0(low + 1u));
    let b = 0.5 * vec2(load0(high), -load0(high + 1u));
    let odd = times(-times_i((a - b).xyxy), root(k, 2u * $len).xyxy).xy;
    let start = 2u * row * ($len + 1u);
    store(start + 2u * k, a.x + b.x + odd.x);
    store(start + 2u * k + 1u, a.y + b.y + odd.y);
    if 2u * k != $len {
        store(start + 2u * ($len - k), a.x + b.x - odd.x);
        store(start + 2u * ($len - k) + 1u, odd.y - (a.y + b.y));
    }
}
