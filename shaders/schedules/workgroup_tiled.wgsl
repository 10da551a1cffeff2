// For GPUs. A workgroup walks along the sum in slabs, and each invocation keeps a patch of sums in registers. There is
// room for two slabs: one is multiplied while the next is fetched and staged, so a step needs one barrier.
//
// Quads are staged as they were fetched, with no transposing. Either way, four of them make a block of four rows by
// four steps, and that is the unit in which they are multiplied. An operand that runs along the sum keeps each four
// rows together, followed by a quad of padding. Neighbours then touch different banks, both when they write and when
// they read.
//
// A patch is made of quads that lie `$threads` apart, and 32 neighbours cover 4 by 8 quads, so that they share what
// they read and write whole cache lines. A small tile has too few patches, and shares the blocks of each among
// `$slices`.
#flags sliced *_depth_fastest *_quads_depth

const SLAB_QUADS = $a_slab_quads + $b_slab_quads;
const a_START = 0u;
const b_START = $a_slab_quads;
const PATCHES = $a_threads * $b_threads;
const STRIP = min(8u, $b_threads);

var<workgroup> staged: array<vec4<$T>, $memory>;

#for s in a b
// Where the quad that starts at a row and a step is kept.
fn {s}_home(place: vec2<u32>) -> u32 {
    #if {s}_quads_depth
    return {s}_START + place.x / 4u * ($slab + 1u) + place.x % 4u * ($slab / 4u) + place.y / 4u;
    #else
    #if {s}_depth_fastest
    return {s}_START + place.x / 4u * ($slab + 1u) + place.y;
    #else
    return {s}_START + place.y * (${s}_tile / 4u) + place.x / 4u;
    #end
    #end
}

// The block whose first quad is at `first`, as four rows at each step.
fn {s}_block(first: u32) -> Block {
    #if {s}_quads_depth
    let hop = {s}_home(vec2(1u, 0u)) - {s}_START;
    return transposed(Block(staged[first], staged[first + hop], staged[first + 2u * hop], staged[first + 3u * hop]));
    #else
    let hop = {s}_home(vec2(0u, 1u)) - {s}_START;
    return Block(staged[first], staged[first + hop], staged[first + 2u * hop], staged[first + 3u * hop]);
    #end
}
#end

@compute @workgroup_size($workgroup)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let job = take_job(workgroup_number(id));
    if !job.needed {
        return;
    }
    let slice = local / PATCHES % $slices;
    let a_thread = local / STRIP % $a_threads;
    let b_thread = local % PATCHES / (STRIP * $a_threads) * STRIP + local % STRIP;
    #for s in a b
    let {s}_mine = {s}_home(vec2(4u * {s}_thread, 4u * slice));
    #for r in 0..${s}_rounds
    let {s}_has{r} = {s}_has(local + {r}u * $workgroup);
    let {s}_place{r} = {s}_place(local + {r}u * $workgroup);
    let {s}_at{r} = {s}_cursors(job.{s}_first + {s}_place{r}.x);
    let {s}_end{r} = select(0u, job.k_end, {s}_has{r});
    if {s}_has{r} {
        staged[{s}_home({s}_place{r})] = {s}_fetch({s}_at{r}, job.k_first + {s}_place{r}.y, job.k_end);
    }
    #end
    #end
    workgroupBarrier();

    // Every index into `sums` is a constant, so that it stays in registers.
    var sums: array<array<vec4<$T>, $b_patch_quads>, $a_patch>;
    var current = 0u;
    for (var k = job.k_first; k < job.k_end; k += $slab) {
        #for s in a b
        #for r in 0..${s}_rounds
        let {s}_next{r} = {s}_fetch({s}_at{r}, k + $slab + {s}_place{r}.y, {s}_end{r});
        #end
        #end

        for (var turn = 0u; turn < $slab / 4u / $slices; turn++) {
            #for s in a b
            #for q in 0..${s}_patch_quads
            let {s}_corner{q} = vec2(4u * {q}u * ${s}_threads, 4u * $slices * turn);
            let {s}{q} = {s}_block(current + {s}_mine + ({s}_home({s}_corner{q}) - {s}_START));
            #end
            #end
            #for q in 0..$b_patch_quads
            #for d in 0..4
            #for p in 0..$a_patch_quads
            #for i in 0..4
            sums[4 * {p} + {i}][{q}] = add_products(a{p}[{d}][{i}], b{q}[{d}], sums[4 * {p} + {i}][{q}]);
            #end
            #end
            #end
            #end
        }

        current = SLAB_QUADS - current;
        #for s in a b
        #for r in 0..${s}_rounds
        if {s}_has{r} {
            staged[current + {s}_home({s}_place{r})] = {s}_next{r};
        }
        #end
        #end
        workgroupBarrier();
    }

    #if sliced
    // There are as many slices as a patch has rows, and each finishes one.
    #for i in 0..4
    staged[{i}u * $workgroup + local] = sums[{i}][0];
    #end
    workgroupBarrier();
    let first = slice * $workgroup + local % PATCHES;
    let total = staged[first] + staged[first + PATCHES] + staged[first + 2u * PATCHES] + staged[first + 3u * PATCHES];
    put_four(job, job.a_first + 4u * a_thread + slice, job.b_first + 4u * b_thread, total);
    #else
    // A loop, so that a long epilogue need not be compiled for each row. The rows move up to keep the indices constant.
    for (var i = 0u; i < $a_patch; i++) {
        let row = job.a_first + 4u * (i / 4u * $a_threads + a_thread) + i % 4u;
        #for q in 0..$b_patch_quads
        put_four(job, row, job.b_first + 4u * ({q}u * $b_threads + b_thread), sums[0][{q}]);
        #end
        #for i in 0..$a_patch
        sums[{i}] = sums[min({i}u + 1u, $a_patch - 1u)];
        #end
    }
    #end
}
