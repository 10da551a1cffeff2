// A quantized matrix times a vector, which costs what it costs to read the matrix once.
//
// A team of `$team` invocations shares four rows, and takes their runs in turn, so that neighbours load neighbouring codes. No
// weight is ever made: the levels are multiplied by the vector, and the sum is then scaled. The offset multiplies the sum of
// the vector's elements, which the four rows share. On a software adapter a team is one invocation, and there is no barrier.
#flags has_teams

#if has_teams
var<workgroup> partial: array<vec4<f32>, $workgroup>;
#end

fn add_up(x: vec4<f32>) -> f32 { return (x.x + x.y) + (x.z + x.w); }

@compute @workgroup_size($workgroup)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    // The workgroups of several vectors that share rows run together, and find those in cache.
    let vector = workgroup_number(id) % $vectors;
    let first = 4u * ((workgroup_number(id) / $vectors * $workgroup + local) / $team);
    let member = local % $team;
    let start = $a_offset + vector * $a_stride;
    let rows = min(first + vec4(0u, 1u, 2u, 3u), vec4($rows - 1u)) * $runs;

    var sums = vec4(0.0);
    for (var run = member; run < $runs; run += $team) {
        let at = start + run_start(run);
        #for q in 0..4
        let first{q} = vec4<f32>($a_read(at + 4u * {q}u));
        let second{q} = vec4<f32>($a_read(at + $apart + 4u * {q}u));
        #end
        let totals = vec2(add_up((first0 + first1) + (first2 + first3)), add_up((second0 + second1) + (second2 + second3)));
        #for i in 0..4
        let run{i} = decode(rows[{i}] + run);
        #for half in first second
        var {half}_sum{i} = 0.0;
        #for q in 0..4
        let {half}_levels{i}_{q} = levels(run{i}.{half}[{q}]);
        #for lane in 0..4
        {half}_sum{i} = fma({half}_levels{i}_{q}[{lane}], {half}{q}[{lane}], {half}_sum{i});
        #end
        #end
        #end
        let both{i} = fma(run{i}.scale, vec2(first_sum{i}, second_sum{i}), run{i}.offset * totals);
        sums[{i}] += both{i}.x + both{i}.y;
        #end
    }

    #if has_teams
    partial[local] = sums;
    workgroupBarrier();
    if member < 4u && first + member < $rows {
        var total = 0.0;
        for (var other = 0u; other < $team; other++) {
            total += partial[local - member + other][member];
        }
        store(vector * $rows + first + member, total);
    }
    #else
    for (var row = first; row < min(first + 4u, $rows); row++) {
        store(vector * $rows + row, sums.x);
        sums = sums.yzwx;
    }
    #end
}
