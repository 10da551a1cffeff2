// One output an invocation: the reference for the other schedules, and the choice for tiny products.

@compute @workgroup_size($workgroup)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let job = take_job(workgroup_number(id) * $workgroup + local);
    if !job.needed {
        return;
    }
    let row = a_outer(job.a_first);
    let column = b_outer(job.b_first);
    var sum = $T(0);
    for (var k = job.k_first; k < job.k_end; k++) {
        sum = $add_product(a_one(row + a_step(k)), b_one(column + b_step(k)), sum);
    }
    put(job, job.a_first, job.b_first, sum);
}
