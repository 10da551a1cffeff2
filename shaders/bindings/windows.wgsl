#flags by_four reads_one writes writes_one
// A buffer that is larger than a binding. Each window is bound as a buffer of its own, and these pick one by the index.
// A window holds a power of two of elements, so an aligned four never lies in two.
#for n in $n
#if reads_one
fn read_{n}(i: u32) -> $T {
    #for w in 0..$last
    if i / $window == {w}u { return read_{n}_{w}(i % $window); }
    #end
    return read_{n}_$last(i % $window);
}
#end
#if writes_one
fn write_{n}(i: u32, x: $T) {
    #for w in 0..$windows
    if i / $window == {w}u { write_{n}_{w}(i % $window, x); }
    #end
}
#end
#if by_four
fn read4_{n}(i: u32) -> vec4<$T> {
    #for w in 0..$last
    if i / $window == {w}u { return read4_{n}_{w}(i % $window); }
    #end
    return read4_{n}_$last(i % $window);
}
#if writes
fn write4_{n}(i: u32, x: vec4<$T>) {
    #for w in 0..$windows
    if i / $window == {w}u { write4_{n}_{w}(i % $window, x); }
    #end
}
#end
#end
#end
