//! Gathers pending values in program order, and writes down their structure and their sizes as a key.
//!
//! This runs for every op in eager mode, and for every op of every step in compiled mode. So it builds no [`Program`]:
//! that is read back from the key, only when no plan is cached.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::key::{Key, Reader};
use super::value::Progress;
use super::{Id, Inst, Op, Operand, Pattern, Program, Recipe, Size, Slot, Source, Value, View, WeakValue};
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
    /// The structure, and once all values are in, the sizes after it.
    key: Key,
    structure_len: usize,
    sizes: Key,
    notes: Vec<Note>,
    offsets: FxHashMap<(Id, usize), Slot>,
    stack: Vec<Value>,
    /// The results of the call that was added last.
    results: Vec<Value>,
    has_failed_input: bool,
}

struct Note {
    /// The references to the value from within the program.
    references: usize,
    /// The first value of its chain of writes.
    origin: Id,
    live: bool,
    is_call: bool,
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
            loop {
                if let Some(result) = self.results.pop() {
                    self.visit(result, true);
                } else if let Some(value) = self.stack.pop() {
                    self.visit(value, false);
                } else {
                    break;
                }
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
                let is_held = Arc::strong_count(&value.0) > note.references + 1 && !note.is_call;
                note.live = is_held || value.home().is_some() && !note.superseded;
                bits = bits << 1 | usize::from(note.live);
            }
            self.key.put(bits);
        }
        self.key.put(self.values.len());
        self.structure_len = self.key.tokens().len();
        self.key.append(&self.sizes);
        self.key.put(self.structure_len);
    }

    /// Equal for two captures only if their programs are equal.
    pub fn key(&self) -> &[u32] {
        self.key.tokens()
    }

    /// Equal for two captures only if their programs differ in nothing but their sizes.
    pub fn structure(&self) -> &[u32] {
        &self.key.tokens()[..self.structure_len]
    }

    /// Every size and stride, in the order of a [`Pattern`].
    pub fn sizes(&self) -> Vec<i64> {
        let (mut reader, mut sizes) = (self.sizes.reader(), Vec::with_capacity(self.sizes.tokens().len()));
        while !reader.is_empty() {
            sizes.push(reader.take_wide() as i64);
        }
        sizes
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
                Progress::Pending(recipe) => recipe.reads().find_map(|read| read.outcome()?.err()),
                Progress::Done(_) | Progress::Spent => None,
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
        self.structure_len = 0;
        self.sizes.clear();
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
                *value.0.state.lock() = Progress::Spent;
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
        let (id, mut is_call) = (self.values.len(), false);
        let origin = match &*value.0.state.lock() {
            Progress::Pending(recipe) => {
                if recipe.reads().any(|read| self.find(read).is_none()) {
                    self.stack.push(value.clone());
                    return self.stack.extend(recipe.reads().rev().cloned());
                }
                self.write_recipe(recipe, id);
                is_call = recipe.op.is_call();
                if is_call {
                    self.results.extend(recipe.results.iter().rev().filter_map(WeakValue::upgrade));
                }
                match (&recipe.op, recipe.operands.first()) {
                    (Op::Write, Some(Operand::Read(base, _))) => {
                        let base = &mut self.notes[base.0.place.load(Relaxed)];
                        base.superseded |= value.home().is_some();
                        base.origin
                    }
                    _ => id,
                }
            }
            Progress::Done(_) | Progress::Spent if is_root => return,
            state @ (Progress::Done(_) | Progress::Spent) => {
                self.has_failed_input |= matches!(state, Progress::Done(Err(_)));
                self.key.put(INPUT);
                self.sizes.put(value.len());
                id
            }
        };
        self.key.put(value.dtype() as usize);
        value.0.place.store(id, Relaxed);
        self.notes.push(Note { references: 0, origin, live: false, is_call, superseded: false });
        self.values.push(value);
    }

    fn write_recipe(&mut self, Recipe { op, shape, operands, forced, .. }: &Recipe, id: Id) {
        self.key.put(RECIPE);
        self.key.put_opaque(|key| (op, forced).hash(key));
        if !matches!(op, Op::Map(_)) {
            op.clone().for_each_size(|size| self.sizes.put(size.fixed()));
        }
        self.key.put(shape.len());
        shape.iter().for_each(|&size| self.sizes.put(size));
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
            self.sizes.put(size);
            self.sizes.write_u64(if size == 1 { 0 } else { stride as u64 });
        }
    }

    /// The program that the key stands for, with the sizes of a pattern that fits it.
    pub fn program(&self, pattern: &Pattern) -> Program {
        let mut decoder = Decoder { key: self.key.reader(), sizes: pattern.sizes() };
        let inst = |(value, note): (&Value, &Note)| Inst { live: note.live, ..decoder.inst(value) };
        Program { insts: self.values.iter().zip(&self.notes).map(inst).collect() }
    }
}

/// Reads what a capture has written, in the same order.
struct Decoder<'a, I> {
    key: Reader<'a>,
    sizes: I,
}

impl<I: Iterator<Item = Size>> Decoder<'_, I> {
    fn size(&mut self) -> Size {
        self.sizes.next().unwrap_or_default()
    }

    fn inst(&mut self, value: &Value) -> Inst {
        let inst = match (self.key.take(), &*value.0.state.lock()) {
            (RECIPE, Progress::Pending(Recipe { op, operands, forced, .. })) => {
                self.key.skip_opaque();
                let mut op = op.clone();
                op.for_each_size(|size| *size = self.size());
                let shape = (0..self.key.take()).map(|_| self.size()).collect();
                let sources = operands[..self.key.take()].iter().map(|operand| self.source(operand)).collect();
                Inst { sources, forced: *forced, ..Inst::leaf(op, shape, value.dtype()) }
            }
            _ => Inst::leaf(Op::Input, smallvec![self.size()], value.dtype()),
        };
        let _dtype = self.key.take();
        inst
    }

    fn source(&mut self, operand: &Operand) -> Source {
        let _kind = self.key.take();
        match operand {
            Operand::Scalar(_, dtype) => {
                let (slot, _dtype) = (self.key.take(), self.key.take());
                Source::Scalar(slot, *dtype)
            }
            Operand::Position(_) => Source::Position(self.view()),
            Operand::Read(..) => Source::Read(self.key.take(), self.view()),
        }
    }

    fn view(&mut self) -> View {
        let offset = self.key.take();
        let (shape, strides) = (0..self.key.take()).map(|_| (self.size(), self.size())).unzip();
        View { shape, strides, offset: (offset >> 1).checked_sub(1), aligned: offset & 1 == 1 }
    }
}
