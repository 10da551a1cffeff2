// For GPUs: a matrix times a few vectors, which costs what it costs to read the matrix once.
//
// Operand `w` is the matrix and `v` the vectors. A team of `$team` invocations shares the sums of four of the matrix's
// rows, taking blocks of four steps in turn, and then adds up what it has. Neighbouring invocations read neighbouring
// memory: they belong to one team if the matrix runs along the sum, and otherwise to neighbouring teams.
#flags depth_fastest vectors_are_rows *_quads_depth *_quads_outer

#for w in $matrix
#for v in $vector
const TEAMS = $workgroup / $team;
#if depth_fastest
const MEMBER_PITCH = 1u;
const TEAM_PITCH = $team;
#else
const MEMBER_PITCH = TEAMS;
const TEAM_PITCH = 1u;
#end

var<workgroup> partial: array<vec4<$T>, $workgroup * $vectors>;

#for s in a b
#if !{s}_quads_outer
// One row, for four steps from `k`. Past the end of the sum it is zeros, and nothing is read.
fn {s}_run(at: Cursor, k: u32, end: u32) -> vec4<$T> {
    #if {s}_quads_depth
    return {s}_four(at + {s}_step(k));
    #else
    var run = vec4<$T>();
    #for d in 0..4
    if k + {d}u < end {
        run[{d}] = {s}_one(at + {s}_step(k + {d}u));
    }
    #end
    return run;
    #end
}
#end
#end

@compute @workgroup_size($workgroup)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let job = take_job(workgroup_number(id));
    if !job.needed {
        return;
    }
    let member = local / MEMBER_PITCH % $team;
    let first = job.{w}_first + 4u * (local / TEAM_PITCH % TEAMS);
    let vectors = min($vectors, ${v}_count - job.{v}_first);
    #for i in 0..4
    let row{i} = {w}_cursor(first + {i}u);
    #end
    #for i in 0..$vectors
    let vector{i} = {v}_cursor(job.{v}_first + {i}u);
    var sums{i} = vec4<$T>();
    #end

    let end = select(0u, job.k_end, first < ${w}_count);
    for (var k = job.k_first + 4u * member; k < end; k += 4u * $team) {
        #if {w}_quads_outer
        var block: Block;
        #for d in 0..4
        if k + {d}u < end {
            block[{d}] = {w}_four(row0 + {w}_step(k + {d}u));
        }
        #end
        #else
        let block = transposed(Block(
            #for i in 0..4
            {w}_run(row{i}, k, end),
            #end
        ));
        #end
        #for i in 0..$vectors
        if {i}u == 0u || {i}u < vectors {
            let run = {v}_run(vector{i}, k, end);
            #for d in 0..4
            sums{i} = add_products(run[{d}], block[{d}], sums{i});
            #end
        }
        #end
    }

    #for i in 0..$vectors
    partial[{i}u * $workgroup + local] = sums{i};
    #end
    workgroupBarrier();
    for (var half = $team / 2u; half > 0u; half /= 2u) {
        if member < half {
            for (var at = local; at < vectors * $workgroup; at += $workgroup) {
                partial[at] += partial[at + half * MEMBER_PITCH];
            }
        }
        workgroupBarrier();
    }

    for (var i = member; i < vectors; i += $team) {
        var total = partial[i * $workgroup + local - member * MEMBER_PITCH];
        #if vectors_are_rows
        put_four(job, job.a_first + i, first, total);
        #else
        for (var row = 0u; row < 4u; row++) {
            put(job, first + row, job.b_first + i, total.x);
            total = total.yzwx;
        }
        #end
    }
}
#end
#end
