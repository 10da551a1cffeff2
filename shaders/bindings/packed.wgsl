// A buffer of words that each hold several elements. A store owns whole words, or is atomic.
#flags atomic by_four half lone vector writes
#for n in $n
#if vector
@group(0) @binding($slot) var<storage, $mode> $data: array<vec2<u32>>;
fn words_{n}(i: u32) -> vec2<u32> { return $data[i / 4u]; }
#if writes
fn set_words_{n}(i: u32, x: vec2<u32>) { $data[i / 4u] = x; }
#end
#else
#if atomic
@group(0) @binding($slot) var<storage, read_write> $data: array<atomic<u32>>;
fn word_{n}(w: u32) -> u32 { return atomicLoad(&$data[w]); }
fn set_word_{n}(w: u32, x: u32) { atomicStore(&$data[w], x); }
// Other invocations may be changing the rest of the word, but nobody else changes these bits.
fn write_{n}(i: u32, x: $T) {
    let shift = i % $per_word * $bits;
    let change = ((word_{n}(i / $per_word) >> shift) ^ $pack(x)) & $mask;
    atomicXor(&$data[i / $per_word], change << shift);
}
#else
@group(0) @binding($slot) var<storage, $mode> $data: array<u32>;
fn word_{n}(w: u32) -> u32 { return $data[w]; }
#if writes
fn set_word_{n}(w: u32, x: u32) { $data[w] = x; }
#end
#if lone
fn write_{n}(i: u32, x: $T) { $data[0] = $pack(x); }
#end
#end
fn read_{n}(i: u32) -> $T { return $unpack((word_{n}(i / $per_word) >> (i % $per_word * $bits)) & $mask); }
#if half
#if by_four
fn words_{n}(i: u32) -> vec2<u32> { return vec2(word_{n}(i / 2u), word_{n}(i / 2u + 1u)); }
#if writes
fn set_words_{n}(i: u32, x: vec2<u32>) {
    set_word_{n}(i / 2u, x.x);
    set_word_{n}(i / 2u + 1u, x.y);
}
#end
#end
#end
#end
#if by_four
fn read4_{n}(i: u32) -> vec4<$T> {
    #if half
    let fields = (words_{n}(i).xxyy >> vec4(0u, 16u, 0u, 16u)) & vec4($mask);
    #else
    let fields = (vec4(word_{n}(i / 4u)) >> vec4(0u, 8u, 16u, 24u)) & vec4($mask);
    #end
    return vec4($unpack(fields.x), $unpack(fields.y), $unpack(fields.z), $unpack(fields.w));
}
#if writes
fn write4_{n}(i: u32, x: vec4<$T>) {
    #if half
    set_words_{n}(i, vec2($pack(x.x) | ($pack(x.y) << 16u), $pack(x.z) | ($pack(x.w) << 16u)));
    #else
    set_word_{n}(i / 4u, $pack(x.x) | ($pack(x.y) << 8u) | ($pack(x.z) << 16u) | ($pack(x.w) << 24u));
    #end
}
#end
#end
#end
