//! One of a kernel's buffers: its declaration, and the functions through which hooks touch it.

use super::shader::wgsl_type;
use super::template::{self, Names};
use crate::backend::Limits;
use crate::dtype::DType;
use crate::graph::Id;

pub(super) struct Binding {
    pub buffer: Id,
    pub writes: bool,
    /// See [`Limits::windows`].
    pub windows: usize,
    dtype: DType,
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
    pub fn new(buffer: Id, dtype: DType, windows: usize) -> Binding {
        Binding { buffer, dtype, windows, writes: false, reads_one: false, writes_one: false, by_four: false }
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

    /// Appends its WGSL. The names of its functions end in `number`, and its windows are bound from `first_slot` on.
    pub fn declare(&self, number: usize, first_slot: usize, limits: &Limits, native_f16: bool, source: &mut String) {
        let mut names = self.names(limits, native_f16);
        for window in 0..self.windows {
            let suffix = if self.windows == 1 { number.to_string() } else { format!("{number}_{window}") };
            names.texts.insert("slot".into(), (first_slot + window).to_string());
            names.texts.insert("data".into(), format!("buffer_{suffix}"));
            names.texts.insert("n".into(), suffix);
            template::expand(include_str!("../../shaders/binding.wgsl"), &names, source);
        }
        if self.windows > 1 {
            names.texts.insert("n".into(), number.to_string());
            names.texts.insert("window".into(), format!("{}u", limits.window_bytes() / self.dtype.size() as u64));
            names.texts.insert("windows".into(), self.windows.to_string());
            names.texts.insert("last".into(), (self.windows - 1).to_string());
            template::expand(include_str!("../../shaders/windows.wgsl"), &names, source);
        }
    }

    fn names(&self, limits: &Limits, native_f16: bool) -> Names {
        let size = self.dtype.size();
        let flags = [
            ("writes", self.writes),
            ("reads_one", self.reads_one),
            ("writes_one", self.writes_one),
            ("by_four", self.by_four),
            ("vector", size == 4 && !self.reads_one && !self.writes_one),
            ("pairs", limits.pairs),
            ("packed", size < 4),
            ("half", size == 2),
            ("atomic", size < 4 && self.writes_one),
        ];
        let widens = native_f16 && self.dtype == DType::F16;
        let texts = [
            ("mode", if self.writes { "read_write" } else { "read" }.into()),
            ("T", wgsl_type(self.dtype).into()),
            ("bits", format!("{}u", 8 * size)),
            ("per_word", format!("{}u", 4 / size)),
            ("mask", format!("{:#x}u", u32::MAX >> (32 - 8 * size))),
            ("unpack", if widens { "widen_f16".into() } else { format!("unpack_{}", self.dtype) }),
            ("pack", format!("pack_{}", self.dtype)),
        ];
        Names {
            texts: texts.into_iter().map(|(name, text)| (name.into(), text)).collect(),
            flags: flags.into_iter().map(|(name, holds)| (name.into(), holds)).collect(),
        }
    }
}
