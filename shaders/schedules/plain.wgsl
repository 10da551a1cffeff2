// One output an invocation: the reference for the other schedules, and the choice for tiny or thin products.

@compute @workgroup_size($a_tile * $b_tile)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let job = take_job(id);
    let m = job.a_first + local / $b_tile;
    let n = job.b_first + local % $b_tile;
    if m >= $a_count || n >= $b_count {
        return;
    }
    let row = a_outer(m);
    let column = b_outer(n);
    var sum = $T(0);
    for (var k = job.k_first; k < job.k_end; k++) {
        sum += a_one(row + a_step(k)) * b_one(column + b_step(k));
    }
    put(job, m, n, sum);
}
