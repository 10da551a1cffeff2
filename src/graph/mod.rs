//! Immutable lazy values: a few primitives over strided reads.
//!
//! A [`Value`] is a flat run of elements that is either in a buffer or still a recipe. Nothing here mutates: a write is
//! a new value. A [`Program`] is the structure of some pending values, without their buffers and run-time numbers.

mod capture;
mod check;
mod custom;
mod factor;
mod flash;
mod key;
mod op;
mod primitive;
mod program;
mod value;

pub(crate) use capture::Capture;
pub(crate) use check::{Check, CheckSet};
pub(crate) use custom::{Custom, Wgsl};
pub(crate) use factor::Method;
pub(crate) use flash::{Flash, FlashOperand, FlashPart, FlashPass};
pub(crate) use op::*;
#[cfg(test)]
pub(crate) use primitive::PRIMITIVES;
pub(crate) use primitive::{Autocast, Cost, Exactness, Primitive};
pub(crate) use program::{Id, Inst, Program, Slot, Source, View};
pub(crate) use value::{Operand, Recipe, Value, WeakValue};
