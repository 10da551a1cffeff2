// Metal 2.3 has no ray queries.

enable wgpu_ray_query;

@compute @workgroup_size(1)
fn main() {
    var query: ray_query;
    _ = rayQueryGetCommittedIntersection(&query);
}
