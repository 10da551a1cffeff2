//! Running folds along one axis. A long one scans the totals of its chunks first.

use smallvec::smallvec;

use super::reduce::{describe_axis, describe_fold, fold_chunks};
use super::shader::{Shader, wgsl_type};
use super::{Anchor, Heavy, Kernel, Rewriter};
use crate::graph::{Axis, Id, Inst, Op, Scan, Size};

/// The elements that one invocation scans.
const CHUNK: usize = 128;

impl Heavy for Scan {
    /// The second pass reads the results of the first as well.
    fn bindings(&self, result: usize, _: usize) -> usize {
        result + 1
    }

    fn split(&self, mut inst: Inst, program: &mut Rewriter<'_>) -> Id {
        if self.axis.len <= 2 * CHUNK {
            return program.push(inst);
        }
        let (fold, axis) = (self.fold, Axis { chunk: CHUNK.into(), ..self.axis });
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

    fn build(&self, mut shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        let axis = &self.axis;
        describe_fold(&mut shader, "", self.fold, wgsl_type(anchor.operands[0].dtype()));
        describe_axis(&mut shader, axis);
        shader.flag("carries", anchor.operands.len() > 1).scalar_hooks();
        let chunks = axis.outer * axis.parts() * axis.inner;
        shader.for_each("scan", &[include_str!("../../shaders/scan.wgsl")], chunks, axis.chunk)
    }
}
