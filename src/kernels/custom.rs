//! The launch of a user's kernel.

use smallvec::smallvec;

use super::shader::Shader;
use super::{Anchor, Argument, Code, Heavy, Kernel, Rewriter};
use crate::backend::Trust;
use crate::graph::{Custom, Id, Inst, Op, Size, Source, count};

/// A guess at the operations of one invocation.
const WORK: usize = 256;

impl Heavy for Custom {
    /// The kernel also writes the results that nobody wants, so those are added.
    fn split_call(&self, call: Inst, mut results: Vec<Inst>, program: &mut Rewriter<'_>) -> Vec<Id> {
        let wanted = results.len();
        for (place, base, _) in call.reads().filter(|read| self.wgsl.writable[read.0]) {
            if results.iter().all(|result| result.op != Op::Result(place)) {
                let base = &program.insts[base];
                results.push(Inst::leaf(Op::Result(place), smallvec![base.len()], base.dtype));
            }
        }
        let mut ids = program.push_call(call, results);
        ids.truncate(wanted);
        ids
    }

    fn overwrites(&self, result: usize) -> Option<usize> {
        Some(result)
    }

    fn build(&self, shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        let (context, wgsl) = (shader.context, &self.wgsl);
        let call = context.inst(anchor.id);
        let (mut buffers, mut visible_bytes) = (Vec::new(), Vec::new());
        let (mut bytes_read, mut bytes_written) = (Size::ZERO, Size::ZERO);
        for (place, read, _) in call.reads() {
            let mut outputs = shader.group.outputs.iter().map(|output| output.value);
            let result = outputs.find(|&value| context.inst(value).op == Op::Result(place));
            let (bytes, total) =
                (context.inst(read).bytes(), if result.is_some() { &mut bytes_written } else { &mut bytes_read });
            *total = *total + bytes;
            buffers.push(context.buffer(result.unwrap_or(read)));
            // So that `arrayLength` is the tensor's.
            visible_bytes.push(bytes.next_multiple_of(4));
        }
        let word =
            |source: &Source| if let Source::Scalar(slot, _) = source { Some(Argument::Word(*slot)) } else { None };
        let own_work = (count(&self.grid) * WORK * Size::of_bytes(wgsl.invocations)).min(Size::signed(1 << 48));
        let code = Code::new(&wgsl.text, wgsl.writable.clone(), self.grid, own_work + bytes_read + bytes_written);
        let code = Code { trust: Trust::Foreign, visible_bytes, ..code };
        let arguments = call.sources.iter().filter_map(word).collect();
        Kernel { bytes_read, bytes_written, ..Kernel::of_shader(wgsl.name, code, buffers, arguments) }
    }
}
