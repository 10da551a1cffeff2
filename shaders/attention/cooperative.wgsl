// For GPUs with cooperative matrices. It builds on `job.wgsl` and `matrices.wgsl`.
//
// The own rows are four strips, each one matrix high, and stay in registers. Two shares work on a strip: one has the left
// half of every 32 columns, and one the right. A turn takes 32 other rows, while the next are fetched:
//   1. the shares multiply the own rows by the other rows, and leave the products in `summed`;
//   2. a team of invocations for each own row turns those into factors, and stages them;
//   3. the shares add the factors times the other rows to their outputs.
//
// Rows are taken in chunks of 32 columns. With many, `chunks_end` is known only at run time, and the `if` around each chunk
// keeps the driver from loading all of their matrices first, and spilling them.
//
// The gradients of wide rows may need more registers than there are. Then the kernel is *frugal*: one half of the own rows
// is *parked* in `staged`, the next rows are fetched only after step 1, and each chunk loads the factors for itself.
//
// A row of a matrix can't be scaled where it is. So going forward, a query's peak is set well above its largest score, and
// the outputs take the way through `summed` only in the rare turn in which a score passes its peak.
#flags by_key forward frugal multiplies_v parks_* summarizes_v

const OTHERS = 32u;
const OTHER_QUADS = OTHERS / 4u;
// In `staged`: both halves of the other rows, the factors of each sum, and then what is parked.
const k_START = 0u;
const v_START = OTHERS * $k_pitch;
const FACTORS_START = v_START + OTHERS * $v_pitch;
// In `summed`: the products of each half.
const SUMS_PITCH = OTHER_QUADS + 1u;
const k_PRODUCTS = 0u;
const v_PRODUCTS = $tile * SUMS_PITCH;

// How far a peak is set above a score, and the factor that keeps the weights from losing bits for that.
const HEADROOM = 4.85;
const LIFT = 128.0;

#if forward
// The end of the last run of other rows in which a peak moved.
var<workgroup> moved: u32;
#end
#if by_key
var<workgroup> summaries: array<vec4<f32>, OTHERS>;
#end

fn team_max(x: f32) -> f32 {
    var all = x;
    for (var distance = 1u; distance < $team; distance *= 2u) {
        all = max(all, subgroupShuffleXor(all, distance));
    }
    return all;
}

fn team_sum(x: f32) -> f32 {
    var all = x;
    for (var distance = 1u; distance < $team; distance *= 2u) {
        all += subgroupShuffleXor(all, distance);
    }
    return all;
}

#for s in k v
// A staged row is padded with zeros to a multiple of 32 columns.
const {s}_ROW_QUADS = ${s}_chunks * OTHER_QUADS;
const {s}_FACTORS = FACTORS_START + ${s}_sum * $tile * $factor_pitch;
// A half of the own rows that isn't parked only passes through, before anything else is there.
const {s}_OWN = ${s}_own_start;

fn {s}_is_column(quad: u32) -> bool { return ${s}_quads == {s}_ROW_QUADS || quad < ${s}_quads; }

// The row and the quad that an invocation fetches in the round `index`. If invocations are left over, they fetch some again.
fn {s}_place(local: u32, index: u32) -> vec2<u32> {
    // Where each round takes whole rows, the driver can see that they lie at fixed steps, and keeps one address for all.
    if $workgroup % {s}_ROW_QUADS == 0u && OTHERS * {s}_ROW_QUADS % $workgroup == 0u {
        return vec2(local / {s}_ROW_QUADS + index * ($workgroup / {s}_ROW_QUADS), local % {s}_ROW_QUADS);
    }
    let number = local + index * $workgroup;
    return vec2(number / {s}_ROW_QUADS % OTHERS, number % {s}_ROW_QUADS);
}

fn {s}_fetch(job: Job, first: u32, place: vec2<u32>) -> vec4<$F> {
    return other_{s}(job, existing_other(first + place.x), min(place.y, ${s}_quads - 1u));
}

fn {s}_stage(job: Job, first: u32, place: vec2<u32>, fetched: vec4<$F>) {
    let is_real = (first + place.x < job.end) & {s}_is_column(place.y);
    stage({s}_START + place.x * ${s}_pitch + place.y, select(vec4<$F>(), fetched, is_real));
}
#end

@compute @workgroup_size($workgroup)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_invocation_id) lane: u32,
) {
    let job = take_job(id);
    // WGSL doesn't say which invocations form a subgroup, so they are numbered by their subgroups.
    let local = subgroup * size + lane;
    let sets = set_count(size);
    let share = subgroup * sets % $shares;
    // The share's first row, and its first quad among 32 columns.
    let strip = share / 2u * $side;
    let half = share % 2u * (OTHER_QUADS / 2u);
    let mine = (strip * SUMS_PITCH + half) * QUAD;
    // The invocation's own row, and the first of its `$run` quads among 32 columns.
    let line = local / $team;
    let own = job.own_first + line;
    let run = local % $team * $run;

    #for s in $products
    for (var number = local; number < $tile * {s}_ROW_QUADS; number += $workgroup) {
        let place = vec2(number / {s}_ROW_QUADS, number % {s}_ROW_QUADS);
        let quad = own_{s}(job, existing_own(job.own_first + place.x), min(place.y, ${s}_quads - 1u));
        stage({s}_OWN + place.x * ${s}_pitch + place.y, select(vec4<$F>(), quad, {s}_is_column(place.y)));
    }
    workgroupBarrier();
    #for c in 0..${s}_chunks
    #for d in 0..$other_matrices
    let {s}_from{c}_{d} = ({s}_OWN + strip * ${s}_pitch + {c}u * OTHER_QUADS + {d}u * SIDE_QUADS) * QUAD;
    #if !parks_{s}
    let {s}_own{c}_{d} = coopLoadT<Left>(&staged[{s}_from{c}_{d}], ${s}_pitch * QUAD);
    #end
    #end
    #end
    workgroupBarrier();
    #end

    #if forward
    var peak = no_peak();
    // Until the end, only the invocation's own share.
    var total = 0.0;
    if local == 0u {
        moved = 0u;
    }
    #end
    #if summarizes_v
    var agreement = 0.0;
    for (var quad = local % $team; quad < $v_quads; quad += $team) {
        let gradient = vec4<f32>(own_v(job, existing_own(own), quad));
        agreement += sum_of(gradient * vec4<f32>(result(job, existing_own(own), quad)));
    }
    let summary = summarize(job, own, team_sum(agreement));
    if run == 0u {
        put_summary(job, own, summary);
    }
    #end
    #for s in $sums
    #for t in 0..$sets
    #for c in 0..${s}_chunks
    #for j in 0..$across
    var {s}_sum{t}_{c}_{j} = Sums();
    #end
    #end
    #end
    #end

    #for s in k v
    #for r in 0..${s}_rounds
    let {s}_place{r} = {s}_place(local, {r}u);
    {s}_stage(job, job.first, {s}_place{r}, {s}_fetch(job, job.first, {s}_place{r}));
    #end
    #end
    #if by_key
    if local < OTHERS {
        summaries[local] = read_summary(job, job.first + local);
    }
    #end
    workgroupBarrier();

    for (var first = job.first; first < job.end; first += OTHERS) {
        let next = first + OTHERS;
        #if !frugal
        #if by_key
        let next_summary = read_summary(job, next + local % OTHERS);
        #end
        #for s in k v
        #for r in 0..${s}_rounds
        let {s}_next{r} = {s}_fetch(job, next, {s}_place{r});
        #end
        #end
        #end

        #for s in $products
        #for t in 0..$sets
        #for j in 0..$across
        let {s}_column{t}_{j} = {t}u * (OTHER_QUADS / 2u) + {j}u * SIDE_QUADS;
        var {s}_product{t}_{j} = Sums();
        #end
        #end
        #for c in 0..${s}_chunks
        #for t in 0..$sets
        if {t}u < sets && {c}u < ${s}_chunks_end {
            #if parks_{s}
            #for d in 0..$other_matrices
            let {s}_own{c}_{d} = coopLoadT<Left>(&staged[{s}_from{c}_{d}], ${s}_pitch * QUAD);
            #end
            #end
            #for j in 0..$across
            #for d in 0..$other_matrices
            let within{j}_{d} = 4u * {s}_column{t}_{j} * ${s}_pitch + {c}u * OTHER_QUADS + {d}u * SIDE_QUADS;
            let from{j}_{d} = 4u * half * ${s}_pitch * QUAD + ({s}_START + within{j}_{d}) * QUAD;
            let other{j}_{d} = coopLoad<Right>(&staged[from{j}_{d}], ${s}_pitch * QUAD);
            {s}_product{t}_{j} = coopMultiplyAdd({s}_own{c}_{d}, other{j}_{d}, {s}_product{t}_{j});
            #end
            #end
        }
        #end
        #end
        #for t in 0..$sets
        if {t}u < sets {
            #for j in 0..$across
            let to{j} = mine + ({s}_PRODUCTS + {s}_column{t}_{j}) * QUAD;
            coopStoreT({s}_product{t}_{j}, &summed[to{j}], SUMS_PITCH * QUAD);
            #end
        }
        #end
        #end
        workgroupBarrier();

        #if frugal
        #if by_key
        let next_summary = read_summary(job, next + local % OTHERS);
        #end
        #for s in k v
        #for r in 0..${s}_rounds
        let {s}_next{r} = {s}_fetch(job, next, {s}_place{r});
        #end
        #end
        #end

        // `k` and `v` turn from the products into the factors.
        #for q in 0..$run
        let other{q} = first + 4u * (run + {q}u);
        var k{q} = summed_quad(k_PRODUCTS + line * SUMS_PITCH + run + {q}u);
        #if multiplies_v
        var v{q} = summed_quad(v_PRODUCTS + line * SUMS_PITCH + run + {q}u);
        #else
        var v{q} = vec4(0.0);
        #end
        #end
        #if forward
        var highest = peak;
        #for q in 0..$run
        #for j in 0..4
        k{q}[{j}] = score(job, own, other{q} + {j}u, k{q}[{j}]);
        highest = max(highest, k{q}[{j}]);
        #end
        #end
        highest = team_max(highest);
        var fade = 1.0;
        if highest > peak {
            let raised = settled(highest + HEADROOM);
            fade = decay(peak, raised);
            peak = raised;
            total *= fade;
            moved = next;
        }
        #for q in 0..$run
        #for j in 0..4
        let weight{q}_{j} = decay(k{q}[{j}], peak);
        total += weight{q}_{j};
        v{q}[{j}] = weight{q}_{j} * select(0.0, LIFT, survives(job, own, other{q} + {j}u));
        #end
        #end
        #else
        #for q in 0..$run
        #for j in 0..4
        #if by_key
        let summary{q}_{j} = summaries[4u * (run + {q}u) + {j}u];
        #else
        let summary{q}_{j} = summary;
        #end
        // The scale comes last, since it would push small factors out of a half's range.
        let both{q}_{j} = scaled_factors(job, own, other{q} + {j}u, k{q}[{j}], v{q}[{j}], summary{q}_{j}, 1.0);
        k{q}[{j}] = both{q}_{j}.x;
        v{q}[{j}] = both{q}_{j}.y;
        #end
        #end
        #end
        #for s in $sums
        #for q in 0..$run
        stage({s}_FACTORS + line * $factor_pitch + run + {q}u, vec4<$F>({s}{q}));
        #end
        #end
        workgroupBarrier();

        #if by_key
        if local < OTHERS {
            summaries[local] = next_summary;
        }
        #end
        #if forward
        if moved == next && first != job.first {
            #for c in 0..$v_chunks
            #for t in 0..$sets
            #for j in 0..$across
            let at{t}_{c}_{j} = mine + ({t}u * (OTHER_QUADS / 2u) + {j}u * SIDE_QUADS) * QUAD;
            if {t}u < sets {
                coopStoreT(v_sum{t}_{c}_{j}, &summed[at{t}_{c}_{j}], SUMS_PITCH * QUAD);
            }
            #end
            #end
            workgroupBarrier();
            #for q in 0..$run
            set_summed_quad(line * SUMS_PITCH + run + {q}u, summed_quad(line * SUMS_PITCH + run + {q}u) * fade);
            #end
            workgroupBarrier();
            #for t in 0..$sets
            #for j in 0..$across
            if {t}u < sets {
                v_sum{t}_{c}_{j} = coopLoadT<Sums>(&summed[at{t}_{c}_{j}], SUMS_PITCH * QUAD);
            }
            #end
            #end
            workgroupBarrier();
            #end
        }
        #end

        #for s in $sums
        #for d in 0..$other_matrices
        let {s}_factors_from{d} = strip * $factor_pitch * QUAD + ({s}_FACTORS + {d}u * SIDE_QUADS) * QUAD;
        #if !frugal
        let {s}_factors{d} = coopLoadT<Left>(&staged[{s}_factors_from{d}], $factor_pitch * QUAD);
        #end
        #for c in 0..${s}_chunks
        #for t in 0..$sets
        if {t}u < sets && {c}u < ${s}_chunks_end {
            #if frugal
            let {s}_factors{d} = coopLoadT<Left>(&staged[{s}_factors_from{d}], $factor_pitch * QUAD);
            #end
            #for j in 0..$across
            let column{j} = {c}u * OTHER_QUADS + {t}u * (OTHER_QUADS / 2u) + {j}u * SIDE_QUADS;
            let from{j} = half * QUAD + ({s}_START + {d}u * $side * ${s}_pitch + column{j}) * QUAD;
            let other{j} = coopLoadT<Right>(&staged[from{j}], ${s}_pitch * QUAD);
            {s}_sum{t}_{c}_{j} = coopMultiplyAdd({s}_factors{d}, other{j}, {s}_sum{t}_{c}_{j});
            #end
        }
        #end
        #end
        #end
        #end
        workgroupBarrier();

        #for s in k v
        #for r in 0..${s}_rounds
        {s}_stage(job, next, {s}_place{r}, {s}_next{r});
        #end
        #end
        workgroupBarrier();
    }

    let row = output_row(job, own);
    #if forward
    total = team_sum(total);
    if is_stored(job, own) && run == 0u {
        put_totals(row, peak, total);
    }
    let v_norm = reciprocal(total * LIFT) * boost();
    #else
    let k_norm = $scale;
    let v_norm = 1.0;
    #end
    #for s in $sums
    #for c in 0..${s}_chunks
    #for t in 0..$sets
    if {t}u < sets {
        #for j in 0..$across
        let to{j} = mine + ({t}u * (OTHER_QUADS / 2u) + {j}u * SIDE_QUADS) * QUAD;
        coopStoreT({s}_sum{t}_{c}_{j}, &summed[to{j}], SUMS_PITCH * QUAD);
        #end
    }
    #end
    workgroupBarrier();
    #for q in 0..$run
    if is_stored(job, own) && {s}_is_column({c}u * OTHER_QUADS + run + {q}u) {
        put_{s}(row, {c}u * OTHER_QUADS + run + {q}u, summed_quad(line * SUMS_PITCH + run + {q}u) * {s}_norm);
    }
    #end
    workgroupBarrier();
    #end
    #end
}
