// What the autotuner's own kernels share. Each workgroup walks one chunk of a buffer's words.

struct Args {
    words: u32,
    chunk: u32,
    // The pattern: `mask` picks the bits that are random, and `base` gives the others.
    seed: u32,
    mask: u32,
    base: u32,
    // The bits of the last word that hold elements.
    tail: u32,
    // The bits that are all set in a float that isn't finite, or zero for integers.
    exponent: u32,
    tolerance: f32,
    first_count: u32,
}

@group(0) @binding(0) var<uniform> args: Args;

const WORKGROUP = 64u;

fn pattern(i: u32) -> u32 {
    var x = i + args.seed * 0x9e3779b9u;
    x = (x ^ (x >> 16u)) * 0x85ebca6bu;
    x = (x ^ (x >> 13u)) * 0xc2b2ae35u;
    return ((x ^ (x >> 16u)) & args.mask) | args.base;
}

fn chunk_end(group: u32) -> u32 {
    return min((group + 1u) * args.chunk, args.words);
}
