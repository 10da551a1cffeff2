// What every kernel starts with. `src/kernels/template.rs` explains the `#` and `$` forms.

@group(0) @binding(0) var<uniform> args: Args;

// Workgroups are spread over two axes when one can't hold them all, and over several dispatches when they take long.
fn workgroup_number(id: vec3<u32>) -> u32 {
    return $first_workgroup + id.y * $grid_columns + id.x;
}

// The same bits, of which a compiler then knows nothing: it can't tell that the first argument is always zero.
fn opaque(bits: u32) -> u32 { return bits ^ args.w0; }
