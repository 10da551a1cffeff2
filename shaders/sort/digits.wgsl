// What the kernels that look at a key a byte at a time share. A workgroup takes a tile of one row, and has an invocation
// for each value of a byte.

const RADIX = 256u;

struct Tile {
    row: u32,
    number: u32,
    first: u32,
    // It is empty for the few workgroups that only fill up the grid.
    end: u32,
}

fn take_tile(id: vec3<u32>) -> Tile { return numbered_tile(workgroup_number(id)); }

fn numbered_tile(among_all: u32) -> Tile {
    let row = among_all / $tiles;
    let number = among_all % $tiles;
    return Tile(row, number, number * $tile, select(0u, min((number + 1u) * $tile, $len), row < $rows));
}

// Bits that sort as the key does.
fn unsigned_key(key: i32) -> u32 { return bitcast<u32>(key) ^ 0x80000000u; }
fn byte_of(bits: u32, number: u32) -> u32 { return (bits >> (8u * number)) & 255u; }
