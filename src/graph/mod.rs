//! Immutable lazy values: a few primitives over strided reads.
//!
//! A [`Value`] is a flat run of elements that is either in a buffer or still a recipe. Nothing here mutates: a write is
//! a new value. A [`Program`] is the structure of some pending values, without their buffers, scalars and offsets. Each
//! of its sizes is a constant or a variable (see [`Size`]).

mod capture;
mod check;
mod custom;
mod factor;
mod flash;
mod fourier;
mod key;
mod op;
mod pattern;
mod primitive;
mod program;
mod resample;
mod size;
mod trace;
mod value;

pub(crate) use capture::Capture;
pub(crate) use check::{Check, CheckSet};
pub(crate) use custom::{Custom, Wgsl};
pub(crate) use factor::Method;
pub(crate) use flash::{Flash, FlashOperand, FlashPass};
pub(crate) use fourier::{Fourier, FourierPass};
pub(crate) use op::*;
pub(crate) use pattern::Pattern;
#[cfg(test)]
pub(crate) use primitive::PRIMITIVES;
pub(crate) use primitive::{Autocast, Cost, Exactness, Primitive};
pub(crate) use program::{Dim, Id, Inst, Program, Slot, Source, View, coalesce};
pub(crate) use resample::{Filter, Resample, ResampleAxis};
pub(crate) use size::{Size, Sizes, count, sizes};
pub(crate) use trace::{Formulas, Traced, Values, trace};
pub(crate) use value::{Operand, Recipe, Value, WeakValue};
