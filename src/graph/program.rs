//! The structure of some pending values, which is what the compiler plans.
//!
//! Scalars and offsets are not part of it. They are numbered slots, filled in when a plan runs.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::{Op, Size, Sizes, count};
use crate::backend::Limits;
use crate::dtype::DType;

/// An instruction's place in its program, which also names its result.
pub(crate) type Id = usize;
/// A place among a program's run-time words.
pub(crate) type Slot = usize;
/// A size and its stride.
pub(crate) type Dim = (Size, Size);

/// Instructions in program order: each reads only those before it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    pub insts: Vec<Inst>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Inst {
    pub op: Op,
    pub shape: Sizes,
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
    pub shape: Sizes,
    pub strides: Sizes,
    pub offset: Option<Slot>,
    /// Whether the offset is a multiple of four.
    pub aligned: bool,
}

impl View {
    pub fn dense(shape: &[Size]) -> View {
        let (mut strides, mut step): (Sizes, _) = (smallvec![Size::ZERO; shape.len()], Size::ONE);
        for (stride, &size) in strides.iter_mut().zip(shape).rev() {
            *stride = step;
            step = size * step;
        }
        View { shape: shape.into(), strides, offset: None, aligned: true }
    }

    pub fn numel(&self) -> Size {
        count(&self.shape)
    }

    pub fn dims(&self) -> impl DoubleEndedIterator<Item = Dim> + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }
}

/// Drops dimensions of size 1, and merges neighbours that one stride can walk.
pub(crate) fn coalesce(dims: impl IntoIterator<Item = Dim>) -> SmallVec<[Dim; 4]> {
    let mut runs: SmallVec<[Dim; 4]> = SmallVec::new();
    for (size, stride) in dims.into_iter().filter(|&(size, _)| size != 1) {
        match runs.last_mut() {
            Some(outer) if outer.1 == size * stride => *outer = (outer.0 * size, stride),
            _ => runs.push((size, stride)),
        }
    }
    runs
}

impl Source {
    pub fn view(&self) -> Option<&View> {
        match self {
            Source::Read(_, view) | Source::Position(view) => Some(view),
            Source::Scalar(..) => None,
        }
    }
}

impl Inst {
    /// A value with no operands, which nothing outside holds.
    pub fn leaf(op: Op, shape: Sizes, dtype: DType) -> Inst {
        Inst { op, shape, dtype, sources: SmallVec::new(), live: false, forced: 0 }
    }

    pub fn len(&self) -> Size {
        count(&self.shape)
    }

    pub fn bytes(&self) -> Size {
        self.len() * self.dtype.size()
    }

    /// The bindings that its buffer takes. See [`Limits::windows`].
    pub fn windows(&self, limits: &Limits) -> usize {
        let bytes = self.bytes();
        if bytes <= Size::of_bytes(limits.binding_bytes) {
            return 1;
        }
        bytes.div_ceil(Size::of_bytes(limits.window_bytes())).fixed()
    }

    /// The call that it is a result of, and which result it is.
    pub fn result_of(&self) -> Option<(Id, usize)> {
        match (&self.op, &self.sources[..]) {
            (Op::Result(number), [Source::Read(call, _)]) => Some((*call, *number)),
            _ => None,
        }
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
    /// The results of each call that has some, by the call.
    pub fn results(&self) -> FxHashMap<Id, SmallVec<[Id; 4]>> {
        let mut results: FxHashMap<Id, SmallVec<_>> = FxHashMap::default();
        for (id, inst) in self.insts.iter().enumerate() {
            if let Some((call, _)) = inst.result_of() {
                results.entry(call).or_default().push(id);
            }
        }
        results
    }
}
