// One pass of a stable merge sort of positions by their keys. Each element finds its own place, by searching the other
// runs of its group, so a pass needs no barrier and works at any length.
#flags ordered

// The position that stands at `slot` of the row that starts at `row`.
fn position(row: u32, slot: u32) -> u32 {
    #if ordered
    return u32(load1(row + slot));
    #else
    return slot;
    #end
}

fn each(i: u32) {
    let slot = i % $len;
    let row = i - slot;
    let own = position(row, slot);
    let keys = i / $len * $key_len;
    let key = load0(keys + own);
    let own_run = slot / $run;
    let first_run = own_run / $ways * $ways;
    var place = first_run * $run + slot % $run;
    for (var other = first_run; other < first_run + $ways && other * $run < $len; other++) {
        var low = other * $run;
        var high = select(min(low + $run, $len), low, other == own_run);
        while low < high {
            let middle = (low + high) / 2u;
            let rival = load0(keys + position(row, middle));
            if rival < key || (rival == key && other < own_run) {
                low = middle + 1u;
            } else {
                high = middle;
            }
        }
        place += low - other * $run;
    }
    store(row + place, i32(own));
}
