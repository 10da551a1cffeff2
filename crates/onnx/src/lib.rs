//! Runs and fine-tunes ONNX models on a Rushlight device. `docs/onnx.md` is the guide.
//!
//! ```no_run
//! use rushlight::prelude::*;
//! use rushlight_onnx::Model;
//!
//! let device = Device::new()?;
//! let model = Model::load("resnet.onnx", &device)?;
//! let outputs = model.run([("pixels", &Tensor::rand([1, 3, 224, 224], &device)?)])?;
//! println!("{}", outputs.get("logits")?.argmax(1)?);
//! # Ok::<(), Error>(())
//! ```
//!
//! `file/` reads a file without its weights. `graph/` turns its nodes into a program of steps, and `run.rs` interprets that
//! program, calling one of `ops/` for each step. It runs inside `compile`, so Rushlight fuses and caches the work.

#![deny(missing_docs, unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout, clippy::print_stderr)]

#[cfg(doctest)]
#[doc = include_str!("../../../docs/onnx.md")]
struct Manual;

/// The error of the running op, for arguments that it can't take.
macro_rules! invalid {
    ($($reason:tt)*) => {
        rushlight::Error::invalid_argument(format_args!($($reason)*))
    };
}

macro_rules! ensure {
    ($condition:expr, $($reason:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(invalid!($($reason)*));
        }
    };
}

mod array;
mod element;
mod file;
mod graph;
mod host;
mod load;
mod model;
mod ops;
mod outline;
mod run;
mod save;
mod signature;

pub use load::{Loader, load_tensor, load_tensor_bytes};
pub use model::{Model, Outputs};
pub use ops::{OpInfo, supported_ops};
pub use outline::{Outline, Unsupported};
pub use signature::{Dim, TensorInfo};
