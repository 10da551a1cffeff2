//! All that the compiler and the executor ask of a heavy op, and the list of those ops.

use super::shader::Shader;
use super::{Anchor, Kernel, Rewriter};
use crate::backend::Limits;
use crate::error::Result;
use crate::graph::{Function, Id, Inst, Op, Operand, ResultSpec, Size};

/// An op that has kernels of its own. The defaults suit one that reads whole stored operands, and is one dispatch.
pub(crate) trait Heavy {
    // When the front end records it.

    /// Whether this device has a kernel for a call. If not, the front end composes it from other ops.
    fn is_offered(&self, _: &Proposal<'_>) -> bool {
        true
    }

    /// Refuses a call that is too large for its kernels.
    fn check(&self, _: &Proposal<'_>) -> Result<()> {
        Ok(())
    }

    /// The most bindings that one of its kernels takes beside those of its operands, given those of a result and of the
    /// largest operand.
    fn bindings(&self, result: usize, _largest: usize) -> usize {
        result
    }

    // Splitting.

    /// Adds instructions that are one dispatch each, and returns the one that stands for `inst`.
    fn split(&self, inst: Inst, program: &mut Rewriter<'_>) -> Id {
        program.push(inst)
    }

    /// The same for a call. It returns the instructions that stand for `results`.
    fn split_call(&self, call: Inst, results: Vec<Inst>, program: &mut Rewriter<'_>) -> Vec<Id> {
        program.push_call(call, results)
    }

    // Fusion.

    /// Whether an operand must be read from memory, because it is read at random or many times over.
    fn needs_stored(&self, _operand: usize) -> bool {
        true
    }

    /// If it works in tiles, about how many times it loads each element of an operand.
    fn tile_loads(&self, _: &Inst, _operand: usize) -> Size {
        Size::ZERO
    }

    /// The most elements that one invocation loads, if it knows. Otherwise nothing that loops is fused into its operands.
    fn longest_run(&self) -> Option<Size> {
        None
    }

    /// Whether it walks its operands' strides itself, and has a copy of its epilogue for each sum in a patch.
    fn is_product(&self) -> bool {
        false
    }

    /// Whether its result is one of the elements that it reads, or where that element is.
    fn picks_an_element(&self) -> bool {
        false
    }

    /// For a call, the operand whose contents a result starts with.
    fn overwrites(&self, _result: usize) -> Option<usize> {
        None
    }

    // Kernels.

    fn build(&self, shader: Shader<'_>, anchor: &Anchor) -> Kernel;

    /// Whether the autotuner may give it made-up integers. Sorts and the like trust the positions that they are given.
    fn takes_any_integers(&self) -> bool {
        false
    }
}

/// A call that the front end is about to record.
pub(crate) struct Proposal<'a> {
    pub operands: &'a [Operand],
    pub results: &'a [ResultSpec],
    pub limits: &'a Limits,
    pub forced: u32,
}

pub(crate) fn heavy(op: &Op) -> Option<&dyn Heavy> {
    Some(match op {
        Op::Input | Op::Empty | Op::Map(_) | Op::Write | Op::Result(_) => return None,
        Op::Reduce(op) => op,
        Op::Scan(op) => op,
        Op::Contract(op) => op,
        Op::Interleave(op) => op,
        Op::Resample(op) => op,
        Op::WindowArgmax(op) => op,
        Op::Unpool(op) => op,
        Op::Sort(op) => op,
        Op::Bounds(op) => op,
        Op::SegmentSum(op) => op,
        Op::RunTotals(op) => op,
        Op::Put(op) => op,
        Op::Substitute(op) => op,
        Op::Fourier(op) => op,
        Op::Dequantize(op) => op,
        Op::Factor(op) => op,
        Op::Flash(op) => op,
        Op::Custom(op) => op,
        Op::Lattice(op) => op,
        Op::Reinterpret(op) => op,
    })
}

/// [`Heavy::needs_stored`], for any op.
pub(crate) fn needs_stored(op: &Op, operand: usize) -> bool {
    match op {
        Op::Map(Function::Take | Function::SumParts) | Op::Write => operand == 0,
        op => heavy(op).is_some_and(|op| op.needs_stored(operand)),
    }
}
