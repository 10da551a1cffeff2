// For GPUs: one query a workgroup, whose invocations share out the keys. It builds on `softmax.wgsl` and `job.wgsl`.
//
// The keys pass in tiles. First each invocation scores one key. Then each takes one quad of columns of the values, for a slice
// of the tile's keys, and keeps an online softmax of its own, so that nothing is reduced until the end.

const SLICES = $workgroup / $across;

var<workgroup> query: array<vec4<f32>, $k_quads>;
var<workgroup> scores: array<f32, $workgroup>;
var<workgroup> partial: array<vec4<f32>, $workgroup>;
// Each slice's maximum and total.
var<workgroup> totals: array<vec2<f32>, SLICES>;

@compute @workgroup_size($workgroup)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let job = take_job(id);
    let own = job.own_first;
    if local < $k_quads {
        query[local] = own_k(job, own, local);
    }
    workgroupBarrier();

    let slice = local / $across;
    let quad = min(local % $across, $v_quads - 1u);
    var peak = no_peak();
    var total = 0.0;
    var sum = vec4(0.0);
    for (var first = job.first; first < job.end; first += $workgroup) {
        let key = existing_other(first + local);
        var products = vec4(0.0);
        for (var column = 0u; column < $k_quads_end; column++) {
            products = fma(query[column], other_k(job, key, column), products);
        }
        scores[local] = score(job, own, first + local, sum_of(products));
        workgroupBarrier();

        for (var at = slice; at < min($workgroup, job.end - first); at += SLICES) {
            let highest = max(peak, scores[at]);
            let fade = decay(peak, highest);
            let weight = decay(scores[at], highest);
            peak = highest;
            total = total * fade + weight;
            sum = sum * fade + weight * kept(job, own, first + at) * other_v(job, first + at, quad);
        }
        workgroupBarrier();
    }

    partial[local] = sum;
    if local % $across == 0u {
        totals[slice] = vec2(peak, total);
    }
    workgroupBarrier();
    if local < $v_quads && is_stored(job, own) {
        for (var other = 1u; other < SLICES; other++) {
            let highest = max(peak, totals[other].x);
            let shares = vec2(decay(peak, highest), decay(totals[other].x, highest));
            peak = highest;
            total = total * shares.x + totals[other].y * shares.y;
            sum = sum * shares.x + partial[other * $across + local] * shares.y;
        }
        put_v(output_row(job, own), local, sum * reciprocal(total));
        if local == 0u {
            put_totals(output_row(job, own), peak, total);
        }
    }
}
