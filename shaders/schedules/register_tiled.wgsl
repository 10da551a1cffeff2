// For software adapters, where a workgroup is one SIMD vector, barriers are dear and loads go lane by lane.
//
// Each invocation keeps a patch of sums. The lanes share the rows of operand `u`, which come from the workgroup's id
// alone, so the driver sees that it need load each element once. Each lane has rows of operand `l` to itself.
//
// A turn of the loop loads `$unroll` steps of `l`, and then takes the rows of `u` in bunches. Each has an `if` of its
// own, which skips those past the edge, and keeps the driver from loading all of them first and spilling them.
#flags ragged rows_shared store_quads *_quads *_quads_depth *_quads_outer

#for u in $shared
#for l in $own
#for s in a b
// A step past the end of the sum reads the last one instead, and counts as zero.
#if ragged
fn {s}_within(k: u32, end: u32) -> Cursor { return {s}_step(min(k, end - 1u)); }
#else
fn {s}_within(k: u32, end: u32) -> Cursor { return {s}_step(k); }
#end
#end

@compute @workgroup_size($workgroup)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let job = take_job(workgroup_number(id));
    let {u}_first = job.{u}_first;
    let {l}_first = job.{l}_first + local * ${l}_patch;
    let {u}_left = select(0u, $shared_count - {u}_first, job.needed);
    #for s in a b
    let {s}_at = array(
        #for i in 0..${s}_patch
        {s}_cursor({s}_first + {i}u),
        #end
    );
    #end
    var sums: array<array<$T, ${l}_patch>, ${u}_patch>;

    for (var k = job.k_first; k < job.k_end; k += $unroll) {
        #for d in 0..$unroll
        let a_depth{d} = a_within(k + {d}u, job.k_end);
        let b_depth{d} = b_within(k + {d}u, job.k_end);
        let real{d} = !$ragged || {d}u == 0u || k + {d}u < job.k_end;
        #end

        var own: array<array<$T, ${l}_patch>, $unroll>;
        #if {l}_quads_depth
        #for j in 0..${l}_patch
        let own{j} = {l}_four({l}_at[{j}] + {l}_depth0);
        #for d in 0..4
        own[{d}][{j}] = own{j}[{d}];
        #end
        #end
        #else
        #for d in 0..$unroll
        #if {l}_quads_outer
        #for q in 0..${l}_patch_quads
        let own{d}_{q} = select(vec4<$T>(), {l}_four({l}_at[4 * {q}] + {l}_depth{d}), real{d});
        #for j in 0..4
        own[{d}][4 * {q} + {j}] = own{d}_{q}[{j}];
        #end
        #end
        #else
        #for j in 0..${l}_patch
        own[{d}][{j}] = select($T(0), {l}_one({l}_at[{j}] + {l}_depth{d}), real{d});
        #end
        #end
        #end
        #end

        #for g in 0..$bunches
        if {g}u * $bunch < {u}_left {
            #if {u}_quads_outer
            #for d in 0..$unroll
            let quad{d} = select(vec4<$T>(), {u}_four({u}_at[4 * {g}] + {u}_depth{d}), real{d});
            #end
            #end
            #for i in 0..$bunch
            const ROW{i} = {g}u * $bunch + {i}u;
            #if {u}_quads_depth
            let quad{i} = {u}_four({u}_at[ROW{i}] + {u}_depth0);
            #end
            #for d in 0..$unroll
            #if {u}_quads_depth
            let x{i}_{d} = quad{i}[{d}];
            #end
            #if {u}_quads_outer
            let x{i}_{d} = quad{d}[{i}];
            #end
            #if !{u}_quads
            let x{i}_{d} = select($T(0), {u}_one({u}_at[ROW{i}] + {u}_depth{d}), real{d});
            #end
            #for j in 0..${l}_patch
            sums[ROW{i}][{j}] = $add_product(x{i}_{d}, own[{d}][{j}], sums[ROW{i}][{j}]);
            #end
            #end
            #end
        }
        #end
    }

    // A loop, so that a fused epilogue is compiled once and not once for each sum.
    let outputs = array(
        #for i in 0..$a_patch
        #for j in 0..$b_patch
        #if rows_shared
        sums[{i}][{j}],
        #else
        sums[{j}][{i}],
        #end
        #end
        #end
    );
    let count = select(0u, min($a_patch, $a_count - job.a_first) * $b_patch, job.needed);
    #if store_quads
    for (var i = 0u; i < count; i += 4u) {
        let quad = vec4(outputs[i], outputs[i + 1u], outputs[i + 2u], outputs[i + 3u]);
        put_four(job, a_first + i / $b_patch, b_first + i % $b_patch, quad);
    }
    #else
    for (var i = 0u; i < count; i++) {
        put(job, a_first + i / $b_patch, b_first + i % $b_patch, outputs[i]);
    }
    #end
}
#end
#end
