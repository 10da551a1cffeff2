// The first half of a pass of a radix sort: how many of a tile's keys have each value of a byte.

var<workgroup> counts: array<atomic<u32>, RADIX>;

@compute @workgroup_size(RADIX)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let tile = take_tile(id);
    atomicStore(&counts[local], 0u);
    workgroupBarrier();
    for (var k = tile.first + local; k < tile.end; k += RADIX) {
        atomicAdd(&counts[byte_of(unsigned_key(load0(tile.row * $len + k)), $digit)], 1u);
    }
    workgroupBarrier();
    if tile.row < $rows {
        store((tile.row * RADIX + local) * $tiles + tile.number, i32(atomicLoad(&counts[local])));
    }
}
