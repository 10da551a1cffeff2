// The entry point of a kernel whose invocations work alone.

@compute @workgroup_size($workgroup)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let i = workgroup_number(group) * $workgroup + local;
    if i < $invocations {
        each(i);
    }
}
