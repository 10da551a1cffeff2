// For software adapters, where a workgroup is one SIMD vector, barriers are dear and loads go lane by lane.
//
// Each invocation keeps `$patch` own rows and their outputs in variables, and the other rows pass one at a time. Those
// depend on the workgroup's id alone, so the driver loads each element once for all lanes.
//
// A load or a store that goes lane by lane is slow to compile, and so is an array that a loop indexes. So an own row
// enters and leaves through a queue, a quad in each turn of a loop whose length the driver can't see.
#flags by_key forward multiplies_* summarizes_*

@compute @workgroup_size($workgroup)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let job = take_job(id);
    #for i in 0..$patch
    let own{i} = job.own_first + {i}u * $workgroup + local;
    var agreement{i} = vec4(0.0);
    #for s in $products
    var own{i}_{s}: array<vec4<f32>, ${s}_quads + 1u>;
    for (var quad = 0u; quad < ${s}_quads_end; quad++) {
        let four = own_{s}(job, existing_own(own{i}), quad);
        own{i}_{s}[${s}_quads] = four;
        #for q in 0..${s}_quads
        own{i}_{s}[{q}] = own{i}_{s}[{q} + 1];
        #end
        #if summarizes_{s}
        agreement{i} += four * result(job, existing_own(own{i}), quad);
        #end
    }
    #end
    #for s in $sums
    var sums{i}_{s}: array<vec4<f32>, ${s}_quads + 1u>;
    #end
    #if forward
    var peak{i} = no_peak();
    var total{i} = 0.0;
    #end
    #if summarizes_v
    let summary{i} = summarize(job, own{i}, sum_of(agreement{i}));
    put_summary(job, own{i}, summary{i});
    #end
    #end

    for (var other = job.first; other < job.end; other++) {
        #for i in 0..$patch
        var k{i} = vec4(0.0);
        var v{i} = vec4(0.0);
        #end
        #for s in $products
        #for q in 0..${s}_quads
        let other_{s}{q} = other_{s}(job, other, {q}u);
        #for i in 0..$patch
        {s}{i} += own{i}_{s}[{q}] * other_{s}{q};
        #end
        #end
        #end

        #for i in 0..$patch
        #if forward
        let score{i} = score(job, own{i}, other, sum_of(k{i}));
        let highest{i} = max(peak{i}, score{i});
        let fade{i} = decay(peak{i}, highest{i});
        let weight{i} = decay(score{i}, highest{i});
        peak{i} = highest{i};
        total{i} = total{i} * fade{i} + weight{i};
        let factor{i}_v = weight{i} * kept(job, own{i}, other);
        #else
        #if by_key
        let summary{i} = read_summary(job, other);
        #end
        let both{i} = factors(job, own{i}, other, sum_of(k{i}), sum_of(v{i}), summary{i});
        let factor{i}_k = both{i}.x;
        let factor{i}_v = both{i}.y;
        #end
        #end

        #for s in $sums
        #for q in 0..${s}_quads
        #if !multiplies_{s}
        let other_{s}{q} = other_{s}(job, other, {q}u);
        #end
        #for i in 0..$patch
        #if forward
        sums{i}_{s}[{q}] *= fade{i};
        #end
        sums{i}_{s}[{q}] += factor{i}_{s} * other_{s}{q};
        #end
        #end
        #end
    }

    #for i in 0..$patch
    if is_stored(job, own{i}) {
        let row = output_row(job, own{i});
        #if forward
        put_totals(row, peak{i}, total{i});
        let norm = reciprocal(total{i});
        #else
        let norm = 1.0;
        #end
        #for s in $sums
        for (var quad = 0u; quad < ${s}_quads_end; quad++) {
            put_{s}(row, quad, sums{i}_{s}[0] * norm);
            #for q in 0..${s}_quads
            sums{i}_{s}[{q}] = sums{i}_{s}[{q} + 1];
            #end
        }
        #end
    }
    #end
}
