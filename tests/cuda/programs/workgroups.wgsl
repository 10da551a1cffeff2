// Two workgroups run. Word `n` of the buffer starts out as `n`.

struct Ids { @builtin(local_invocation_id) local: vec3<u32>, @builtin(workgroup_id) group: vec3<u32> }

@group(0) @binding(2) var<storage, read_write> data: array<u32>;

var<workgroup> cells: array<u32, 72>;
var<workgroup> flag: vec2<u32>;
var<workgroup> counters: array<atomic<u32>, 5>;
var<workgroup> signed: array<atomic<i32>, 3>;

@compute @workgroup_size(4, 6, 3)
fn main(
    ids: Ids,
    @builtin(local_invocation_index) index: u32,
    @builtin(global_invocation_id) global: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
) {
    check_u(index, ids.local.x + 4u * ids.local.y + 24u * ids.local.z);
    check_b(all(global == ids.group * vec3(4u, 6, 3) + ids.local) && all(groups == vec3(2u, 1, 1)));
    check_u(cells[71u - index], 0u);
    workgroupBarrier();
    cells[index] = index * index;
    workgroupBarrier();
    check_u(cells[71u - index], (71u - index) * (71u - index));

    let mine = 72u * ids.group.x;
    data[mine + index] += 1000u;
    storageBarrier();
    check_u(data[mine + 71u - index], mine + 1071u - index);

    atomicAdd(&counters[0], index);
    atomicOr(&counters[1], 1u << (index % 8u));
    atomicXor(&counters[2], index + 1u);
    atomicMax(&counters[3], 0xffffff00u + index);
    atomicSub(&signed[0], 2);
    atomicMin(&signed[1], 10 - i32(index));
    if index == 40u {
        flag = vec2(3u, 4u);
        atomicStore(&counters[4], 0xffu);
        check_u(atomicAnd(&counters[4], 0x3cu), 0xffu);
        check_u(atomicExchange(&counters[4], 1u), 0x3cu);
        let missed = atomicCompareExchangeWeak(&signed[2], 1, 5);
        check_b(!missed.exchanged && missed.old_value == 0);
        while !atomicCompareExchangeWeak(&signed[2], 0, -6).exchanged {}
    }
    check_u(workgroupUniformLoad(&flag).y, 4u);
    check_u(atomicLoad(&counters[0]), 2556u);
    check_u(atomicLoad(&counters[1]), 255u);
    check_u(atomicLoad(&counters[2]), 72u);
    check_u(atomicLoad(&counters[3]), 0xffffff47u);
    check_i(atomicLoad(&signed[0]), -144);
    check_i(atomicLoad(&signed[1]), -61);
    check_i(atomicLoad(&signed[2]), -6);
}
