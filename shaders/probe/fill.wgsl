// Fills a buffer with the pattern.

@group(0) @binding(1) var<storage, read_write> data: array<u32>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    for (var i = group.x * args.chunk + local; i < chunk_end(group.x); i += WORKGROUP) {
        data[i] = pattern(i);
    }
}
