//! Random programs over the public ops, which must mean the same however they are run.
//!
//! Fusion may change rounding, and an op such as `floor` or `argmax` would turn that into any difference at all. So an
//! eager reference run reads each result and *grades* it, and an op takes only the operands that its class can stand.

mod args;
mod compare;
mod ops;
mod program;
mod run;

pub use self::args::{Args, Poison};
pub use self::ops::{Op, all_ops};
pub use self::program::{Devices, Program, programs, runner};
pub use self::run::Handles;
