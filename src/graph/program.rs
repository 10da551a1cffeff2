//! The structure of some pending values: what the compiler plans, and the key under which a plan is cached.
//!
//! Scalars and offsets are not part of it. They are numbered slots, filled in when a plan runs.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHasher};
use smallvec::{SmallVec, smallvec};

use super::value::{Node, State};
use super::{Op, Operand, Recipe, Value};
use crate::dtype::DType;
use crate::layout::{Layout, Shape, Strides};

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

/// An [`Operand`] within a program.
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
        self.shape.iter().product()
    }

    pub fn dims(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }
}

impl Inst {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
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

/// A program, with the values and words that it stands for.
///
/// Liveness is read off reference counts. That is sound while the device's graph lock is held: a value that only the
/// program refers to can be reached by nobody else.
#[derive(Default)]
pub(crate) struct Capture {
    pub program: Program,
    pub values: Vec<Value>,
    pub words: Vec<u32>,
}

#[derive(Default)]
struct Walk {
    capture: Capture,
    ids: FxHashMap<*const Node, Id>,
    /// For each value, the references to it from within the program, and the first value of its chain of writes.
    references: Vec<usize>,
    origins: Vec<Id>,
    offsets: FxHashMap<(Id, usize), Slot>,
}

impl Capture {
    /// Captures the pending values among `roots`, in their order, and all that they need.
    pub fn new(roots: impl Iterator<Item = Value>) -> Capture {
        let mut walk = Walk::default();
        let mut stack: SmallVec<[Value; 8]> = SmallVec::new();
        for root in roots.filter(|root| matches!(*root.0.state.lock(), State::Pending(_))) {
            stack.push(root);
            while let Some(value) = stack.pop() {
                walk.visit(value, &mut stack);
            }
        }
        let Walk { mut capture, references, .. } = walk;
        for ((inst, value), references) in capture.program.insts.iter_mut().zip(&capture.values).zip(references) {
            inst.live = Arc::strong_count(&value.0) > references + 1;
        }
        capture
    }
}

impl Walk {
    /// Adds `value` if its operands are in; if not, stacks it again beneath them.
    fn visit(&mut self, value: Value, stack: &mut SmallVec<[Value; 8]>) {
        let address = Arc::as_ptr(&value.0);
        if self.ids.contains_key(&address) {
            return;
        }
        let (dtype, id) = (value.dtype(), self.capture.values.len());
        let inst = match &*value.0.state.lock() {
            State::Pending(recipe) => {
                let below = stack.len();
                stack
                    .extend(recipe.reads().rev().filter(|read| !self.ids.contains_key(&Arc::as_ptr(&read.0))).cloned());
                if stack.len() > below {
                    return stack.insert(below, value.clone());
                }
                let Recipe { op, shape, operands, forced, .. } = recipe;
                let sources = operands.iter().map(|operand| self.source(operand, id)).collect();
                Inst { op: op.clone(), shape: shape.clone(), dtype, sources, live: false, forced: *forced }
            }
            State::Done(_) | State::Spent => Inst {
                op: Op::Input,
                shape: smallvec![value.len()],
                dtype,
                sources: smallvec![],
                live: false,
                forced: 0,
            },
        };
        self.origins.push(match (&inst.op, inst.sources.first()) {
            (Op::Write, Some(Source::Read(base, _))) => self.origins[*base],
            _ => id,
        });
        self.ids.insert(address, id);
        self.references.push(0);
        self.capture.program.insts.push(inst);
        self.capture.values.push(value);
    }

    fn source(&mut self, operand: &Operand, reader: Id) -> Source {
        match operand {
            Operand::Scalar(bits, dtype) => {
                self.capture.words.push(*bits);
                Source::Scalar(self.capture.words.len() - 1, *dtype)
            }
            Operand::Position(layout) => Source::Position(self.view(layout, layout.offset != 0, reader)),
            Operand::Read(value, layout) => {
                let id = self.ids[&Arc::as_ptr(&value.0)];
                self.references[id] += 1;
                // A layout that spans its value can't move. Any other gets a slot even at offset 0, so that a window
                // that slides along a tensor keeps one plan.
                let movable = layout.offset != 0 || layout.span() < value.len();
                Source::Read(id, self.view(layout, movable, self.origins[id]))
            }
        }
    }

    fn view(&mut self, layout: &Layout, movable: bool, origin: Id) -> View {
        let words = &mut self.capture.words;
        let offset = movable.then(|| {
            *self.offsets.entry((origin, layout.offset)).or_insert_with(|| {
                words.push(layout.offset as u32);
                words.len() - 1
            })
        });
        let strides = layout.dims().map(|(size, stride)| if size == 1 { 0 } else { stride }).collect();
        View { shape: layout.shape.clone(), strides, offset, aligned: layout.offset.is_multiple_of(4) }
    }
}
