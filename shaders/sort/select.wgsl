// Keeps the positions of a tile's `$keep` lowest keys, in their order.
//
// The last key to be kept is found a byte at a time from the top, by counting the keys that agree with it so far. Then all
// lower keys are kept, and the first few that equal it.
#flags ordered

var<workgroup> counts: array<atomic<u32>, RADIX>;
var<workgroup> addends: array<u32, RADIX>;
var<workgroup> subtotals: array<u32, 16>;
// The bytes of the last key that are known, and how many keys that start with them are to be kept.
var<workgroup> found: vec2<u32>;

fn position(tile: Tile, slot: u32) -> u32 {
    #if ordered
    return u32(load1(tile.row * $len + slot));
    #else
    return slot;
    #end
}

fn key_at(tile: Tile, slot: u32) -> u32 { return unsigned_key(load0(tile.row * $key_len + position(tile, slot))); }

// The sum of what the invocations before this one give. A barrier must come between two calls.
fn sum_before(local: u32, x: u32) -> u32 {
    addends[local] = x;
    workgroupBarrier();
    var sum = 0u;
    for (var other = local / 16u * 16u; other < local; other++) {
        sum += addends[other];
    }
    if local % 16u == 15u {
        subtotals[local / 16u] = sum + x;
    }
    workgroupBarrier();
    for (var other = 0u; other < local / 16u; other++) {
        sum += subtotals[other];
    }
    return sum;
}

@compute @workgroup_size(RADIX)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let tile = take_tile(id);
    let len = max(tile.end, tile.first) - tile.first;
    var last = 0u;
    var ties = min($keep, len);
    if local == 0u {
        found = vec2(0u);
    }
    for (var known = 0u; known < 4u; known++) {
        let byte = 3u - known;
        atomicStore(&counts[local], 0u);
        workgroupBarrier();
        for (var slot = tile.first + local; slot < tile.end; slot += RADIX) {
            let key = key_at(tile, slot);
            if (key ^ last) >> (8u * byte) < RADIX {
                atomicAdd(&counts[byte_of(key, byte)], 1u);
            }
        }
        workgroupBarrier();
        let count = atomicLoad(&counts[local]);
        let lower = sum_before(local, count);
        if lower < ties && ties <= lower + count {
            found = vec2(last | (local << (8u * byte)), ties - lower);
        }
        workgroupBarrier();
        last = found.x;
        ties = found.y;
    }

    // Each invocation takes a run of neighbours. The low half of a word counts lower keys, and the high half equal ones.
    let run = (len + RADIX - 1u) / RADIX;
    let first = tile.first + local * run;
    let end = min(first + run, tile.end);
    var own = 0u;
    for (var slot = first; slot < end; slot++) {
        let key = key_at(tile, slot);
        own += u32(key < last) | (u32(key == last) << 16u);
    }
    let before = sum_before(local, own);
    var equal = before >> 16u;
    var place = tile.row * $kept + tile.number * $keep + (before & 0xffffu) + min(equal, ties);
    for (var slot = first; slot < end; slot++) {
        let key = key_at(tile, slot);
        if key < last || (key == last && equal < ties) {
            store(place, i32(position(tile, slot)));
            place++;
        }
        equal += u32(key == last);
    }
}
