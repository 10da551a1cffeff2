// What every kernel starts with. `src/kernels/template.rs` explains the `#` and `$` forms.

@group(0) @binding(0) var<uniform> args: Args;

// Workgroups are spread over two axes when one can't hold them all.
fn workgroup_number(id: vec3<u32>) -> u32 {
    return id.y * $grid_columns + id.x;
}
