// How a workgroup fetches a slab of an operand: its tile's rows (or columns), for `$slab` steps of the sum.
//
// A slab is fetched in quads, `$rounds` for each invocation, and neighbouring invocations read neighbouring memory. A
// quad runs along the sum if the operand can be loaded that way, and otherwise holds four rows at one step.
#flags *_depth_fastest *_quads *_quads_depth

#for s in a b
const {s}_UNITS = ${s}_tile * $slab / 4u;

// The first row, and the first step within the slab, of a quad.
fn {s}_place(unit: u32) -> vec2<u32> {
    #if {s}_quads_depth
    return vec2(unit / ($slab / 4u), unit % ($slab / 4u) * 4u);
    #else
    #if {s}_depth_fastest
    return vec2(unit / $slab * 4u, unit % $slab);
    #else
    return vec2(unit % (${s}_tile / 4u) * 4u, unit / (${s}_tile / 4u));
    #end
    #end
}

// Whether an invocation has a quad in a round. Only a small slab has too few to go round.
fn {s}_has(unit: u32) -> bool { return {s}_UNITS % $workgroup == 0u || unit < {s}_UNITS; }

#if {s}_quads
fn {s}_cursors(first: u32) -> Cursor { return {s}_cursor(first); }

// Past the end of the sum a quad is zeros, and nothing is read.
fn {s}_fetch(at: Cursor, k: u32, end: u32) -> vec4<$T> {
    var quad = vec4<$T>();
    if k < end {
        quad = {s}_four(at + {s}_step(k));
    }
    return quad;
}
#else
fn {s}_cursors(first: u32) -> array<Cursor, 4> {
    return array({s}_cursor(first), {s}_cursor(first + 1u), {s}_cursor(first + 2u), {s}_cursor(first + 3u));
}

fn {s}_fetch(at: array<Cursor, 4>, k: u32, end: u32) -> vec4<$T> {
    let depth = {s}_step(k);
    var quad = vec4<$T>();
    // Padding is skipped, not selected afterwards: that would wait for the load before the slab is multiplied.
    #for i in 0..4
    if (k < end) & {s}_inside(at[{i}] + depth) {
        quad[{i}] = {s}_load(at[{i}].x + depth.x);
    }
    #end
    return quad;
}
#end
#end
