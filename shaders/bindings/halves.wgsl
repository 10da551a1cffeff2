// A buffer of 16-bit floats on a device with 16-bit types. They are `f16` if it converts them too, and else their bits.
// `raw` gives one as it is stored.
#flags by_four converts vector writes
#for n in $n
#if vector
@group(0) @binding($slot) var<storage, $mode> $data: array<vec4<f16>>;
fn raw4_{n}(i: u32) -> vec4<f16> { return $data[i / 4u]; }
fn read4_{n}(i: u32) -> vec4<f32> { return vec4<f32>(raw4_{n}(i)); }
#if writes
fn write4_{n}(i: u32, x: vec4<f32>) { $data[i / 4u] = vec4<f16>(x); }
#end
#else
#if converts
@group(0) @binding($slot) var<storage, $mode> $data: array<f16>;
fn raw_{n}(i: u32) -> f16 { return $data[i]; }
fn read_{n}(i: u32) -> f32 { return f32($data[i]); }
#if writes
fn write_{n}(i: u32, x: f32) { $data[i] = f16(x); }
#end
#if by_four
fn raw4_{n}(i: u32) -> vec4<f16> { return vec4($data[i], $data[i + 1u], $data[i + 2u], $data[i + 3u]); }
#end
#else
@group(0) @binding($slot) var<storage, read_write> $data: array<u16>;
fn read_{n}(i: u32) -> f32 { return $unpack(u32($data[i])); }
fn write_{n}(i: u32, x: f32) { $data[i] = u16($pack(x)); }
#end
#if by_four
fn read4_{n}(i: u32) -> vec4<f32> { return vec4(read_{n}(i), read_{n}(i + 1u), read_{n}(i + 2u), read_{n}(i + 3u)); }
#if writes
fn write4_{n}(i: u32, x: vec4<f32>) {
    #for lane in 0..4
    write_{n}(i + {lane}u, x[{lane}]);
    #end
}
#end
#end
#end
#end
