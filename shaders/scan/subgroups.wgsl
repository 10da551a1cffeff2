// For GPUs: a workgroup takes the running fold along one chunk of a row, starting from the chunks before it.
//
// In each turn an invocation scans four neighbours, a subgroup scans its invocations' totals by shuffles, and the
// subgroups' totals meet in workgroup memory.
#flags by_four carries

var<workgroup> totals: array<$T, $workgroup>;

// Four elements of the row that starts at `base`. Those from `end` on change no fold.
fn four(base: u32, k: u32, end: u32) -> vec4<$T> {
    #if by_four
    return select(vec4($identity()), load0_4(base + min(k, end - 4u)), k < end);
    #else
    let places = k + vec4(0u, 1u, 2u, 3u);
    let at = base + min(places, vec4(end - 1u));
    return select(vec4($identity()), vec4(load0(at.x), load0(at.y), load0(at.z), load0(at.w)), places < vec4(end));
    #end
}

@compute @workgroup_size($workgroup)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_invocation_id) lane: u32,
) {
    let number = workgroup_number(id);
    if number >= $chunks {
        return;
    }
    let part = number % $parts;
    let base = number / $parts * $len;
    let end = min((part + 1u) * $chunk, $len);
    var carry = $identity();
    #if carries
    if part > 0u {
        carry = load1(number - 1u);
    }
    #end
    for (var first = part * $chunk; first < end; first += 4u * $workgroup) {
        let k = first + 4u * (subgroup * size + lane);
        var x = four(base, k, end);
        x.y = $combine(x.x, x.y);
        x.z = $combine(x.y, x.z);
        x.w = $combine(x.z, x.w);

        var through = x.w;
        for (var distance = 1u; distance < size; distance *= 2u) {
            let earlier = subgroupShuffleUp(through, distance);
            through = select(through, $combine(earlier, through), lane >= distance);
        }
        let before = select($identity(), subgroupShuffleUp(through, 1u), lane > 0u);
        if lane + 1u == size {
            totals[subgroup] = through;
        }
        workgroupBarrier();
        var start = carry;
        for (var other = 0u; other * size < $workgroup; other++) {
            start = select(start, $combine(carry, before), other == subgroup);
            carry = $combine(carry, totals[other]);
        }
        workgroupBarrier();

        let scanned = vec4($combine(start, x.x), $combine(start, x.y), $combine(start, x.z), $combine(start, x.w));
        #if by_four
        if k < end {
            store_4(base + k, scanned);
        }
        #else
        #for i in 0..4
        if k + {i}u < end {
            store(base + k + {i}u, scanned[{i}]);
        }
        #end
        #end
    }
}
