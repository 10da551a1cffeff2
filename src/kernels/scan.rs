//! Running folds along one axis. A long one scans the totals of its chunks first.

use smallvec::smallvec;

use super::hooks::Width;
use super::reduce::{describe_axis, describe_fold, fold_chunks, is_for_gpu};
use super::shader::{Extent, Shader};
use super::{Anchor, Feature, Heavy, Kernel, Rewriter, Variant};
use crate::backend::Limits;
use crate::dtype::DType;
use crate::graph::{Axis, Id, Inst, Op, Scan, Size};

/// The elements that one invocation scans alone, and those that a workgroup scans together.
const CHUNK: usize = 128;
const SHARED_CHUNK: usize = 2048;
const WORKGROUP: usize = 128;

/// Whether a workgroup should share each chunk. Along any axis but the innermost, neighbours read neighbours without that.
fn is_shared(axis: &Axis, dtype: DType, limits: &Limits, forced: u32) -> bool {
    let is_tree = Variant::among(Variant::REDUCE, forced) == Some(Variant::ReduceTree);
    limits.subgroups
        && is_for_gpu(limits, forced)
        && !is_tree
        && dtype != DType::I64
        && axis.inner == 1
        && axis.len > 64
}

impl Heavy for Scan {
    /// The second pass reads the results of the first as well.
    fn bindings(&self, result: usize, _: usize) -> usize {
        result + 1
    }

    fn split(&self, mut inst: Inst, program: &mut Rewriter<'_>) -> Id {
        let chunk = if is_shared(&self.axis, inst.dtype, program.limits, inst.forced) { SHARED_CHUNK } else { CHUNK };
        if self.axis.len <= 2 * chunk {
            return program.push(inst);
        }
        let (fold, axis) = (self.fold, Axis { chunk: chunk.into(), ..self.axis });
        let (totals, across) = fold_chunks(&inst, fold, axis, program);
        let (op, sources) = (Op::Scan(Scan { fold, axis: across }), smallvec![program.whole(totals)]);
        let carries = program.add(Inst { op, sources, ..program.insts[totals].clone() });
        inst.sources.push(program.whole(carries));
        program.push(Inst { op: Op::Scan(Scan { fold, axis }), ..inst })
    }

    fn needs_stored(&self, _: usize) -> bool {
        false
    }

    fn longest_run(&self) -> Option<Size> {
        Some(self.axis.chunk)
    }

    fn picks_an_element(&self) -> bool {
        self.fold.picks_an_element()
    }

    fn build(&self, mut shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        let (axis, dtype) = (&self.axis, anchor.operands[0].dtype());
        describe_fold(&mut shader, "", self.fold, dtype);
        describe_axis(&mut shader, axis);
        shader.flag("carries", anchor.operands.len() > 1);
        let chunks = axis.outer * axis.parts() * axis.inner;
        if !is_shared(axis, dtype, shader.limits, shader.group.forced) {
            shader.scalar_hooks();
            return shader.for_each("scan", &[include_str!("../../shaders/scan/serial.wgsl")], chunks, axis.chunk);
        }
        let by_four = axis.len.is_multiple_of(4) && shader.can_store_four();
        let width = if by_four { Width::Four } else { Width::One };
        shader.rely_on(Feature::Subgroups).stays_in_bounds().size("chunks", chunks).constant("workgroup", WORKGROUP);
        shader.flag("by_four", by_four).load_hook(0, width).load_hook(1, Width::One).store_hook(width);
        let launch = Extent { name: "scan_subgroups", workgroups: chunks, work: chunks * axis.chunk * 8 };
        shader.finish(&[include_str!("../../shaders/scan/subgroups.wgsl")], launch)
    }
}
