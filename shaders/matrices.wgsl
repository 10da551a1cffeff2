// What the kernels with cooperative matrices share: their workgroup memory, and how subgroups divide the work.
//
// An invocation can't tell which elements of a matrix it holds, so all of them pass through workgroup memory: factors
// through `staged`, and sums through `summed`. Places in both are counted in quads.
//
// The work is cut into `$shares` shares, and the workgroup has a subgroup of `$width` for each. Where the driver may pick
// subgroups twice as wide, there are then half as many, and each takes a second share, with a second *set* of matrices.
// A driver knows the width as it compiles, and drops that set if it is not needed. If it picks narrower ones, those that
// are left over repeat the work of others.
#flags may_be_wide vectors

alias Left = $matrix<$F, A>;
alias Right = $matrix<$F, B>;
alias Sums = $matrix<f32, C>;

// The quads along a matrix.
const SIDE_QUADS = $side / 4u;

#if vectors
// The array elements of a quad, in which a matrix's place and pitch are given.
const QUAD = 1u;
var<workgroup> staged: array<vec4<$F>, $staged_quads>;
var<workgroup> summed: array<vec4<f32>, $summed_quads>;

fn stage(at: u32, x: vec4<$F>) { staged[at] = x; }
fn summed_quad(at: u32) -> vec4<f32> { return summed[at]; }
fn set_summed_quad(at: u32, x: vec4<f32>) { summed[at] = x; }
#else
const QUAD = 4u;
var<workgroup> staged: array<$F, 4u * $staged_quads>;
var<workgroup> summed: array<f32, 4u * $summed_quads>;

fn stage(at: u32, x: vec4<$F>) {
    #for i in 0..4
    staged[4u * at + {i}u] = x[{i}];
    #end
}

fn summed_quad(at: u32) -> vec4<f32> {
    return vec4(summed[4u * at], summed[4u * at + 1u], summed[4u * at + 2u], summed[4u * at + 3u]);
}

fn set_summed_quad(at: u32, x: vec4<f32>) {
    #for i in 0..4
    summed[4u * at + {i}u] = x[{i}];
    #end
}
#end

// How many shares a subgroup of this size takes.
fn set_count(size: u32) -> u32 {
    #if may_be_wide
    return select(1u, 2u, size > $width);
    #else
    return 1u;
    #end
}
