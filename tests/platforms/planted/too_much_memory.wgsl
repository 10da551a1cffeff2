// It takes 128 KiB of workgroup memory.

@group(0) @binding(1) var<storage, read_write> data: array<u32>;
var<workgroup> shared_words: array<u32, 32768>;

@compute @workgroup_size(64)
fn main(@builtin(local_invocation_index) lane: u32) {
    shared_words[data[lane]] = lane;
    workgroupBarrier();
    data[lane] = shared_words[data[63u - lane]];
}
