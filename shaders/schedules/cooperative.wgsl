// For GPUs with cooperative matrices. It builds on `contract.wgsl`, a form, and `matrices.wgsl`.
//
// A workgroup walks along the sum in slabs. While one slab is multiplied, each invocation fetches its blocks of the next,
// of four rows by four steps. It then stages them with the steps side by side, however the operand lies, since that is how
// a matrix unit reads them. A share is `$a_matrices` by `$b_matrices` matrices of sums.
//
// The last slab is taken first. Only it can be ragged, so the loop has no test for the end of the sum, and no branch.
#flags has_four_steps *_depth_fastest *_quads *_quads_depth *_quads_outer

const SLAB_QUADS = $slab / 4u;
const a_START = 0u;
const b_START = $a_tile * $pitch;
const MATRIX_QUADS = $side * SIDE_QUADS;

// One for each row of a block, or for each step. Along a quad, all four are those of its start.
alias Cursors = array<Cursor, 4>;

#for s in a b
// The first row and step of a block, within the slab. Neighbouring invocations read neighbouring memory, and write to
// different banks. If there are more invocations than blocks, some fetch the same one.
fn {s}_place(number: u32) -> vec2<u32> {
    let block = number % (${s}_tile / 4u * SLAB_QUADS);
    #if {s}_depth_fastest
    return 4u * vec2(block / SLAB_QUADS, block % SLAB_QUADS);
    #else
    return 4u * vec2(block / 4u % (${s}_tile / 4u), block / ${s}_tile * 4u + block % 4u);
    #end
}

fn {s}_rows(first: u32) -> Cursors {
    #if {s}_quads_outer
    let cursor = {s}_cursor(first);
    return Cursors(cursor, cursor, cursor, cursor);
    #else
    return Cursors({s}_cursor(first), {s}_cursor(first + 1u), {s}_cursor(first + 2u), {s}_cursor(first + 3u));
    #end
}

// A step that is not `real` reads the first of the sum instead.
fn {s}_steps(first: Digits, real: vec4<bool>) -> Cursors {
    #if {s}_quads_depth
    let cursor = select(Cursor(), {s}_move(first), real.x);
    return Cursors(cursor, cursor, cursor, cursor);
    #else
    let second = add_digits(first, digits_of(1u));
    let third = add_digits(second, digits_of(1u));
    return Cursors(
        select(Cursor(), {s}_move(first), real.x),
        select(Cursor(), {s}_move(second), real.y),
        select(Cursor(), {s}_move(third), real.z),
        select(Cursor(), {s}_move(add_digits(third, digits_of(1u))), real.w),
    );
    #end
}

// `fetch` only loads. What would wait for the loads is left to `stage`, which makes padding zero.
#if {s}_quads
fn {s}_fetch(rows: Cursors, steps: Cursors) -> Block {
    return Block(
        #for i in 0..4
        vec4<$F>(${s}_read({s}_position(rows[{i}] + steps[{i}]))),
        #end
    );
}

fn {s}_block(fetched: Block, rows: Cursors, steps: Cursors, real: vec4<bool>) -> Block {
    let block = Block(
        #for i in 0..4
        select(vec4<$F>(), fetched[{i}], real[{i}] & {s}_inside(rows[{i}] + steps[{i}])),
        #end
    );
    #if {s}_quads_outer
    return transposed(block);
    #else
    return block;
    #end
}
#else
fn {s}_fetch(rows: Cursors, steps: Cursors) -> array<$F, 16> {
    return array(
        #for i in 0..4
        #for d in 0..4
        {s}_load({s}_position(rows[{i}] + steps[{d}])),
        #end
        #end
    );
}

fn {s}_block(fetched: array<$F, 16>, rows: Cursors, steps: Cursors, real: vec4<bool>) -> Block {
    return Block(
        #for i in 0..4
        vec4(
            #for d in 0..4
            select($F(), fetched[4 * {i} + {d}], real[{d}] & {s}_inside(rows[{i}] + steps[{d}])),
            #end
        ),
        #end
    );
}
#end

fn {s}_stage(place: vec2<u32>, block: Block) {
    let first = {s}_START + place.x * $pitch + place.y / 4u;
    #for i in 0..4
    stage(first + {i}u * $pitch, block[{i}]);
    #end
}
#end

// The first row and column of a share, within the tile.
fn corner(share: u32) -> vec2<u32> {
    return vec2(share / $b_shares * $a_matrices, share % $b_shares * $b_matrices) * $side;
}

@compute @workgroup_size($workgroup)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(local_invocation_index) local: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) size: u32,
) {
    let job = take_job(workgroup_number(id));
    if !job.needed {
        return;
    }
    let sets = set_count(size);
    let share = subgroup * sets % $shares;
    let a_mine = (a_START + corner(share).x * $pitch) * QUAD;
    let b_mine = (b_START + corner(share).y * $pitch) * QUAD;

    let last = job.k_first + (job.k_end - job.k_first - 1u) / $slab * $slab;
    #for s in a b
    #for r in 0..${s}_rounds
    let {s}_place{r} = {s}_place(local + {r}u * $workgroup);
    let {s}_rows{r} = {s}_rows(job.{s}_first + {s}_place{r}.x);
    var {s}_digits{r} = digits_of(job.k_first + {s}_place{r}.y);
    #end
    #end
    if job.k_first < job.k_end {
        #for s in a b
        #for r in 0..${s}_rounds
        let {s}_real{r} = last + {s}_place{r}.y + vec4(0u, 1u, 2u, 3u) < vec4(job.k_end);
        let {s}_steps{r} = {s}_steps(digits_of(last + {s}_place{r}.y), {s}_real{r});
        let {s}_next{r} = {s}_fetch({s}_rows{r}, {s}_steps{r});
        {s}_stage({s}_place{r}, {s}_block({s}_next{r}, {s}_rows{r}, {s}_steps{r}, {s}_real{r}));
        #end
        #end
    }
    workgroupBarrier();

    #for t in 0..$sets
    #for i in 0..$a_matrices
    #for j in 0..$b_matrices
    var sum{t}_{i}_{j} = Sums();
    #end
    #end
    #end
    let stride = digits_of($slab);
    for (var k = job.k_first; k < job.k_end; k += $slab) {
        // The last turn fetches the first steps of the sum, and they are never multiplied.
        #for s in a b
        #for r in 0..${s}_rounds
        let {s}_steps{r} = {s}_steps(select(Digits(), {s}_digits{r}, k < last), vec4($has_four_steps || k < last));
        let {s}_next{r} = {s}_fetch({s}_rows{r}, {s}_steps{r});
        {s}_digits{r} = add_digits({s}_digits{r}, stride);
        #end
        #end

        #for d in 0..$slab_matrices
        #for i in 0..$a_matrices
        let a_from{d}_{i} = a_mine + ({i}u * $side * $pitch + {d}u * SIDE_QUADS) * QUAD;
        let a{d}_{i} = coopLoadT<Left>(&staged[a_from{d}_{i}], $pitch * QUAD);
        #end
        #for t in 0..$sets
        if {t}u < sets {
            #for j in 0..$b_matrices
            let b_from{j} = b_mine + (({t}u * $b_matrices + {j}u) * $side * $pitch + {d}u * SIDE_QUADS) * QUAD;
            let b{j} = coopLoad<Right>(&staged[b_from{j}], $pitch * QUAD);
            #for i in 0..$a_matrices
            sum{t}_{i}_{j} = coopMultiplyAdd(a{d}_{i}, b{j}, sum{t}_{i}_{j});
            #end
            #end
        }
        #end
        #end
        workgroupBarrier();

        #for s in a b
        #for r in 0..${s}_rounds
        {s}_stage({s}_place{r}, {s}_block({s}_next{r}, {s}_rows{r}, {s}_steps{r}, vec4(true)));
        #end
        #end
        workgroupBarrier();
    }

    // A loop, so that a fused epilogue is compiled once.
    for (var turn = 0u; turn < $a_matrices * $b_matrices; turn++) {
        let matrix = vec2(turn / $b_matrices, turn % $b_matrices);
        #for t in 0..$sets
        let to{t} = (share + {t}u) * MATRIX_QUADS * QUAD;
        #for i in 0..$a_matrices
        #for j in 0..$b_matrices
        if {t}u < sets && turn == {i}u * $b_matrices + {j}u {
            coopStoreT(sum{t}_{i}_{j}, &summed[to{t}], SIDE_QUADS * QUAD);
        }
        #end
        #end
        #end
        workgroupBarrier();
        for (var i = local; i < $shares * MATRIX_QUADS; i += $workgroup) {
            let within = vec2(i % MATRIX_QUADS / SIDE_QUADS, i % SIDE_QUADS * 4u);
            let place = corner(i / MATRIX_QUADS) + matrix * $side + within;
            put_four(job, job.a_first + place.x, job.b_first + place.y, summed_quad(i));
        }
        workgroupBarrier();
    }
}
