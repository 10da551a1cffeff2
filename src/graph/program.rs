//! The structure of some pending values, which is what the compiler plans.
//!
//! Scalars and offsets are not part of it. They are numbered slots, filled in when a plan runs.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;
use smallvec::SmallVec;

use super::Op;
use crate::dtype::DType;
use crate::layout::{Layout, Shape, Strides, numel};

/// An instruction's place in its program, which also names its result.
pub(crate) type Id = usize;
/// A place among a program's run-time words.
pub(crate) type Slot = usize;

/// Instructions in program order: each reads only those before it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    pub insts: Vec<Inst>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Inst {
    pub op: Op,
    pub shape: Shape,
    pub dtype: DType,
    pub sources: SmallVec<[Source; 2]>,
    /// Whether something outside the program holds the result. An input that isn't live may be overwritten.
    pub live: bool,
    pub forced: u32,
}

/// An [`Operand`](super::Operand) within a program.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Read(Id, View),
    Scalar(Slot, DType),
    Position(View),
}

/// A layout whose offset is zero or is known at run time. Equal views of one storage read the same elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub shape: Shape,
    pub strides: Strides,
    pub offset: Option<Slot>,
    /// Whether the offset is a multiple of four.
    pub aligned: bool,
}

impl View {
    pub fn dense(shape: &[usize]) -> View {
        let Layout { shape, strides, .. } = Layout::dense(shape);
        View { shape, strides, offset: None, aligned: true }
    }

    pub fn numel(&self) -> usize {
        numel(&self.shape)
    }

    pub fn dims(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }
}

impl Inst {
    pub fn len(&self) -> usize {
        numel(&self.shape)
    }

    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }

    /// Each operand that is a read, with its place among the operands.
    pub fn reads(&self) -> impl Iterator<Item = (usize, Id, &View)> {
        self.sources.iter().enumerate().filter_map(|(index, source)| match source {
            Source::Read(id, view) => Some((index, *id, view)),
            Source::Scalar(..) | Source::Position(_) => None,
        })
    }
}

impl Program {
    /// A hash that is the same for programs that differ only in their sizes.
    pub fn outline(&self) -> u64 {
        let mut hasher = FxHasher::default();
        for inst in self.insts.iter().filter(|inst| inst.op != Op::Input) {
            match &inst.op {
                Op::Map(function) => function.hash(&mut hasher),
                op => std::mem::discriminant(op).hash(&mut hasher),
            }
            (inst.dtype, inst.live, inst.forced).hash(&mut hasher);
            inst.reads().for_each(|(_, id, _)| id.hash(&mut hasher));
        }
        hasher.finish()
    }
}
