// For software adapters, where a workgroup is one SIMD vector, barriers are dear and loads go lane by lane.
//
// Each invocation keeps a patch of `$a_patch` by `$b_patch` sums. The rows come from the workgroup's id alone, so the
// driver sees that every lane loads the same element of `a` and loads it once.

@compute @workgroup_size($workgroup)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let job = take_job(id);
    let a_first = job.a_first;
    let b_first = job.b_first + local * $b_patch;
    #for s in a b
    #if {s}_quads
    #for q in 0..${s}_patch_quads
    let {s}_at{q} = {s}_cursor({s}_first + 4u * {q}u);
    #end
    #else
    #for i in 0..${s}_patch
    let {s}_at{i} = {s}_cursor({s}_first + {i}u);
    #end
    #end
    #end
    #for i in 0..$a_patch
    #for j in 0..$b_patch
    var sum{i}_{j} = $T(0);
    #end
    #end

    for (var k = job.k_first; k < job.k_end; k++) {
        #for s in a b
        let {s}_depth = {s}_step(k);
        var {s}: array<$T, ${s}_patch>;
        #if {s}_quads
        #for q in 0..${s}_patch_quads
        let {s}{q} = {s}_four({s}_at{q} + {s}_depth);
        #for lane in 0..4
        {s}[4 * {q} + {lane}] = {s}{q}[{lane}];
        #end
        #end
        #else
        #for i in 0..${s}_patch
        {s}[{i}] = {s}_one({s}_at{i} + {s}_depth);
        #end
        #end
        #end
        #for i in 0..$a_patch
        #for j in 0..$b_patch
        sum{i}_{j} += a[{i}] * b[{j}];
        #end
        #end
    }

    // A loop, so that a fused epilogue is compiled once and not once for each sum.
    var sums: array<$T, $a_patch * $b_patch>;
    #for i in 0..$a_patch
    #for j in 0..$b_patch
    sums[{i}u * $b_patch + {j}u] = sum{i}_{j};
    #end
    #end
    let count = min($a_patch, $a_count - a_first) * $b_patch;
    #if store_quads
    for (var i = 0u; i < count; i += 4u) {
        let four = vec4(sums[i], sums[i + 1u], sums[i + 2u], sums[i + 3u]);
        put_four(job, a_first + i / $b_patch, b_first + i % $b_patch, four);
    }
    #else
    for (var i = 0u; i < count; i++) {
        put(job, a_first + i / $b_patch, b_first + i % $b_patch, sums[i]);
    }
    #end
}
