//! Splits ops with a long axis into partial results and a second op that joins them, so that each is one dispatch.
//!
//! It also gives a call of a user's kernel all of its parts, since the kernel writes those that nobody wants too.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::backend::Limits;
use crate::dtype::DType;
use crate::graph::{Axis, Contract, Fold, Id, Inst, Op, Program, Reduce, Resample, Scan, Source, View};
use crate::kernels::{contract, reduce, resample};

pub(super) struct Split {
    pub program: Program,
    /// The new id of each old instruction.
    pub renumbered: Vec<Id>,
    /// The old instruction that each new one serves.
    pub owners: Vec<Id>,
}

pub(super) fn split(program: Program, limits: &Limits) -> Split {
    let mut splitter = Splitter { insts: Vec::with_capacity(program.insts.len()), limits, calls: FxHashMap::default() };
    let mut renumbered: Vec<Id> = Vec::with_capacity(program.insts.len());
    let mut owners = Vec::with_capacity(program.insts.len());
    for (old, mut inst) in program.insts.into_iter().enumerate() {
        for source in &mut inst.sources {
            if let Source::Read(id, _) = source {
                *id = renumbered[*id];
            }
        }
        renumbered.push(splitter.add(inst));
        owners.resize(splitter.insts.len(), old);
    }
    Split { program: Program { insts: splitter.insts }, renumbered, owners }
}

struct Splitter<'a> {
    insts: Vec<Inst>,
    limits: &'a Limits,
    /// The first part of each call, by the operand that tells it from others.
    calls: FxHashMap<Id, Id>,
}

impl Splitter<'_> {
    fn add(&mut self, inst: Inst) -> Id {
        match (&inst.op, &inst.sources[..]) {
            (&Op::Reduce(op), _) if op.axis.parts() == 1 => self.reduce(inst, op),
            (&Op::Scan(op), _) if op.axis.len > 2 * reduce::SCAN_CHUNK => self.scan(inst, op),
            (&Op::Contract(op), [Source::Read(_, a), Source::Read(_, b)]) => {
                let parts = contract::parts(&op.form, [a, b], &inst.shape, self.limits, inst.forced);
                self.sum_parts(inst, Op::Contract(Contract { parts, ..op }), parts)
            }
            (Op::Resample(op), _) => {
                let parts = resample::parts(op);
                let op = Op::Resample(Resample { parts, ..op.clone() });
                self.sum_parts(inst, op, parts)
            }
            (Op::Custom { call, part }, [Source::Read(token, _), ..]) => {
                let first = *self.calls.entry(*token).or_insert(self.insts.len());
                if first == self.insts.len() {
                    for (part, base, _) in inst.reads().filter(|read| call.written().any(|part| part == read.0)) {
                        let (op, like) = (Op::Custom { call: call.clone(), part }, &self.insts[base]);
                        self.push(Inst {
                            op,
                            shape: smallvec![like.len()],
                            dtype: like.dtype,
                            live: false,
                            ..inst.clone()
                        });
                    }
                }
                let id = first + call.written().take_while(|other| other != part).count();
                self.insts[id].live = inst.live;
                id
            }
            _ => self.push(inst),
        }
    }

    fn push(&mut self, inst: Inst) -> Id {
        self.insts.push(inst);
        self.insts.len() - 1
    }

    fn whole(&self, id: Id) -> Source {
        Source::Read(id, View::dense(&self.insts[id].shape))
    }

    /// Adds the fold of each chunk of what `inst` reads, and returns it with the axis that runs over those chunks.
    fn fold_chunks(&mut self, inst: &Inst, fold: Fold, axis: Axis) -> (Id, Axis) {
        let shape = smallvec![axis.outer, axis.parts(), axis.inner];
        let dtype = if fold.gives_index() { DType::I32 } else { inst.dtype.wide() };
        let chunks =
            self.push(Inst { op: Op::Reduce(Reduce { fold, axis }), shape, dtype, live: false, ..inst.clone() });
        (chunks, Axis::of(&self.insts[chunks].shape, 1..2))
    }

    fn reduce(&mut self, mut inst: Inst, Reduce { fold, axis }: Reduce) -> Id {
        let chunk = reduce::chunk(&axis, self.limits, inst.forced);
        if chunk >= axis.len {
            return self.push(inst);
        }
        let (chunks, axis) = self.fold_chunks(&inst, fold, Axis { chunk, ..axis });
        inst.sources.truncate(usize::from(fold.gives_index()));
        inst.sources.push(self.whole(chunks));
        self.add(Inst { op: Op::Reduce(Reduce { fold, axis }), ..inst })
    }

    fn scan(&mut self, mut inst: Inst, Scan { fold, axis }: Scan) -> Id {
        let axis = Axis { chunk: reduce::SCAN_CHUNK, ..axis };
        let (totals, across) = self.fold_chunks(&inst, fold, axis);
        let sources = smallvec![self.whole(totals)];
        let carries =
            self.add(Inst { op: Op::Scan(Scan { fold, axis: across }), sources, ..self.insts[totals].clone() });
        inst.sources.push(self.whole(carries));
        self.push(Inst { op: Op::Scan(Scan { fold, axis }), ..inst })
    }

    /// Replaces `inst` by `op`, which gives `parts` partial sums, and their total.
    fn sum_parts(&mut self, inst: Inst, op: Op, parts: usize) -> Id {
        if parts == 1 {
            return self.push(inst);
        }
        let shape: SmallVec<_> = [parts].into_iter().chain(inst.shape.iter().copied()).collect();
        let axis = Axis::of(&shape, 0..1);
        let partial = self.push(Inst { op, shape, dtype: inst.dtype.wide(), live: false, ..inst.clone() });
        let sources = smallvec![self.whole(partial)];
        self.add(Inst { op: Op::Reduce(Reduce { fold: Fold::Sum, axis }), sources, ..inst })
    }
}
