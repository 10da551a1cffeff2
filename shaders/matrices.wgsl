// What a kernel with cooperative matrices starts with.

enable f16;
enable wgpu_cooperative_matrix;
// Matrices need only a subgroup to stay together, and naga can't see that one does.
diagnostic(off, derivative_uniformity);

fn widen_f16(bits: u32) -> f32 { return unpack2x16float(bits).x; }

