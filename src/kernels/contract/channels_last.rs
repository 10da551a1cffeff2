//! Gives a convolution on matrix units copies of its operands in which the channels come last.
//!
//! A window's pixels are neither aligned nor all inside the image, but a pixel's channels are both. So with those side by
//! side, every load is a quad with one test for padding. The result keeps its usual layout.

use smallvec::smallvec;

use super::form::{Problem, has_channel_quads};
use super::rule::{self, Circumstances, Schedule};
use crate::graph::{ConvPass, Form, Inst, Interleave, Op, Size, Source, View};
use crate::kernels::Rewriter;

/// With fewer multiplications, the copies' dispatches cost more than they save.
const LEAST_WORK: usize = 1 << 24;

/// Makes `inst` read such copies, if it is a convolution that gains by them.
pub(super) fn rearrange(inst: &mut Inst, given: &Circumstances, program: &mut Rewriter<'_>) {
    let (Form::Conv { pass, window, groups }, [Source::Read(_, a), Source::Read(_, b)]) =
        (given.form, &inst.sources[..])
    else {
        return;
    };
    let problem = Problem::new(&given.form, &a.shape, &b.shape, &inst.shape);
    // Channels are added at the end to fill a quad, which would serve only the last group.
    let gains = window.kernel != [1, 1]
        && matches!(rule::schedule(&problem, &a.shape, &inst.shape, given), Schedule::Cooperative(_))
        && (given.is_forced_to_matrices() || problem.work() >= LEAST_WORK)
        && (groups == 1 || b.shape[1].is_multiple_of(4 * groups));
    // The dimension of each operand that is to come last.
    let dims = match pass {
        ConvPass::Forward => [Some(1), Some(1)],
        ConvPass::InputGradient => [Some(0), Some(1)],
        ConvPass::WeightGradient => [None, Some(1)],
    };
    let fits = |(view, dim): (&View, Option<usize>)| {
        let elements = |dim: usize| view.numel() / view.shape[dim] * view.shape[dim].next_multiple_of(4);
        dim.is_none_or(|dim| elements(dim) * inst.dtype.size() <= Size::of_bytes(given.limits.window_bytes()))
    };
    if !(gains && [a, b].into_iter().zip(dims).all(fits)) {
        return;
    }
    for (source, dim) in inst.sources.iter_mut().zip(dims) {
        if let (Source::Read(id, view), Some(dim)) = (source, dim)
            && !has_channel_quads(view, dim, 1)
        {
            let swap = |mut view: View| {
                view.shape.swap(dim, 1);
                view.strides.swap(dim, 1);
                view
            };
            let read = swap(view.clone());
            let shape = smallvec![read.shape[0], read.shape[2], read.shape[3], read.shape[1].next_multiple_of(4)];
            let copy = Inst::leaf(Op::Interleave(Interleave), shape, inst.dtype);
            let mut dense = View::dense(&copy.shape);
            dense.shape[1..].rotate_right(1);
            dense.strides[1..].rotate_right(1);
            *id = program.push(Inst { sources: smallvec![Source::Read(*id, read)], forced: inst.forced, ..copy });
            *view = swap(dense);
        }
    }
}
