// Folds chunks of the middle axis of [outer, len, inner].
//
// `$lanes` invocations share a chunk, each taking every `$lanes`-th element, and then merge in a tree in workgroup
// memory. With one lane there is no tree and no barrier.

#if indexed
struct Total {
    value: $T,
    index: i32,
}

fn start() -> Total { return Total($identity(), 2147483647); }

// Of two equal elements, the earlier wins.
fn merge(a: Total, b: Total) -> Total {
    let second = $combine(b.value, a.value) || (b.index < a.index && !$combine(a.value, b.value));
    return Total(select(a.value, b.value, second), select(a.index, b.index, second));
}
#else
alias Total = $T;

fn start() -> Total { return $identity(); }
fn merge(a: Total, b: Total) -> Total { return $combine(a, b); }
#end

fn fold(result: u32, lane: u32) -> Total {
    let inner = result % $inner;
    let part = result / $inner % $parts;
    let outer = result / $inner / $parts;
    let base = outer * $len * $inner + inner;
    let end = min((part + 1u) * $chunk, $len);
    #if vectors
    var totals = vec4(start());
    for (var k = part * $chunk + 4u * lane; k < end; k += 4u * $lanes) {
        let x = load0_4(base + k);
        totals = vec4(merge(totals.x, x.x), merge(totals.y, x.y), merge(totals.z, x.z), merge(totals.w, x.w));
    }
    return merge(merge(totals.x, totals.y), merge(totals.z, totals.w));
    #else
    var total = start();
    for (var k = part * $chunk + lane; k < end; k += $lanes) {
        #if candidates
        let index = load1(base + k * $inner);
        total = merge(total, Total(load0((outer * $source_len + u32(index)) * $inner + inner), index));
        #else
        #if indexed
        total = merge(total, Total(load0(base + k * $inner), i32(k)));
        #else
        total = merge(total, load0(base + k * $inner));
        #end
        #end
    }
    return total;
    #end
}

#if tree
var<workgroup> shared_totals: array<Total, $workgroup>;
#end

@compute @workgroup_size($workgroup)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    // Neighbouring invocations read neighbouring elements.
    const RESULTS = $workgroup / $lanes;
    #if rows
    const PITCH = 1u;
    let lane = local % $lanes;
    let result = workgroup_number(group) * RESULTS + local / $lanes;
    #else
    const PITCH = RESULTS;
    let lane = local / RESULTS;
    let result = workgroup_number(group) * RESULTS + local % RESULTS;
    #end

    var total = start();
    if result < $results {
        total = fold(result, lane);
    }
    #if tree
    for (var width = $lanes / 2u; width > 0u; width /= 2u) {
        if lane >= width && lane < 2u * width {
            shared_totals[local] = total;
        }
        workgroupBarrier();
        if lane < width {
            total = merge(total, shared_totals[local + width * PITCH]);
        }
    }
    #end
    if lane == 0u && result < $results {
        #if indexed
        store(result, total.index);
        #else
        store(result, total);
        #end
    }
}
