// For `f16` on GPUs with cooperative matrices. It stages two slabs as the workgroup-tiled schedule does, so whatever
// was fused into the loads runs first, and edges become zeros. The tile is cut into `$shares` shares of `$a_matrices` by
// `$b_matrices` matrices of `f32` sums, and a subgroup keeps one share. They leave through workgroup memory too, since
// an invocation can't tell which elements it holds.
//
// Where the driver may pick subgroups twice as wide, there are then half as many, and each keeps a second set of sums
// for the share to its right. A driver knows the width as it compiles, and drops the set if it is not needed.
#flags may_be_wide *_depth_fastest *_quads_depth

const SLAB_HALVES = $a_slab_halves + $b_slab_halves;
const a_START = 0u;
const b_START = $a_slab_halves;
const AREA = $side * $side;
const MATRICES = $a_matrices * $b_matrices;

alias a_Matrix = $matrix<f16, A>;
alias b_Matrix = $matrix<f16, B>;

var<workgroup> staged: array<f16, 2u * SLAB_HALVES>;
var<workgroup> finished: array<f32, $shares * AREA>;

#for s in a b
// Where the element at a row and a step is kept. A slab lies as its operand does.
fn {s}_home(place: vec2<u32>) -> u32 {
    #if {s}_depth_fastest
    return {s}_START + place.x * ${s}_pitch + place.y;
    #else
    return {s}_START + place.y * ${s}_pitch + place.x;
    #end
}

fn {s}_stage(slab: u32, place: vec2<u32>, quad: vec4<f16>) {
    #for i in 0..4
    #if {s}_quads_depth
    staged[slab + {s}_home(place + vec2(0u, {i}u))] = quad[{i}];
    #else
    staged[slab + {s}_home(place + vec2({i}u, 0u))] = quad[{i}];
    #end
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
    #if may_be_wide
    @builtin(subgroup_size) width: u32,
    #end
) {
    let job = take_job(workgroup_number(id));
    if !job.needed {
        return;
    }
    #if may_be_wide
    let sets = select(1u, 2u, width > $width);
    #else
    let sets = 1u;
    #end
    let share = subgroup * sets;
    let mine = corner(share);
    #for s in a b
    #for r in 0..${s}_rounds
    let {s}_has{r} = {s}_has(local + {r}u * $workgroup);
    let {s}_place{r} = {s}_place(local + {r}u * $workgroup);
    let {s}_at{r} = {s}_cursors(job.{s}_first + {s}_place{r}.x);
    let {s}_end{r} = select(0u, job.k_end, {s}_has{r});
    if {s}_has{r} {
        {s}_stage(0u, {s}_place{r}, vec4<f16>({s}_fetch({s}_at{r}, job.k_first + {s}_place{r}.y, job.k_end)));
    }
    #end
    #end
    workgroupBarrier();

    #for t in 0..$sets
    #for i in 0..$a_matrices
    #for j in 0..$b_matrices
    var sum{t}_{i}_{j} = $matrix<f32, C>();
    #end
    #end
    #end
    var current = 0u;
    for (var k = job.k_first; k < job.k_end; k += $slab) {
        #for s in a b
        #for r in 0..${s}_rounds
        let {s}_next{r} = vec4<f16>({s}_fetch({s}_at{r}, k + $slab + {s}_place{r}.y, {s}_end{r}));
        #end
        #end

        if share < $shares {
            for (var depth = 0u; depth < $slab; depth += $side) {
                #for i in 0..$a_matrices
                let a_from{i} = current + a_home(vec2(mine.x + {i}u * $side, depth));
                let a{i} = $a_loader<a_Matrix>(&staged[a_from{i}], $a_pitch);
                #end
                #for t in 0..$sets
                if {t}u < sets {
                    #for j in 0..$b_matrices
                    let b_from{j} = current + b_home(vec2(mine.y + ({t}u * $b_matrices + {j}u) * $side, depth));
                    let b{j} = $b_loader<b_Matrix>(&staged[b_from{j}], $b_pitch);
                    #end
                    #for i in 0..$a_matrices
                    #for j in 0..$b_matrices
                    sum{t}_{i}_{j} = coopMultiplyAdd(a{i}, b{j}, sum{t}_{i}_{j});
                    #end
                    #end
                }
                #end
            }
        }

        current = SLAB_HALVES - current;
        #for s in a b
        #for r in 0..${s}_rounds
        if {s}_has{r} {
            {s}_stage(current, {s}_place{r}, {s}_next{r});
        }
        #end
        #end
        workgroupBarrier();
    }

    // A loop, so that a fused epilogue is compiled once.
    for (var turn = 0u; turn < MATRICES; turn++) {
        let matrix = vec2(turn / $b_matrices, turn % $b_matrices);
        #for t in 0..$sets
        #for i in 0..$a_matrices
        #for j in 0..$b_matrices
        if {t}u < sets && share < $shares && turn == {i}u * $b_matrices + {j}u {
            coopStoreT(sum{t}_{i}_{j}, &finished[(share + {t}u) * AREA], $side);
        }
        #end
        #end
        #end
        workgroupBarrier();
        for (var i = 4u * local; i < $shares * AREA; i += 4u * $workgroup) {
            let place = corner(i / AREA) + matrix * $side + vec2(i % AREA / $side, i % $side);
            let quad = vec4(finished[i], finished[i + 1u], finished[i + 2u], finished[i + 3u]);
            put_four(job, job.a_first + place.x, job.b_first + place.y, quad);
        }
        workgroupBarrier();
    }
}
