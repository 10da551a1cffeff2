// The second half of a pass of a radix sort: each key goes after all with a lower byte, and after the earlier ones with its
// own. In a turn, each invocation has one key and sets its bit in the mask of that key's byte. The bits below its own are
// the keys that go before it.
#flags first last

const WORDS = RADIX / 32u;

var<workgroup> masks: array<atomic<u32>, RADIX * WORDS>;
// Where the next key with each byte goes.
var<workgroup> places: array<u32, RADIX>;

@compute @workgroup_size(RADIX)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let tile = take_tile(id);
    let base = tile.row * $len;
    let earlier = local * $tiles + tile.number;
    places[local] = 0u;
    if earlier > 0u && tile.row < $rows {
        places[local] = u32(load1(tile.row * RADIX * $tiles + earlier - 1u));
    }
    for (var turn = 0u; turn < $tile / RADIX; turn++) {
        for (var word = 0u; word < WORDS; word++) {
            atomicStore(&masks[word * RADIX + local], 0u);
        }
        workgroupBarrier();
        let k = tile.first + turn * RADIX + local;
        var key = 0;
        if k < tile.end {
            key = load0(base + k);
            atomicOr(&masks[local / 32u * RADIX + byte_of(unsigned_key(key), $digit)], 1u << (local % 32u));
        }
        workgroupBarrier();

        let byte = byte_of(unsigned_key(key), $digit);
        var place = base + places[byte];
        var taken = 0u;
        for (var word = 0u; word < WORDS; word++) {
            let below = select(select(0u, 0xffffffffu, word < local / 32u), (1u << (local % 32u)) - 1u, word == local / 32u);
            place += countOneBits(atomicLoad(&masks[word * RADIX + byte]) & below);
            taken += countOneBits(atomicLoad(&masks[word * RADIX + local]));
        }
        if k < tile.end {
            #if first
            let position = i32(k);
            #else
            let position = load0($rows * $len + base + k);
            #end
            #if last
            store(place, position);
            #else
            store(place, key);
            store($rows * $len + place, position);
            #end
        }
        workgroupBarrier();
        places[local] += taken;
    }
}
