//! What one launch of a plan runs.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::Offset;
use crate::backend::{Limits, Product, Trust};
use crate::dtype::DType;
use crate::graph::{Id, Size, Slot, Values};

/// One group's kernel, ready to be compiled.
pub(crate) struct Kernel {
    pub name: &'static str,
    pub buffers: Vec<Id>,
    pub writable: Vec<bool>,
    /// They run one after another. Only a kernel that calls a library has several.
    pub stages: SmallVec<[Stage; 1]>,
    /// The bytes of each buffer in which its stages meet.
    pub temporaries: Vec<Size>,
    /// Roughly, the operations of one pass.
    pub work: Size,
    pub bytes_read: Size,
    pub bytes_written: Size,
    pub relies_on: Vec<Feature>,
    /// In how many ways it can be built, on the same buffers, for the autotuner to try.
    pub candidates: usize,
}

pub(crate) struct Stage {
    pub routine: Routine,
    /// Places among the kernel's buffers, followed by its temporaries.
    pub buffers: Vec<usize>,
    pub arguments: Vec<Argument>,
}

pub(crate) enum Routine {
    Shader(Code),
    Library(Product<Size>),
}

/// A compute shader, and how it is dispatched.
pub(crate) struct Code {
    pub source: Arc<str>,
    pub trust: Trust,
    pub writable: Vec<bool>,
    /// The [windows](crate::backend::Limits::windows) of each buffer. It may be left empty if each has one.
    pub windows: Vec<usize>,
    /// How many bytes of each buffer it sees. It may be left empty if it sees all.
    pub visible_bytes: Vec<Size>,
    pub grid: [Size; 3],
    /// How many times it is dispatched, one after another, on the same buffers.
    pub passes: usize,
    pub work: Size,
    /// Whether its work is long enough to meet a watchdog. It can then be launched on any range of its workgroups.
    pub is_long: bool,
}

impl Code {
    /// A shader that is dispatched once, and sees all of its buffers.
    pub fn new(source: &str, writable: Vec<bool>, grid: [Size; 3], work: Size) -> Code {
        let (source, trust, windows, visible_bytes) = (source.into(), Trust::Ours, Vec::new(), Vec::new());
        Code { source, trust, writable, windows, visible_bytes, grid, passes: 1, work, is_long: false }
    }
}

impl Kernel {
    /// A kernel that is one shader, and is counted as moving no bytes.
    pub fn of_shader(name: &'static str, code: Code, buffers: Vec<Id>, arguments: Vec<Argument>) -> Kernel {
        let (writable, work, places) = (code.writable.clone(), code.work, (0..buffers.len()).collect());
        Kernel {
            name,
            buffers,
            writable,
            stages: smallvec![Stage { routine: Routine::Shader(code), buffers: places, arguments }],
            temporaries: Vec::new(),
            work,
            bytes_read: Size::ZERO,
            bytes_written: Size::ZERO,
            relies_on: Vec::new(),
            candidates: 1,
        }
    }

    pub fn shaders(&self) -> impl Iterator<Item = &Code> {
        self.stages.iter().filter_map(|stage| match &stage.routine {
            Routine::Shader(code) => Some(code),
            Routine::Library(_) => None,
        })
    }

    /// Those of its shaders, given the `value` of each size.
    pub fn workgroups(&self, value: impl Fn(Size) -> i64) -> u64 {
        self.shaders().map(|code| code.grid.map(&value).iter().product::<i64>() as u64).sum()
    }

    /// The WGSL of its stages.
    pub fn source(&self) -> Arc<str> {
        fn text(stage: &Stage) -> &str {
            match &stage.routine {
                Routine::Shader(code) => &code.source,
                Routine::Library(_) => "// A product by the device's library.\n",
            }
        }
        match &self.stages[..] {
            [Stage { routine: Routine::Shader(code), .. }] => code.source.clone(),
            stages => stages.iter().map(text).collect::<String>().into(),
        }
    }

    /// The buffers that it writes.
    pub fn written(&self) -> impl Iterator<Item = Id> {
        self.buffers.iter().zip(&self.writable).filter(|(_, writes)| **writes).map(|(&buffer, _)| buffer)
    }
}

/// What not every device has, or has in working order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Feature {
    Subgroups,
    /// Its own loads, conversions and stores of a 16-bit float.
    Halves(DType),
    /// Cooperative matrices of these factors.
    Matrices(DType),
}

impl Feature {
    pub const ALL: [Feature; 6] = {
        use {DType::*, Feature::*};
        [Subgroups, Halves(F16), Halves(BF16), Matrices(F16), Matrices(BF16), Matrices(F32)]
    };

    /// Takes it out of a device's limits.
    pub fn remove_from(self, limits: &mut Limits) {
        match self {
            Feature::Subgroups => limits.subgroups = false,
            Feature::Halves(dtype) => limits.halves = limits.halves.with(dtype, false),
            Feature::Matrices(dtype) => limits.matrices.dtypes = limits.matrices.dtypes.with(dtype, false),
        }
    }
}

/// Which of a stage's dispatches is meant.
#[derive(Clone, Copy, Default)]
pub(crate) struct Position {
    pub pass: usize,
    pub first_workgroup: u32,
}

/// A word that a stage is given at run time.
pub(crate) enum Argument {
    /// A negative one wraps, as a kernel's arithmetic on it does.
    Number(Size),
    Word(Slot),
    Offset(Offset),
    /// A word for each pass.
    PerPass(Vec<u32>),
    FirstWorkgroup,
}

impl Argument {
    pub fn constant(word: u32) -> Argument {
        Argument::Number(Size::signed(word.into()))
    }

    pub fn evaluate(&self, words: &[u32], values: &Values, position: Position) -> u32 {
        match self {
            Argument::Number(number) => values.get(*number) as u32,
            Argument::Word(slot) => words[*slot],
            Argument::Offset(offset) => offset.evaluate(words, values),
            Argument::PerPass(words) => words[position.pass],
            Argument::FirstWorkgroup => position.first_workgroup,
        }
    }
}
