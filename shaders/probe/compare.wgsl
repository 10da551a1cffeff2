// Compares what two kernels have made of two buffers that both held the pattern. Each invocation gives three counts.

@group(0) @binding(1) var<storage, read> expected: array<u32>;
@group(0) @binding(2) var<storage, read> found: array<u32>;
@group(0) @binding(3) var<storage, read_write> counts: array<u32>;

const F32_EXPONENT = 0x7f800000u;
const F16_EXPONENT = 0x7c00u;

fn is_finite(bits: u32) -> bool {
    return args.exponent == 0u || (bits & args.exponent) != args.exponent;
}

// The 16 bits of a half, as those of an f32.
fn widened(bits: u32) -> u32 {
    return select(bits << 16u, bitcast<u32>(unpack2x16float(bits).x), args.exponent == F16_EXPONENT);
}

fn agree(a: u32, b: u32) -> bool {
    if args.exponent == F32_EXPONENT {
        return floats_agree(a, b);
    }
    if a == b || args.exponent == 0u {
        return a == b;
    }
    return halves_agree(a & 0xffffu, b & 0xffffu) && halves_agree(a >> 16u, b >> 16u);
}

fn halves_agree(a: u32, b: u32) -> bool {
    let are_nan = min(a & 0x7fffu, b & 0x7fffu) > args.exponent;
    return a == b || are_nan || (args.tolerance > 0.0 && floats_agree(widened(a), widened(b)));
}

fn floats_agree(a: u32, b: u32) -> bool {
    if a == b {
        return true;
    }
    // Which NaN an operation gives is up to the hardware.
    if (a & F32_EXPONENT) == F32_EXPONENT || (b & F32_EXPONENT) == F32_EXPONENT {
        return (a & 0x7fffffffu) > F32_EXPONENT && (b & 0x7fffffffu) > F32_EXPONENT;
    }
    let x = bitcast<f32>(a);
    return args.tolerance > 0.0 && abs(x - bitcast<f32>(b)) <= args.tolerance * (1.0 + abs(x));
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    var wrong = 0u;
    var written = 0u;
    var telling = 0u;
    for (var i = group.x * args.chunk + local; i < chunk_end(group.x); i += WORKGROUP) {
        let used = select(0xffffffffu, args.tail, i + 1u == args.words);
        let word = expected[i] & used;
        wrong += u32(!agree(word, found[i] & used));
        if word != (pattern(i) & used) {
            written += 1u;
            telling += u32(is_finite(word) && (i == 0u || word != (expected[i - 1u] & used)));
        }
    }
    let at = args.first_count + 3u * (group.x * WORKGROUP + local);
    counts[at] = wrong;
    counts[at + 1u] = written;
    counts[at + 2u] = telling;
}
