// What the passes and schedules of flash attention share.
//
// A workgroup takes a tile of its *own* rows and streams the *other* rows past them. It owns queries, except for the
// gradients of keys and values, when it owns keys. Each row has a `k` half, as wide as a key, and a `v` half, as wide
// as a value: a key and its value, or a query and the gradient of its result. For each pair of rows:
//   - the halves in `$products` are multiplied: `k` gives the score, and `v` the gradient of the weight;
//   - from those comes a factor for each half in `$sums`, with which the other row is added to the own row's output.
// Rows are read and written in quads of four columns, padded with zeros. They are read as `$F`.
#flags additive banded by_key causal dropout forward joined masked
#flags multiplies_* summarizes_v stores_summary stores_totals sums_* *_aligned *_whole_quads

struct Job {
    own_first: u32,
    // The other rows that it streams.
    first: u32,
    end: u32,
    // Past the last part for the few workgroups that only fill up the grid.
    part: u32,
    // Where its problem starts in each operand.
    #for m in $operands
    {m}: u32,
    #end
}

fn take_job(id: vec3<u32>) -> Job {
    var job: Job;
    var rest = workgroup_number(id);
    #if by_key
    job.own_first = rest % $tiles * $tile;
    #else
    // Under a causal mask the last queries have the most to do, so they start first.
    job.own_first = ($tiles - 1u - rest % $tiles) * $tile;
    #end
    rest /= $tiles;
    #for m in $operands
    job.{m} = ${m}_offset;
    #end
    #for d in 0..$rank
    let index{d} = rest % $size_{d};
    rest /= $size_{d};
    #for m in $operands
    job.{m} += index{d} * ${m}_stride_{d};
    #end
    #end
    job.part = rest;
    job.first = min(rest, $parts) * $span;
    job.end = min(job.first + $span, $other_count);
    #if causal
    #if by_key
    job.first = max(job.first, job.own_first);
    #else
    job.end = min(job.end, job.own_first + $tile);
    #end
    #end
    #if banded
    #if by_key
    let reach = vec2(-$highest, -$lowest);
    #else
    let reach = vec2($lowest, $highest);
    #end
    let seen = vec2<u32>(max(vec2<i32>(job.own_first + vec2(0u, $tile)) + reach, vec2(0)));
    job.first = max(job.first, seen.x);
    job.end = min(job.end, seen.y);
    #end
    return job;
}

// Both the row and the quad must exist.
#for m in $halves
fn {m}(job: Job, row: u32, quad: u32) -> vec4<$F> {
    let start = job.{m} + row * ${m}_row;
    #if {m}_aligned
    return vec4<$F>(${m}_read(start + 4u * quad));
    #else
    let columns = vec4(0u, 1u, 2u, 3u) + 4u * quad;
    let at = start + min(columns, vec4(${m}_width - 1u)) * ${m}_column;
    let four = vec4(${m}_read(at.x), ${m}_read(at.y), ${m}_read(at.z), ${m}_read(at.w));
    return select(vec4<$F>(), vec4<$F>(four), columns < vec4(${m}_width));
    #end
}
#end

// A row past the edge reads the last one instead. Nothing is stored for it, and it has no weight.
fn existing_own(row: u32) -> u32 { return min(row, $own_count - 1u); }
fn existing_other(row: u32) -> u32 { return min(row, $other_count - 1u); }

fn is_stored(job: Job, own: u32) -> bool { return own < $own_count && job.part < $parts; }
fn output_row(job: Job, own: u32) -> u32 { return job.part * $part_rows + job.rows + own * $rows_row; }

fn k_row(row: u32) -> u32 { return row; }
#if joined
// In one result, a value's row lies as far past its key's as the keys' lie past the start.
fn v_row(row: u32) -> u32 { return row + $rows_offset; }
#else
fn v_row(row: u32) -> u32 { return row; }
#end

#for s in k v
#if sums_{s}
fn put_{s}(row: u32, quad: u32, x: vec4<f32>) {
    let at = {s}_row(row) * ${s}_width + 4u * quad;
    #if {s}_whole_quads
    ${s}_write(at, x);
    #else
    #for lane in 0..4
    if 4u * quad + {lane}u < ${s}_width {
        ${s}_write(at + {lane}u, x[{lane}]);
    }
    #end
    #end
}
#end
#end

#if forward
fn put_totals(row: u32, peak: f32, total: f32) {
    #if stores_totals
    $totals_write(2u * row, peak);
    $totals_write(2u * row + 1u, total);
    #end
}
#else
#if by_key
fn read_summary(job: Job, query: u32) -> vec4<f32> {
    return $summary_read(job.summary + existing_other(query) * $summary_row);
}
#else
// `agreement` is the query's result times its gradient, which is the weighted mean of its weights' gradients.
fn summarize(job: Job, query: u32, agreement: f32) -> vec4<f32> {
    let at = job.totals + existing_own(query) * $totals_row;
    return vec4($totals_read(at), reciprocal($totals_read(at + 1u)), agreement, 0.0);
}

fn put_summary(job: Job, query: u32, x: vec4<f32>) {
    #if stores_summary
    if query < $own_count && job.part == 0u {
        $summary_write(4u * output_row(job, query), x);
    }
    #end
}
#end
#end

// The query and the key of a pair of rows.
fn pair(own: u32, other: u32) -> vec2<u32> {
    #if by_key
    return vec2(existing_other(other), existing_own(own));
    #else
    return vec2(existing_own(own), existing_other(other));
    #end
}

// Minus infinity where the query may not see the key.
fn score(job: Job, own: u32, other: u32, product: f32) -> f32 {
    let at = pair(own, other);
    var x = product * $scale;
    var visible = other < job.end;
    #if causal
    visible &= at.y <= at.x;
    #end
    #if banded
    let ahead = i32(at.y) - i32(at.x);
    visible &= (ahead >= $lowest) & (ahead <= $highest);
    #end
    #if masked
    let element = $mask_read(job.mask + at.x * $mask_row + at.y * $mask_column);
    #if additive
    x += element;
    #else
    visible &= element != 0;
    #end
    #end
    return select(lowest_f32(), x, visible);
}

// Whether dropout leaves a weight, and its factor on those that it leaves.
#if dropout
fn survives(job: Job, own: u32, other: u32) -> bool {
    let at = pair(own, other);
    let place = bitcast<i32>(job.places + at.x * $places_row + at.y);
    return uniform_i32(place, $draw_0, $draw_1, $draw_2, $draw_3, 24) >= $probability;
}

fn boost() -> f32 { return $boost; }
#else
fn survives(job: Job, own: u32, other: u32) -> bool { return true; }
fn boost() -> f32 { return 1.0; }
#end

fn kept(job: Job, own: u32, other: u32) -> f32 { return select(0.0, boost(), survives(job, own, other)); }

// Backward's factors for the `k` and `v` halves: the gradient of the pair's score times `scale`, and its weight.
fn scaled_factors(job: Job, own: u32, other: u32, k: f32, v: f32, query: vec4<f32>, scale: f32) -> vec2<f32> {
    let weight = decay(score(job, own, other, k), query.x) * query.y;
    let dropout = kept(job, own, other);
    return weight * vec2((v * dropout - query.z) * scale, dropout);
}

fn factors(job: Job, own: u32, other: u32, k: f32, v: f32, query: vec4<f32>) -> vec2<f32> {
    return scaled_factors(job, own, other, k, v, query, $scale);
}
