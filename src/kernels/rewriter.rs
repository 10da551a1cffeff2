//! The program into which heavy ops split themselves.

use smallvec::smallvec;

use super::heavy;
use crate::backend::Limits;
use crate::graph::{Axis, Fold, Id, Inst, Op, Reduce, Size, Sizes, Source, View};

pub(crate) struct Rewriter<'a> {
    pub insts: Vec<Inst>,
    pub limits: &'a Limits,
}

impl Rewriter<'_> {
    /// Adds an instruction, split as its op sees fit.
    pub fn add(&mut self, inst: Inst) -> Id {
        match heavy(&inst.op.clone()) {
            Some(op) => op.split(inst, self),
            None => self.push(inst),
        }
    }

    /// Adds an instruction as it is.
    pub fn push(&mut self, inst: Inst) -> Id {
        self.insts.push(inst);
        self.insts.len() - 1
    }

    pub fn push_call(&mut self, call: Inst, results: Vec<Inst>) -> Vec<Id> {
        let call = self.push(call);
        results.into_iter().map(|result| self.push(self.result(call, result))).collect()
    }

    /// `result`, as one of `call`.
    pub(super) fn result(&self, call: Id, result: Inst) -> Inst {
        Inst { sources: smallvec![self.whole(call)], ..result }
    }

    /// A read of all of a value.
    pub(super) fn whole(&self, id: Id) -> Source {
        Source::Read(id, View::dense(&self.insts[id].shape))
    }

    /// Adds `inst`, whose op gives `parts` partial sums, and returns their total.
    pub(super) fn sum_parts(&mut self, inst: Inst, parts: Size) -> Id {
        let shape: Sizes = [parts].into_iter().chain(inst.shape.iter().copied()).collect();
        let axis = Axis::of(&shape, 0..1);
        let partial = self.push(Inst { shape, dtype: inst.dtype.wide(), live: false, ..inst.clone() });
        let sources = smallvec![self.whole(partial)];
        self.add(Inst { op: Op::Reduce(Reduce { fold: Fold::Sum, axis }), sources, ..inst })
    }
}
