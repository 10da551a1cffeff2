// It holds for subgroups of 4 to 64.

@compute @workgroup_size(64)
fn main(
    @builtin(subgroup_invocation_id) lane: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
) {
    check_b(size * subgroups == 64u && subgroup < subgroups && lane < size);
    let x = u(lane + 100u * subgroup);
    let base = 100u * subgroup;
    check_u(subgroupShuffleXor(x, 3u), base + (lane ^ 3u));
    check_u(subgroupShuffle(x, size - 1u - lane), base + size - 1u - lane);
    check_u(subgroupBroadcast(x, 2u), base + 2u);
    check_u(subgroupBroadcastFirst(x), base);
    let below = subgroupShuffleUp(x, 1u);
    let above = subgroupShuffleDown(vec2(0.5, f32(x)), 2u);
    check_b(lane == 0u || below == x - 1u);
    check_b(lane + 2u >= size || all(above == vec2(0.5, f32(x + 2u))));

    check_u(subgroupAdd(x), size * base + size * (size - 1u) / 2u);
    check_f(subgroupAdd(vec2(1.0, f(0.5))).y, f32(size) / 2.0);
    check_i(subgroupMul(select(i(1), -3, lane < 3u)), -27);
    check_i(subgroupMin(i(2) - i32(lane)), 3 - i32(size));
    check_f(subgroupMax(f32(x)), f32(base + size - 1u));
    check_u(subgroupOr(lane) + subgroupAnd(lane | 64u) + subgroupXor(lane + 1u), 2u * size + 63u);
    check_u(subgroupInclusiveAdd(u(2)), 2u * lane + 2u);
    check_u(subgroupExclusiveAdd(lane), lane * (lane - 1u) / 2u);
    check_f(subgroupExclusiveMul(select(f(1.0), 2.0, lane < 2u)), f32(1u << min(lane, 2u)));
    check_b(subgroupAll(lane < size) && !subgroupAll(lane > 0u) && subgroupAny(lane == 1u) && !subgroupAny(lane > size));
    check_b(all(subgroupBallot(lane == 1u || lane == 2u) == vec4(6u, 0, 0, 0)));

    // Only the active invocations take part.
    if lane % 2u == 1u {
        check_u(subgroupAdd(lane), size * size / 4u);
        check_u(subgroupExclusiveAdd(u(1)), lane / 2u);
        check_u(subgroupBroadcastFirst(x), base + 1u);
    }
    check_u(subgroupAdd(u(1)), size);
    if lane >= 3u { return; }
    check_u(subgroupInclusiveAdd(u(1)) + 10u * subgroupAdd(u(1)), lane + 31u);
}
