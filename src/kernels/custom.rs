//! The launch of a user's kernel.

use super::{Argument, Context, Group, Kernel};
use crate::backend::Trust;
use crate::graph::{Custom, Source};

/// A guess at the operations of one invocation.
const WORK: u64 = 256;

/// The group has an output for each buffer that the kernel writes, in order.
pub(super) fn build(call: &Custom, group: &Group, context: &Context<'_>) -> Kernel {
    let (insts, wgsl) = (&context.program.insts, &call.wgsl);
    let (mut kernel, mut outputs) = (Kernel::default(), group.outputs.iter());
    let inst = &insts[group.outputs[0].value];
    for ((_, read, _), &writes) in inst.reads().skip(1).zip(&wgsl.writable) {
        let value = writes.then(|| outputs.next()).flatten().map_or(read, |output| output.value);
        let bytes = insts[value].bytes() as u64;
        *if writes { &mut kernel.bytes_written } else { &mut kernel.bytes_read } += bytes;
        kernel.buffers.push(context.buffers[value]);
        // So that `arrayLength` is the tensor's.
        kernel.sizes.push(bytes.next_multiple_of(4));
    }
    let word = |source: &Source| if let Source::Scalar(slot, _) = source { Some(Argument::Word(*slot)) } else { None };
    let work = call.grid.iter().fold(WORK * wgsl.invocations, |work, &count| work.saturating_mul(count.into()));
    Kernel {
        name: wgsl.name,
        source: wgsl.text.clone(),
        writable: wgsl.writable.clone(),
        arguments: inst.sources.iter().filter_map(word).collect(),
        grid: call.grid,
        passes: 1,
        work: work.min(1 << 48) + kernel.bytes_read + kernel.bytes_written,
        candidates: 1,
        trust: Trust::Foreign,
        ..kernel
    }
}
