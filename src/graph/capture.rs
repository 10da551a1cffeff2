//! Gathers pending values in program order, and writes down their structure as a key.
//!
//! This runs for every op in eager mode, and for every op of every step in compiled mode. So it builds no [`Program`]:
//! that is read back from the key, only when no plan is cached.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::key::{Key, Reader};
use super::value::State;
use super::{Id, Inst, Op, Operand, Program, Recipe, Slot, Source, Value, View};
use crate::layout::Layout;

/// How the key starts an instruction, and each of its operands.
const INPUT: usize = 0;
const RECIPE: usize = 1;
const READ: usize = 0;
const SCALAR: usize = 1;
const POSITION: usize = 2;

/// Pending values, and the words that their program's slots stand for. It is reused, to keep its memory.
///
/// Liveness is read off reference counts. That is sound while the device's graph lock is held: a value that only the
/// program refers to can be reached by nobody else.
#[derive(Default)]
pub(crate) struct Capture {
    pub values: Vec<Value>,
    pub words: Vec<u32>,
    key: Key,
    notes: Vec<Note>,
    offsets: FxHashMap<(Id, usize), Slot>,
    stack: Vec<Value>,
    has_failed_input: bool,
}

struct Note {
    /// The references to the value from within the program.
    references: usize,
    /// The first value of its chain of writes.
    origin: Id,
    live: bool,
    /// Whether a later write in the program has the same home.
    superseded: bool,
}

impl Capture {
    /// Captures the pending values among `roots`, in their order, and all that they need. The references in `waived`
    /// don't keep a value live.
    pub fn gather<'a>(&mut self, roots: impl Iterator<Item = Value>, waived: impl Iterator<Item = &'a Value>) {
        self.clear();
        for root in roots {
            self.visit(root, true);
            while let Some(value) = self.stack.pop() {
                self.visit(value, false);
            }
        }
        for value in waived {
            if let Some(id) = self.find(value) {
                self.notes[id].references += 1;
            }
        }
        for (notes, values) in self.notes.chunks_mut(16).zip(self.values.chunks(16)) {
            let mut bits = 0;
            for (note, value) in notes.iter_mut().zip(values) {
                // The application holds what lies in a home.
                note.live =
                    Arc::strong_count(&value.0) > note.references + 1 || value.home().is_some() && !note.superseded;
                bits = bits << 1 | usize::from(note.live);
            }
            self.key.put(bits);
        }
        self.key.put(self.values.len());
    }

    /// Equal for two captures only if their programs are equal.
    pub fn key(&self) -> &[u32] {
        self.key.tokens()
    }

    /// Whether something outside the program holds a value.
    pub fn is_live(&self, id: Id) -> bool {
        self.notes[id].live
    }

    pub fn is_superseded(&self, id: Id) -> bool {
        self.notes[id].superseded
    }

    pub fn has_failed_input(&self) -> bool {
        self.has_failed_input
    }

    /// Makes each value fail that reads one that has failed, and lets go of them all.
    pub fn hand_on_failures(&mut self) {
        for value in &self.values {
            let failure = match &*value.0.state.lock() {
                State::Pending(recipe) => recipe.reads().find_map(|read| read.outcome()?.err()),
                State::Done(_) | State::Spent => None,
            };
            if let Some(error) = failure {
                value.finish(Err(error));
            }
        }
        self.clear();
    }

    /// Lets go of the values, and leaves them as they are.
    pub fn clear(&mut self) {
        self.values.clear();
        self.words.clear();
        self.key.clear();
        self.notes.clear();
        self.offsets.clear();
        self.stack.clear();
        self.has_failed_input = false;
    }

    /// Lets go of the values after their plan has run. From the last on, none is left as the only holder of another,
    /// which spares each the search for orphans.
    pub fn release(&mut self) {
        while let Some((value, note)) = self.values.pop().zip(self.notes.pop()) {
            if !note.live {
                *value.0.state.lock() = State::Spent;
            }
        }
        self.clear();
    }

    /// A value remembers its place in the last capture, which is its place in this one only if it is found there.
    #[inline]
    fn find(&self, value: &Value) -> Option<Id> {
        let id = value.0.place.load(Relaxed);
        self.values.get(id).is_some_and(|there| Arc::ptr_eq(&there.0, &value.0)).then_some(id)
    }

    /// Adds `value` if its operands are in; if not, stacks it again beneath them.
    fn visit(&mut self, value: Value, is_root: bool) {
        if self.find(&value).is_some() {
            return;
        }
        let id = self.values.len();
        let origin = match &*value.0.state.lock() {
            State::Pending(recipe) => {
                if recipe.reads().any(|read| self.find(read).is_none()) {
                    self.stack.push(value.clone());
                    return self.stack.extend(recipe.reads().rev().cloned());
                }
                self.write_recipe(recipe, id);
                match (&recipe.op, recipe.operands.first()) {
                    (Op::Write, Some(Operand::Read(base, _))) => {
                        let base = &mut self.notes[base.0.place.load(Relaxed)];
                        base.superseded |= value.home().is_some();
                        base.origin
                    }
                    _ => id,
                }
            }
            State::Done(_) | State::Spent if is_root => return,
            state @ (State::Done(_) | State::Spent) => {
                self.has_failed_input |= matches!(state, State::Done(Err(_)));
                self.key.put(INPUT);
                self.key.put(value.len());
                id
            }
        };
        self.key.put(value.dtype() as usize);
        value.0.place.store(id, Relaxed);
        self.notes.push(Note { references: 0, origin, live: false, superseded: false });
        self.values.push(value);
    }

    fn write_recipe(&mut self, Recipe { op, shape, operands, forced, .. }: &Recipe, id: Id) {
        self.key.put(RECIPE);
        self.key.put_opaque(|key| (op, forced).hash(key));
        self.key.put(shape.len());
        shape.iter().for_each(|&size| self.key.put(size));
        self.key.put(operands.len());
        for operand in operands {
            match operand {
                Operand::Scalar(bits, dtype) => {
                    [SCALAR, self.words.len(), *dtype as usize].into_iter().for_each(|token| self.key.put(token));
                    self.words.push(*bits);
                }
                Operand::Position(layout) => {
                    self.key.put(POSITION);
                    self.write_view(layout, layout.offset != 0, id);
                }
                Operand::Read(value, layout) => {
                    let read = value.0.place.load(Relaxed);
                    self.notes[read].references += 1;
                    self.key.put(READ);
                    self.key.put(read);
                    // A layout that spans its value can't move. Any other gets a slot even at offset 0, so that a window
                    // that slides along a tensor keeps one plan.
                    self.write_view(layout, layout.offset != 0 || layout.span() < value.len(), self.notes[read].origin);
                }
            }
        }
    }

    fn write_view(&mut self, layout: &Layout, movable: bool, origin: Id) {
        let words = &mut self.words;
        let slot = movable.then(|| {
            *self.offsets.entry((origin, layout.offset)).or_insert_with(|| {
                words.push(layout.offset as u32);
                words.len() - 1
            })
        });
        self.key.put(slot.map_or(0, |slot| slot + 1) << 1 | usize::from(layout.offset.is_multiple_of(4)));
        self.key.put(layout.rank());
        for (size, stride) in layout.dims() {
            self.key.put(size);
            self.key.put(if size == 1 { 0 } else { stride as usize });
        }
    }

    /// The program that the key stands for.
    pub fn program(&self) -> Program {
        let mut key = self.key.reader();
        let inst = |(value, note): (&Value, &Note)| {
            let (dtype, live) = (value.dtype(), note.live);
            let inst = match (key.take(), &*value.0.state.lock()) {
                (RECIPE, State::Pending(Recipe { op, operands, forced, .. })) => {
                    key.skip_opaque();
                    let shape = (0..key.take()).map(|_| key.take()).collect();
                    let sources = operands[..key.take()].iter().map(|operand| read_source(&mut key, operand)).collect();
                    Inst { op: op.clone(), shape, dtype, sources, live, forced: *forced }
                }
                _ => Inst {
                    op: Op::Input,
                    shape: smallvec![key.take()],
                    dtype,
                    sources: SmallVec::new(),
                    live,
                    forced: 0,
                },
            };
            key.take();
            inst
        };
        Program { insts: self.values.iter().zip(&self.notes).map(inst).collect() }
    }
}

fn read_source(key: &mut Reader<'_>, operand: &Operand) -> Source {
    key.take();
    match operand {
        Operand::Scalar(_, dtype) => {
            let [slot, _] = [(); 2].map(|()| key.take());
            Source::Scalar(slot, *dtype)
        }
        Operand::Position(_) => Source::Position(read_view(key)),
        Operand::Read(..) => Source::Read(key.take(), read_view(key)),
    }
}

fn read_view(key: &mut Reader<'_>) -> View {
    let offset = key.take();
    let (shape, strides) = (0..key.take()).map(|_| (key.take(), key.take() as isize)).unzip();
    View { shape, strides, offset: (offset >> 1).checked_sub(1), aligned: offset & 1 == 1 }
}
