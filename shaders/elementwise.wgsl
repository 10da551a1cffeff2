// An elementwise kernel is its store hooks and nothing else. Each has a run of workgroups, from `$first`.
#flags vectors_*

@compute @workgroup_size($workgroup)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let number = workgroup_number(group);
    #for g in 0..$groups
    let i{g} = (number - $first_{g}) * $workgroup + local;
    if number >= $first_{g} && i{g} < $invocations_{g} {
        #if vectors_{g}
        store{g}_4(4u * i{g});
        #else
        store{g}(i{g});
        #end
    }
    #end
}
