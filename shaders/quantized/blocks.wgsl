// Decodes quantized weights. `vector.wgsl`, `rows.wgsl` and the schedules of products read them through this.
//
// The unit is a *run*: the 32 weights that come out of one load of 4-bit codes. It has two halves of 16 neighbours, which lie
// `$apart` from each other. A weight is its level, a byte, times its half's scale plus its half's offset. Runs are counted
// through the whole matrix, and a block type is one function `decode`.
#flags has_rest is_*

struct Run {
    first: vec4<u32>,
    second: vec4<u32>,
    scale: vec2<f32>,
    offset: vec2<f32>,
}

const NIBBLES = vec4(0x0f0f0f0fu);
const LOWEST_BITS = vec4(0x01010101u);

// Sixteen bytes of codes.
fn codes(index: u32) -> vec4<u32> { return bitcast<vec4<u32>>($codes(4u * index)); }

#if has_rest
fn rest_word(index: u32) -> u32 { return bitcast<u32>($rest(index)); }
fn rest_half(index: u32) -> u32 { return (rest_word(index / 2u) >> (16u * (index % 2u))) & 0xffffu; }
#end

fn low(bytes: vec4<u32>) -> vec4<u32> { return bytes & NIBBLES; }
fn high(bytes: vec4<u32>) -> vec4<u32> { return (bytes >> vec4(4u)) & NIBBLES; }
fn two_halves(word: u32) -> vec2<f32> { return vec2(unpack_f16(word & 0xffffu), unpack_f16(word >> 16u)); }
fn levels(word: u32) -> vec4<f32> { return vec4<f32>((vec4(word) >> vec4(0u, 8u, 16u, 24u)) & vec4(255u)); }

// Each of the low 16 bits, as the fifth bit of a byte.
fn fifth_bits(bits: u32) -> vec4<u32> {
    let fours = (vec4(bits) >> vec4(0u, 4u, 8u, 12u)) & vec4(15u);
    return ((fours * 0x00204081u) & LOWEST_BITS) << vec4(4u);
}

// A run whose level `zero` stands for 0.
fn centred(first: vec4<u32>, second: vec4<u32>, scale: vec2<f32>, zero: f32) -> Run {
    return Run(first, second, scale, -zero * scale);
}

// The scales and offsets of run `part` of a block of 256. They have 6 bits, and the last four of each are spread over two words.
fn six_bit_scaling(head: vec4<u32>, part: u32) -> vec4<f32> {
    let late = (vec2(head.w, head.w >> 4u) & NIBBLES.xy) | ((head.yz >> vec2(2u)) & vec2(0x30303030u));
    let words = select(head.yz & vec2(0x3f3f3f3fu), late, part >= 4u) >> vec2(16u * (part / 2u % 2u));
    let factors = two_halves(head.x);
    return vec4(factors.x * levels(words.x).xy, -factors.y * levels(words.y).xy);
}

#if is_q8_0
fn decode(run: u32) -> Run {
    let signs = vec4(0x80808080u);
    return centred(codes(2u * run) ^ signs, codes(2u * run + 1u) ^ signs, vec2(unpack_f16(rest_half(run))), 128.0);
}
#end

#if is_q4_0
fn decode(run: u32) -> Run {
    let bytes = codes(run);
    return centred(low(bytes), high(bytes), vec2(unpack_f16(rest_half(run))), 8.0);
}
#end

#if is_q4_1
fn decode(run: u32) -> Run {
    let bytes = codes(run);
    let scaling = two_halves(rest_word(run));
    return Run(low(bytes), high(bytes), scaling.xx, scaling.yy);
}
#end

#if is_q5_0
fn decode(run: u32) -> Run {
    let bytes = codes(run);
    // Its three halves lie in two words, at their start or at their end.
    let words = vec2(rest_word(3u * run / 2u), rest_word(3u * run / 2u + 1u));
    let own = select(vec2(words.x & 0xffffu, (words.x >> 16u) | (words.y << 16u)), vec2(words.x >> 16u, words.y), run % 2u == 1u);
    return centred(low(bytes) | fifth_bits(own.y), high(bytes) | fifth_bits(own.y >> 16u), vec2(unpack_f16(own.x)), 16.0);
}
#end

#if is_q5_1
fn decode(run: u32) -> Run {
    let bytes = codes(run);
    let scaling = two_halves(rest_word(2u * run));
    let bits = rest_word(2u * run + 1u);
    return Run(low(bytes) | fifth_bits(bits), high(bytes) | fifth_bits(bits >> 16u), scaling.xx, scaling.yy);
}
#end

#if is_q4_k
fn decode(run: u32) -> Run {
    let start = run / 8u * 9u;
    let bytes = codes(start + 1u + run % 8u);
    let scaling = six_bit_scaling(codes(start), run % 8u);
    return Run(low(bytes), high(bytes), scaling.xy, scaling.zw);
}
#end

#if is_q5_k
fn decode(run: u32) -> Run {
    let start = run / 8u * 11u;
    let bytes = codes(start + 3u + run % 8u);
    let bits = codes(start + 1u + run % 2u) >> vec4(run & 6u);
    let scaling = six_bit_scaling(codes(start), run % 8u);
    let fifth = LOWEST_BITS << vec4(4u);
    return Run(low(bytes) | ((bits << vec4(4u)) & fifth), high(bytes) | ((bits << vec4(3u)) & fifth), scaling.xy, scaling.zw);
}
#end

#if is_q6_k
fn decode(run: u32) -> Run {
    let start = run / 8u * 13u;
    let is_late = run % 8u >= 4u;
    let bytes = codes(start + run % 8u);
    let bits = codes(start + select(8u, 10u, is_late) + run % 2u) >> vec4(run & 2u);
    let all_scales = codes(start + 12u);
    let scales = bitcast<vec2<i32>>(select(all_scales.xy, all_scales.zw, is_late) << vec2(24u - 8u * (run % 4u))) >> vec2(24u);
    let top = vec4(0x30303030u);
    let scale = unpack_f16(rest_half(run / 8u)) * vec2<f32>(scales);
    return centred(low(bytes) | ((bits << vec4(4u)) & top), high(bytes) | (bits & top), scale, 32.0);
}
#end

#if is_iq4_nl
// The byte of each nibble's level, plus 128: -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89 and 113.
fn uneven(nibbles: vec4<u32>) -> vec4<u32> {
    var bytes = vec4(0u);
    #for i in 0..4
    let own{i} = nibbles >> vec4(8u * {i}u);
    let is_odd{i} = (own{i} & vec4(4u)) != vec4(0u);
    let below{i} = select(vec4(0x3f2d1801u), vec4(0x766a5d4fu), is_odd{i});
    let above{i} = select(vec4(0xa6998d81u), vec4(0xf1d9c5b5u), is_odd{i});
    let word{i} = select(below{i}, above{i}, (own{i} & vec4(8u)) != vec4(0u));
    bytes |= ((word{i} >> (8u * (own{i} & vec4(3u)))) & vec4(255u)) << vec4(8u * {i}u);
    #end
    return bytes;
}

fn decode(run: u32) -> Run {
    let bytes = codes(run);
    return centred(uneven(low(bytes)), uneven(high(bytes)), vec2(unpack_f16(rest_half(run))), 128.0);
}
#end

#if is_affine4
// Sixteen nibbles, each in a byte of its own.
fn spread(words: vec2<u32>) -> vec4<u32> {
    let fours = (words.xxyy >> vec4(0u, 16u, 0u, 16u)) & vec4(0xffffu);
    let pairs = (fours | (fours << vec4(8u))) & vec4(0x00ff00ffu);
    return low(pairs | (pairs << vec4(4u)));
}

fn decode(run: u32) -> Run {
    let bytes = codes(run);
    return Run(spread(bytes.xy), spread(bytes.zw), vec2($rest(2u * run)), vec2($rest(2u * run + 1u)));
}
#end

#if is_affine8
fn decode(run: u32) -> Run {
    return Run(codes(2u * run), codes(2u * run + 1u), vec2($rest(2u * run)), vec2($rest(2u * run + 1u)));
}
#end

// So many runs lie side by side before their second halves.
const INTERLEAVED = $apart / 16u;

// The place of a run's first weight.
fn run_start(run: u32) -> u32 { return run / INTERLEAVED * 2u * $apart + run % INTERLEAVED * 16u; }

// The four weights from a place that is a multiple of four.
fn weight_quad(place: u32) -> vec4<f32> {
    let run = decode(place / (2u * $apart) * INTERLEAVED + place % $apart / 16u);
    let is_second = (place & $apart) != 0u;
    let words = select(run.first, run.second, is_second);
    let pair = select(words.xy, words.zw, (place & 8u) != 0u);
    let scaling = select(vec2(run.scale.x, run.offset.x), vec2(run.scale.y, run.offset.y), is_second);
    return fma(levels(select(pair.x, pair.y, (place & 4u) != 0u)), scaling.xxxx, scaling.yyyy);
}

fn weight_one(place: u32) -> f32 {
    let quad = weight_quad(place & ~3u);
    let pair = select(quad.xy, quad.zw, (place & 2u) != 0u);
    return select(pair.x, pair.y, (place & 1u) != 0u);
}
