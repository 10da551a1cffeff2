// Stores one element at its index. No two have the same, so there is no race.

fn each(i: u32) {
    let index = load0(i);
    if index >= 0 {
        store(u32(index), load1(i));
    }
}
