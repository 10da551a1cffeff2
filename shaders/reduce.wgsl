// Folds chunks of the middle axis of [outer, len, inner], in `$passes` passes. `src/kernels/sweep.rs` explains the hooks.
//
// A team of `$lanes` invocations shares a chunk, each taking every `$lanes`-th element, and then merges its totals: by
// subgroup shuffles, or in a tree in workgroup memory. With one lane there is no merging and no barrier.
//
// Loads are quads where they can be: of four elements along a row (`vectors`), or of four neighbouring `columns`, each with
// a total of its own.
#flags candidates columns indexed_* last_* merges_* rows shifted_* subgroups team unrolled vectors

// Neighbouring invocations read neighbouring elements, so the lanes of a team lie `PITCH` apart in the workgroup.
const TEAMS = $workgroup / $lanes;
#if rows
const PITCH = 1u;
#else
const PITCH = TEAMS;
#end

#for f in 0..$folds
#if indexed_{f}
// The bits of an element, and its index.
alias Total{f} = vec2<i32>;

fn start_{f}() -> Total{f} { return vec2(bitcast<i32>($identity_{f}()), 2147483647); }
fn result_{f}() -> i32 { return total_{f}.y; }
fn take_{f}(k: u32, x: $T_{f}) { total_{f} = merge_{f}(total_{f}, vec2(bitcast<i32>(x), i32(k))); }

// Of two equal elements, the earlier wins.
fn merge_{f}(a: Total{f}, b: Total{f}) -> Total{f} {
    let first = bitcast<$T_{f}>(a.x);
    let second = bitcast<$T_{f}>(b.x);
    return select(a, b, $combine_{f}(second, first) || (b.y < a.y && !$combine_{f}(first, second)));
}
#else
#if columns
alias Total{f} = vec4<$T_{f}>;

fn start_{f}() -> Total{f} { return vec4($identity_{f}()); }
fn result_{f}() -> $T_{f} { return total_{f}.x; }
fn take_{f}(k: u32, x: $T_{f}, y: $T_{f}, z: $T_{f}, w: $T_{f}) { total_{f} = merge_{f}(total_{f}, vec4(x, y, z, w)); }

fn merge_{f}(a: Total{f}, b: Total{f}) -> Total{f} {
    return vec4($combine_{f}(a.x, b.x), $combine_{f}(a.y, b.y), $combine_{f}(a.z, b.z), $combine_{f}(a.w, b.w));
}
#else
#if shifted_{f}
// The largest element so far, and the sum of the exponentials relative to it. It starts at the least finite number, so that
// minus infinity never meets itself.
alias Total{f} = vec2<f32>;

fn start_{f}() -> Total{f} { return vec2(settled(-0x1.fffffep127f), 0.0); }
fn result_{f}() -> f32 { return select(nan(), total_{f}.y, is_finite(total_{f}.x)); }
fn single_{f}(x: f32) -> Total{f} { return vec2(x, 1.0); }

fn merge_{f}(a: Total{f}, b: Total{f}) -> Total{f} {
    let fade = exp_f32(-abs(a.x - b.x));
    return select(vec2(a.x, a.y + b.y * fade), vec2(b.x, b.y + a.y * fade), b.x > a.x);
}
#else
alias Total{f} = $T_{f};

fn start_{f}() -> Total{f} { return $identity_{f}(); }
fn result_{f}() -> Total{f} { return total_{f}; }
fn single_{f}(x: Total{f}) -> Total{f} { return x; }
fn merge_{f}(a: Total{f}, b: Total{f}) -> Total{f} { return $combine_{f}(a, b); }
#end
#if vectors
fn take_{f}(k: u32, x: $T_{f}, y: $T_{f}, z: $T_{f}, w: $T_{f}) {
    #if shifted_{f}
    total_{f} = merge_{f}(merge_{f}(total_{f}, single_{f}(x)), single_{f}(y));
    total_{f} = merge_{f}(merge_{f}(total_{f}, single_{f}(z)), single_{f}(w));
    #else
    total_{f} = merge_{f}(total_{f}, merge_{f}(merge_{f}(x, y), merge_{f}(z, w)));
    #end
}
#else
fn take_{f}(k: u32, x: $T_{f}) { total_{f} = merge_{f}(total_{f}, single_{f}(x)); }
#end
#end
#end

var<private> total_{f}: Total{f};
#if team
var<workgroup> shared_{f}: array<Total{f}, $workgroup>;
#end
#end

#for p in 0..$passes
#if merges_{p}
// Merges the totals of one pass. Lane 0 gets them, and so do the others if another pass follows.
#if subgroups
fn share{p}(local: u32, lane: u32, subgroup: u32) {
    for (var distance = PITCH; distance < min(PITCH * $lanes, subgroup); distance *= 2u) {
        #for f in $folds_{p}
        total_{f} = merge_{f}(total_{f}, subgroupShuffleXor(total_{f}, distance));
        #end
    }
    let hop = max(subgroup, PITCH);
    if hop < PITCH * $lanes {
        #for f in $folds_{p}
        shared_{f}[local] = total_{f};
        total_{f} = start_{f}();
        #end
        workgroupBarrier();
        for (var other = 0u; other < PITCH * $lanes; other += hop) {
            #for f in $folds_{p}
            total_{f} = merge_{f}(total_{f}, shared_{f}[local - lane * PITCH + other]);
            #end
        }
    }
}
#else
fn share{p}(local: u32, lane: u32, subgroup: u32) {
    for (var width = $lanes / 2u; width > 0u; width /= 2u) {
        if lane >= width && lane < 2u * width {
            #for f in $folds_{p}
            shared_{f}[local] = total_{f};
            #end
        }
        workgroupBarrier();
        if lane < width {
            #for f in $folds_{p}
            total_{f} = merge_{f}(total_{f}, shared_{f}[local + width * PITCH]);
            #end
        }
    }
    #if !last_{p}
    if lane == 0u {
        #for f in $folds_{p}
        shared_{f}[local] = total_{f};
        #end
    }
    workgroupBarrier();
    #for f in $folds_{p}
    total_{f} = shared_{f}[local - lane * PITCH];
    #end
    #end
}
#end
#end
#end

@compute @workgroup_size($workgroup)
#if subgroups
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(subgroup_id) subgroup_id: u32,
    @builtin(subgroup_size) subgroup: u32,
    @builtin(subgroup_invocation_id) member: u32,
) {
    // WGSL doesn't say which invocations form a subgroup, so they are numbered by their subgroups.
    let local = subgroup_id * subgroup + member;
#else
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let subgroup = 1u;
#end
    let lane = local / PITCH % $lanes;
    #if rows
    let result = workgroup_number(group) * TEAMS + local / $lanes;
    #else
    let result = (workgroup_number(group) * TEAMS + local % TEAMS) * $spread;
    #end
    let inner = result % $inner;
    let part = result / $inner % $parts;
    let outer = result / $inner / $parts;
    let base = outer * $len * $inner + inner;
    let first = part * $chunk + $width * lane;
    let end = min((part + 1u) * $chunk, $len);
    #for f in 0..$folds
    total_{f} = start_{f}();
    #end

    #for p in 0..$passes
    if result < $results {
        #if candidates
        for (var k = first; k < end; k += $lanes) {
            let index = u32(load1(base + k * $inner));
            take_0(index, load0((outer * $source_len + index) * $inner + inner));
        }
        #else
        settle{p}(result);
        #if unrolled
        #for r in 0..$rounds
        let k{r} = first + {r}u * $width * $lanes;
        if k{r} < end {
            sweep{p}(base + k{r} * $inner, k{r}, {r}u);
        }
        #end
        #else
        for (var k = first; k < end; k += $width * $lanes) {
            sweep{p}(base + k * $inner, k, 0u);
        }
        #end
        #end
    }
    #if merges_{p}
    share{p}(local, lane, subgroup);
    #end
    #end
    if lane == 0u && result < $results {
        #if columns
        // A loop, so that a fused epilogue is compiled once.
        for (var column = 0u; column < 4u; column++) {
            store(result + column);
            #for f in 0..$folds
            total_{f} = total_{f}.yzwx;
            #end
        }
        #else
        store(result);
        #end
    }
}
