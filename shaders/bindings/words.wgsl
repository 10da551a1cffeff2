// A buffer of elements of whole words, and the functions that read and write them: singly, or if of one word, by aligned fours.
#flags by_four pairs vector writes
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
