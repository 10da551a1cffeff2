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
    #if {s}_quads_outer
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

    // An operand that runs along the sum is loaded four steps at a time. The sum's length is then a multiple of four.
    for (var k = job.k_first; k < job.k_end; k += $unroll) {
        #for s in a b
        var {s}: array<array<$T, ${s}_patch>, $unroll>;
        #if {s}_quads_depth
        let {s}_depth = {s}_step(k);
        #for i in 0..${s}_patch
        let {s}{i} = {s}_four({s}_at{i} + {s}_depth);
        #for d in 0..4
        {s}[{d}][{i}] = {s}{i}[{d}];
        #end
        #end
        #else
        #for d in 0..$unroll
        let {s}_depth{d} = {s}_step(k + {d}u);
        #if {s}_quads_outer
        #for q in 0..${s}_patch_quads
        let {s}{d}_{q} = {s}_four({s}_at{q} + {s}_depth{d});
        #for lane in 0..4
        {s}[{d}][4 * {q} + {lane}] = {s}{d}_{q}[{lane}];
        #end
        #end
        #else
        #for i in 0..${s}_patch
        {s}[{d}][{i}] = {s}_one({s}_at{i} + {s}_depth{d});
        #end
        #end
        #end
        #end
        #end
        #for i in 0..$a_patch
        #for j in 0..$b_patch
        sum{i}_{j} = sum{i}_{j}
            #for d in 0..$unroll
            + a[{d}][{i}] * b[{d}][{j}]
            #end
        ;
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
