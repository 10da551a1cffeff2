//! Runs and fine-tunes Llama, Qwen 2 and Qwen 3 models on a Rushlight device. `docs/language-models.md` is the guide.
//!
//! Start at [`Model`] and [`Chat`]. `files/` reads a GGUF file or a Hugging Face folder into one set of names, `network/` is
//! the transformer, `text/` turns text and messages into tokens, and `generate.rs` is the loop that samples.

#![deny(missing_docs, unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout, clippy::print_stderr)]

/// An error in what the caller has asked for.
macro_rules! wrong {
    ($($reason:tt)*) => {
        rushlight::Error::other(format!($($reason)*))
    };
}

mod adapter;
mod chat;
#[cfg(feature = "command")]
#[doc(hidden)]
#[allow(clippy::print_stderr)]
pub mod command;
mod data;
mod files;
mod generate;
mod model;
mod network;
mod sampling;
mod text;

pub use chat::{Chat, Reply};
pub use data::{Example, Record, read_records};
pub use generate::{Generation, Session, Stop};
pub use model::{DEFAULT_MODEL, Loader, Model};
pub use sampling::Options;
pub use text::Message;
