// Either half of a pass of a radix sort, for software adapters: an invocation takes a tile alone, with no barrier. It counts
// the keys that have each value of a byte, or moves each to the next place for its value.
#flags moves first last

@compute @workgroup_size($workgroup)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let tile = numbered_tile(workgroup_number(id) * $workgroup + local);
    if tile.row >= $rows {
        return;
    }
    let base = tile.row * $len;
    let counts = tile.row * RADIX * $tiles;
    var next: array<u32, RADIX>;
    #if moves
    for (var byte = u32(tile.number == 0u); byte < RADIX; byte++) {
        next[byte] = u32(load1(counts + byte * $tiles + tile.number - 1u));
    }
    #end
    for (var k = tile.first; k < tile.end; k++) {
        let key = load0(base + k);
        let byte = byte_of(unsigned_key(key), $digit);
        let place = next[byte];
        next[byte] = place + 1u;
        #if moves
        #if first
        let position = i32(k);
        #else
        let position = load0($rows * $len + base + k);
        #end
        #if last
        store(base + place, position);
        #else
        store(base + place, key);
        store($rows * $len + base + place, position);
        #end
        #end
    }
    #if moves
    #else
    for (var byte = 0u; byte < RADIX; byte++) {
        store(counts + byte * $tiles + tile.number, i32(next[byte]));
    }
    #end
}
