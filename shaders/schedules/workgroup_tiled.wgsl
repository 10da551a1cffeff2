// For GPUs. A workgroup walks along the sum in slabs of `$slab`, staging each operand's slab in workgroup memory, and
// each invocation keeps a patch of sums in registers. The next slab is fetched while the current one is multiplied.
//
// A slab is stored as quads of neighbouring rows (or columns) at one depth. It is fetched in units of one quad by
// `$unit_depth`, ordered so that neighbouring invocations read neighbouring memory. A patch is made of quads that lie
// `$threads` apart, so that they also read neighbouring quads of the slab and write neighbouring outputs.

#for s in a b
const {s}_QUADS = ${s}_tile / 4u;
const {s}_PITCH = {s}_QUADS + 1u;
alias {s}_Unit = array<vec4<$T>, ${s}_unit_depth>;
var<workgroup> {s}_slab: array<vec4<$T>, {s}_PITCH * $slab>;

// The quad and the depth within the slab of a unit.
fn {s}_place(unit: u32) -> vec2<u32> {
    #if {s}_depth_fastest
    const DEPTHS = $slab / ${s}_unit_depth;
    return vec2(unit / DEPTHS, unit % DEPTHS * ${s}_unit_depth);
    #else
    return vec2(unit % {s}_QUADS, unit / {s}_QUADS);
    #end
}

fn {s}_cursors(first: u32) -> array<Cursor, 4> {
    return array({s}_cursor(first), {s}_cursor(first + 1u), {s}_cursor(first + 2u), {s}_cursor(first + 3u));
}

// Past the end of the sum a unit is zeros, and nothing is read.
fn {s}_fetch(at: array<Cursor, 4>, k: u32, end: u32) -> {s}_Unit {
    if k >= end {
        return {s}_Unit();
    }
    let depth = {s}_step(k);
    #if {s}_quads_depth
    #for i in 0..4
    let run{i} = {s}_four(at[{i}] + depth);
    #end
    return {s}_Unit(
        #for d in 0..4
        vec4(run0[{d}], run1[{d}], run2[{d}], run3[{d}]),
        #end
    );
    #else
    #if {s}_quads_outer
    return {s}_Unit({s}_four(at[0] + depth));
    #else
    return {s}_Unit(vec4({s}_one(at[0] + depth), {s}_one(at[1] + depth), {s}_one(at[2] + depth), {s}_one(at[3] + depth)));
    #end
    #end
}
#end

@compute @workgroup_size($workgroup)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let job = take_job(id);
    let a_thread = local / $b_threads;
    let b_thread = local % $b_threads;
    #for s in a b
    #for r in 0..${s}_rounds
    let {s}_mine{r} = local + {r}u * $workgroup < ${s}_units;
    let {s}_place{r} = {s}_place(local + {r}u * $workgroup);
    let {s}_at{r} = {s}_cursors(job.{s}_first + 4u * {s}_place{r}.x);
    let {s}_end{r} = select(0u, job.k_end, {s}_mine{r});
    var {s}_next{r} = {s}_fetch({s}_at{r}, job.k_first + {s}_place{r}.y, {s}_end{r});
    #end
    #end
    var sums: array<array<vec4<$T>, $b_patch_quads>, 4u * $a_patch_quads>;

    for (var k = job.k_first; k < job.k_end; k += $slab) {
        #for s in a b
        #for r in 0..${s}_rounds
        if {s}_mine{r} {
            #for d in 0..${s}_unit_depth
            {s}_slab[({s}_place{r}.y + {d}u) * {s}_PITCH + {s}_place{r}.x] = {s}_next{r}[{d}];
            #end
        }
        #end
        #end
        workgroupBarrier();

        #for s in a b
        #for r in 0..${s}_rounds
        {s}_next{r} = {s}_fetch({s}_at{r}, k + $slab + {s}_place{r}.y, {s}_end{r});
        #end
        #end
        for (var d = 0u; d < $slab; d++) {
            #for s in a b
            #for q in 0..${s}_patch_quads
            let {s}{q} = {s}_slab[d * {s}_PITCH + {q}u * ${s}_threads + {s}_thread];
            #end
            #end
            #for p in 0..$a_patch_quads
            #for i in 0..4
            #for q in 0..$b_patch_quads
            sums[4 * {p} + {i}][{q}] += a{p}[{i}] * b{q};
            #end
            #end
            #end
        }
        workgroupBarrier();
    }

    // Every index into `sums` is a constant, so that it stays in registers.
    #for p in 0..$a_patch_quads
    #for q in 0..$b_patch_quads
    #for i in 0..4
    put_four(
        job,
        job.a_first + 4u * ({p}u * $a_threads + a_thread) + {i}u,
        job.b_first + 4u * ({q}u * $b_threads + b_thread),
        sums[4 * {p} + {i}][{q}],
    );
    #end
    #end
    #end
}
