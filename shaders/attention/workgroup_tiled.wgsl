// For GPUs. A workgroup is `$down` lines of `$across` invocations, and takes the other rows a tile at a time.
//
// An invocation has `$patch` own rows, which it shares with its line. Of a tile's pairs it has those with four
// neighbouring other rows, and of the outputs it has every `$across`th quad. Products, and then sums, stage their
// operands piece by piece in the same workgroup memory, so that any width fits. The next piece is fetched while the
// current one is used. Every index into a private array is a constant, so that the array stays in registers.
#flags by_key forward multiplies_v summarizes_v *_several_bands *_several_slabs

const OTHERS = 4u * $across;
// For each own row, a number for each of the four other rows.
alias Patch = array<vec4<f32>, $patch>;

var<workgroup> stage: array<vec4<f32>, $capacity>;
var<workgroup> exchange: array<vec4<f32>, $workgroup>;

// The maximum and the sum over a line, for each of its own rows. A barrier must come between two calls.
fn line_max(local: u32, x: vec4<f32>) -> vec4<f32> {
    exchange[local] = x;
    workgroupBarrier();
    var all = x;
    for (var lane = 0u; lane < $across_end; lane++) {
        all = max(all, exchange[local / $across * $across + lane]);
    }
    return all;
}

fn line_sum(local: u32, x: vec4<f32>) -> vec4<f32> {
    exchange[local] = x;
    workgroupBarrier();
    var all = vec4(0.0);
    for (var lane = 0u; lane < $across_end; lane++) {
        all += exchange[local / $across * $across + lane];
    }
    return all;
}

#for s in $products
// A slab is `${s}_slab` quads of each row of both tiles. An odd pitch spreads the rows over the memory banks.
const {s}_PITCH = ${s}_slab | 1u;

fn own_{s}_slab(job: Job, unit: u32, start: u32) -> vec4<f32> {
    let row = unit / ${s}_slab;
    let quad = start + unit % ${s}_slab;
    if row >= $tile || job.own_first + row >= $own_count || quad >= ${s}_quads {
        return vec4(0.0);
    }
    return own_{s}(job, job.own_first + row, quad);
}

fn other_{s}_slab(job: Job, first: u32, unit: u32, start: u32) -> vec4<f32> {
    let row = unit / ${s}_slab;
    let quad = start + unit % ${s}_slab;
    if row >= OTHERS || first + row >= job.end || quad >= ${s}_quads {
        return vec4(0.0);
    }
    return other_{s}(job, first + row, quad);
}

fn multiply_{s}(job: Job, first: u32, local: u32) -> Patch {
    #for r in 0..${s}_own_rounds
    var own_next{r} = own_{s}_slab(job, local + {r}u * $workgroup, 0u);
    #end
    #for r in 0..${s}_other_rounds
    var other_next{r} = other_{s}_slab(job, first, local + {r}u * $workgroup, 0u);
    #end
    var products = Patch();
    for (var start = 0u; start < ${s}_quads_end; start += ${s}_slab) {
        workgroupBarrier();
        #for r in 0..${s}_own_rounds
        let own_unit{r} = local + {r}u * $workgroup;
        if own_unit{r} < $tile * ${s}_slab {
            stage[own_unit{r} / ${s}_slab * {s}_PITCH + own_unit{r} % ${s}_slab] = own_next{r};
        }
        #end
        // An invocation's four other rows are staged `$across` apart, so that a line reads neighbouring rows.
        #for r in 0..${s}_other_rounds
        let other_unit{r} = local + {r}u * $workgroup;
        if other_unit{r} < OTHERS * ${s}_slab {
            let row = other_unit{r} / ${s}_slab;
            stage[($tile + row % 4u * $across + row / 4u) * {s}_PITCH + other_unit{r} % ${s}_slab] = other_next{r};
        }
        #end
        workgroupBarrier();

        #if {s}_several_slabs
        #for r in 0..${s}_own_rounds
        own_next{r} = own_{s}_slab(job, own_unit{r}, start + ${s}_slab);
        #end
        #for r in 0..${s}_other_rounds
        other_next{r} = other_{s}_slab(job, first, other_unit{r}, start + ${s}_slab);
        #end
        #end
        for (var quad = 0u; quad < ${s}_slab_end; quad++) {
            #for j in 0..4
            let other{j} = stage[($tile + {j}u * $across + local % $across) * {s}_PITCH + quad];
            #end
            #for i in 0..$patch
            let own{i} = stage[({i}u * $down + local / $across) * {s}_PITCH + quad];
            #for c in x y z w
            products[{i}] += own{i}.{c} * vec4(other0.{c}, other1.{c}, other2.{c}, other3.{c});
            #end
            #end
        }
    }
    return products;
}
#end

// A sum stages the tile's factors, and after them a band of `band` whole other rows at a time.
const FACTOR_PITCH = $across + 1u;
const BAND_START = $tile * FACTOR_PITCH;

#for s in $sums
const {s}_BAND_PITCH = ${s}_chunks * $across;

fn other_{s}_band(job: Job, first: u32, unit: u32, start: u32) -> vec4<f32> {
    let row = start + unit / {s}_BAND_PITCH;
    let quad = unit % {s}_BAND_PITCH;
    if row >= min(start + ${s}_band, OTHERS) || first + row >= job.end || quad >= ${s}_quads {
        return vec4(0.0);
    }
    return other_{s}(job, first + row, quad);
}
#end

@compute @workgroup_size($workgroup)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let job = take_job(id);
    let line = local / $across;
    let lane = local % $across;
    #for i in 0..$patch
    let own{i} = job.own_first + {i}u * $down + line;
    #for s in $sums
    #for c in 0..${s}_chunks
    var sum{i}_{s}{c} = vec4(0.0);
    #end
    #end
    #end
    #if forward
    var peaks = vec4(no_peak());
    // Until the end, only the invocation's own share.
    var totals = vec4(0.0);
    #end
    #if summarizes_v
    var shares = vec4(0.0);
    for (var quad = lane; quad < $v_quads; quad += $across) {
        #for i in 0..$patch
        shares[{i}] += sum_of(own_v(job, existing_own(own{i}), quad) * result(job, existing_own(own{i}), quad));
        #end
    }
    let agreements = line_sum(local, shares);
    #for i in 0..$patch
    let summary{i} = summarize(job, own{i}, agreements[{i}]);
    if lane == 0u {
        put_summary(job, own{i}, summary{i});
    }
    #end
    #end

    for (var first = job.first; first < job.end; first += OTHERS) {
        let other = first + 4u * lane;
        var k = multiply_k(job, first, local);
        #if multiplies_v
        var v = multiply_v(job, first, local);
        #else
        var v = Patch();
        #end

        // `k` and `v` turn from the products into the factors.
        #if forward
        var highest = peaks;
        #for i in 0..$patch
        #for j in 0..4
        k[{i}][{j}] = score(job, own{i}, other + {j}u, k[{i}][{j}]);
        highest[{i}] = max(highest[{i}], k[{i}][{j}]);
        #end
        #end
        highest = line_max(local, highest);
        #for i in 0..$patch
        let fade{i} = decay(peaks[{i}], highest[{i}]);
        totals[{i}] *= fade{i};
        #for c in 0..$v_chunks
        sum{i}_v{c} *= fade{i};
        #end
        #for j in 0..4
        let weight{i}_{j} = decay(k[{i}][{j}], highest[{i}]);
        totals[{i}] += weight{i}_{j};
        v[{i}][{j}] = weight{i}_{j} * kept(job, own{i}, other + {j}u);
        #end
        #end
        peaks = highest;
        #else
        #for j in 0..4
        #if by_key
        let summary{j} = read_summary(job, other + {j}u);
        #end
        #for i in 0..$patch
        #if by_key
        let both{i}_{j} = factors(job, own{i}, other + {j}u, k[{i}][{j}], v[{i}][{j}], summary{j});
        #else
        let both{i}_{j} = factors(job, own{i}, other + {j}u, k[{i}][{j}], v[{i}][{j}], summary{i});
        #end
        k[{i}][{j}] = both{i}_{j}.x;
        v[{i}][{j}] = both{i}_{j}.y;
        #end
        #end
        #end

        #for s in $sums
        #for r in 0..${s}_band_rounds
        var {s}_next{r} = other_{s}_band(job, first, local + {r}u * $workgroup, 0u);
        #end
        workgroupBarrier();
        #for i in 0..$patch
        stage[({i}u * $down + line) * FACTOR_PITCH + lane] = {s}[{i}];
        #end
        for (var start = 0u; start < 4u * $across_end; start += ${s}_band) {
            if start > 0u {
                workgroupBarrier();
            }
            #for r in 0..${s}_band_rounds
            if local + {r}u * $workgroup < ${s}_band * {s}_BAND_PITCH {
                stage[BAND_START + local + {r}u * $workgroup] = {s}_next{r};
            }
            #end
            workgroupBarrier();

            #if {s}_several_bands
            #for r in 0..${s}_band_rounds
            {s}_next{r} = other_{s}_band(job, first, local + {r}u * $workgroup, start + ${s}_band);
            #end
            #end
            for (var row = 0u; row < ${s}_band_end; row += 4u) {
                #for i in 0..$patch
                let factor{i} = stage[({i}u * $down + line) * FACTOR_PITCH + (start + row) / 4u];
                #end
                #for j in 0..4
                #for c in 0..${s}_chunks
                let other{j}_{c} = stage[BAND_START + (row + {j}u) * {s}_BAND_PITCH + {c}u * $across + lane];
                #for i in 0..$patch
                sum{i}_{s}{c} += factor{i}[{j}] * other{j}_{c};
                #end
                #end
                #end
            }
        }
        #end
    }

    #if forward
    totals = line_sum(local, totals);
    #end
    #for i in 0..$patch
    if is_stored(job, own{i}) {
        let row = output_row(job, own{i});
        #if forward
        if lane == 0u {
            put_totals(row, peaks[{i}], totals[{i}]);
        }
        let norm = reciprocal(totals[{i}]);
        #else
        let norm = 1.0;
        #end
        #for s in $sums
        #for c in 0..${s}_chunks
        if {c}u * $across + lane < ${s}_quads {
            put_{s}(row, {c}u * $across + lane, sum{i}_{s}{c} * norm);
        }
        #end
        #end
    }
    #end
}
