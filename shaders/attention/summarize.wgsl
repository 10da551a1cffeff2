// The queries' summaries without their gradients: one query an invocation.

@compute @workgroup_size($tile)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let job = take_job(id);
    let query = job.own_first + local;
    var agreement = vec4(0.0);
    for (var quad = 0u; quad < $v_quads; quad++) {
        agreement += own_v(job, existing_own(query), quad) * result(job, existing_own(query), quad);
    }
    put_summary(job, query, summarize(job, query, sum_of(agreement)));
}
