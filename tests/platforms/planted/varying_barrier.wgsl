// Only some invocations reach the barrier.

@group(0) @binding(1) var<storage, read_write> data: array<u32>;
var<workgroup> shared_words: array<u32, 64>;

@compute @workgroup_size(64)
fn main(@builtin(local_invocation_index) lane: u32) {
    for (var i = 0u; i < data[lane]; i++) {
        shared_words[lane] = i;
        workgroupBarrier();
        data[lane] += shared_words[63u - lane];
    }
}
