// What a kernel needs beyond plain WGSL.
#flags bfloat halves matrices shorts

#if halves
enable f16;
#end
#if shorts
enable wgpu_int16;
#end
#if matrices
enable wgpu_cooperative_matrix;
// Matrices need only a subgroup to stay together, and naga can't see that one does.
diagnostic(off, derivative_uniformity);
#end
#if bfloat
// WGSL has no bf16. This tells the translator for CUDA to take every f16 for one.
const F16_IS_BF16 = true;
#end

