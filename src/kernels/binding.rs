//! One of a kernel's buffers: its declaration, and the functions through which hooks touch it.

use super::shader::wgsl_type;
use super::template::{self, Names};
use crate::backend::Limits;
use crate::dtype::DType;
use crate::graph::{Id, Inst, Size};

pub(super) struct Binding {
    pub buffer: Id,
    pub writes: bool,
    /// See [`Limits::windows`].
    pub windows: usize,
    /// Whether its elements are WGSL's `f16`, which the device converts.
    pub converts: bool,
    dtype: DType,
    len: Size,
    reads_one: bool,
    writes_one: bool,
    by_four: bool,
}

/// How a hook touches a buffer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Touch {
    Read,
    ReadFour,
    Write,
    WriteFour,
}

impl Binding {
    pub fn new(buffer: Id, value: &Inst, converts: bool, limits: &Limits) -> Binding {
        let (dtype, len, windows) = (value.dtype, value.len(), value.windows(limits));
        Binding {
            buffer,
            dtype,
            len,
            windows,
            converts,
            writes: false,
            reads_one: false,
            writes_one: false,
            by_four: false,
        }
    }

    /// Notes a use, and returns how the name of its function starts.
    pub fn touch(&mut self, touch: Touch) -> &'static str {
        self.writes |= matches!(touch, Touch::Write | Touch::WriteFour);
        let (flag, verb) = match touch {
            Touch::Read => (&mut self.reads_one, "read"),
            Touch::Write => (&mut self.writes_one, "write"),
            Touch::ReadFour => (&mut self.by_four, "read4"),
            Touch::WriteFour => (&mut self.by_four, "write4"),
        };
        *flag = true;
        verb
    }

    /// Whether it is an array of 16-bit integers, so that single stores need no atomics.
    pub fn has_shorts(&self, limits: &Limits) -> bool {
        limits.shorts && self.dtype.size() == 2 && self.writes_one && !self.converts
    }

    /// Appends its WGSL. The names of its functions end in `number`, and its windows are bound from `first_slot` on.
    pub fn declare(&self, number: usize, first_slot: usize, limits: &Limits, source: &mut String) {
        let mut names = self.names(limits);
        let accessors = match self.dtype.size() {
            4.. => include_str!("../../shaders/bindings/words.wgsl"),
            _ if self.converts || self.has_shorts(limits) => include_str!("../../shaders/bindings/halves.wgsl"),
            _ => include_str!("../../shaders/bindings/packed.wgsl"),
        };
        for window in 0..self.windows {
            let suffix = if self.windows == 1 { number.to_string() } else { format!("{number}_{window}") };
            names.texts.insert("slot".into(), (first_slot + window).to_string());
            names.texts.insert("data".into(), format!("buffer_{suffix}"));
            names.texts.insert("n".into(), suffix);
            template::expand(accessors, &names, source);
        }
        if self.windows > 1 {
            names.texts.insert("n".into(), number.to_string());
            names.texts.insert("window".into(), format!("{}u", limits.window_bytes() / self.dtype.size() as u64));
            names.texts.insert("windows".into(), self.windows.to_string());
            names.texts.insert("last".into(), (self.windows - 1).to_string());
            template::expand(include_str!("../../shaders/bindings/windows.wgsl"), &names, source);
        }
    }

    fn names(&self, limits: &Limits) -> Names {
        let size = self.dtype.size();
        let shares_words = size < 4 && self.writes_one && !self.converts && !self.has_shorts(limits);
        // A single element has its word to itself.
        let lone = shares_words && self.len.constant() == Some(1);
        let flags = [
            ("writes", self.writes),
            ("reads_one", self.reads_one),
            ("writes_one", self.writes_one),
            ("by_four", self.by_four),
            ("vector", size > 1 && !self.reads_one && !self.writes_one),
            ("pairs", limits.pairs),
            ("converts", self.converts),
            ("half", size == 2),
            ("lone", lone),
            ("atomic", shares_words && !lone),
        ];
        let texts = [
            ("mode", if self.writes { "read_write" } else { "read" }.into()),
            ("T", wgsl_type(self.dtype).into()),
            ("bits", format!("{}u", 8 * size)),
            ("per_word", format!("{}u", 4 / size)),
            ("mask", format!("{:#x}u", u32::MAX >> (32 - 8 * size.min(4)))),
            ("unpack", format!("unpack_{}", self.dtype)),
            ("pack", format!("pack_{}", self.dtype)),
        ];
        Names {
            texts: texts.into_iter().map(|(name, text)| (name.into(), text)).collect(),
            flags: flags.into_iter().map(|(name, holds)| (name.into(), holds)).collect(),
        }
    }
}
