#flags atomic by_four half packed pairs vector writes
// One buffer, and the functions that read and write its elements, singly or by aligned fours.
#for n in $n
#if vector
#if pairs
@group(0) @binding($slot) var<storage, $mode> $data: array<vec2<u64>>;
fn read4_{n}(i: u32) -> vec4<$T> {
    // The mask changes nothing, and spares the driver a test for a negative offset.
    let two = $data[(i / 4u) & 0x7ffffffu];
    return bitcast<vec4<$T>>(vec4(u32(two.x), u32(two.x >> 32u), u32(two.y), u32(two.y >> 32u)));
}
#if writes
fn write4_{n}(i: u32, x: vec4<$T>) {
    let words = vec4<u64>(bitcast<vec4<u32>>(x));
    $data[i / 4u] = words.xz | (words.yw << vec2(32u));
}
#end
#else
@group(0) @binding($slot) var<storage, $mode> $data: array<vec4<$T>>;
fn read4_{n}(i: u32) -> vec4<$T> { return $data[i / 4u]; }
#if writes
fn write4_{n}(i: u32, x: vec4<$T>) { $data[i / 4u] = x; }
#end
#end
#else
#if packed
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
#end
fn read_{n}(i: u32) -> $T { return $unpack((word_{n}(i / $per_word) >> (i % $per_word * $bits)) & $mask); }
#if by_four
fn read4_{n}(i: u32) -> vec4<$T> {
    #if half
    let words = vec2(word_{n}(i / 2u), word_{n}(i / 2u + 1u));
    let fields = (words.xxyy >> vec4(0u, 16u, 0u, 16u)) & vec4($mask);
    #else
    let fields = (vec4(word_{n}(i / 4u)) >> vec4(0u, 8u, 16u, 24u)) & vec4($mask);
    #end
    return vec4($unpack(fields.x), $unpack(fields.y), $unpack(fields.z), $unpack(fields.w));
}
#if writes
fn write4_{n}(i: u32, x: vec4<$T>) {
    #if half
    set_word_{n}(i / 2u, $pack(x.x) | ($pack(x.y) << 16u));
    set_word_{n}(i / 2u + 1u, $pack(x.z) | ($pack(x.w) << 16u));
    #else
    set_word_{n}(i / 4u, $pack(x.x) | ($pack(x.y) << 8u) | ($pack(x.z) << 16u) | ($pack(x.w) << 24u));
    #end
}
#end
#end
#else
@group(0) @binding($slot) var<storage, $mode> $data: array<$T>;
fn read_{n}(i: u32) -> $T { return $data[i]; }
#if writes
fn write_{n}(i: u32, x: $T) { $data[i] = x; }
#end
#if by_four
fn read4_{n}(i: u32) -> vec4<$T> { return vec4($data[i], $data[i + 1u], $data[i + 2u], $data[i + 3u]); }
#if writes
fn write4_{n}(i: u32, x: vec4<$T>) {
    #for lane in 0..4
    $data[i + {lane}u] = x[{lane}];
    #end
}
#end
#end
#end
#end
#end
