//! Files of tensors: safetensors, PyTorch's and NumPy's, and checkpoints of a whole training run.
//!
//! ```
//! # use rushlight::prelude::*;
//! # let device = Device::new()?;
//! # let path = std::env::temp_dir().join(format!("rushlight-io-{}.safetensors", std::process::id()));
//! let trained = Linear::new(4, 2, &device)?;
//! trained.state_dict()?.save(&path)?;
//!
//! let fresh = Linear::new(4, 2, &device)?;
//! fresh.load_state_dict(&StateDict::open(&path)?)?;
//! assert_eq!(fresh.weight.to_vec::<f32>()?, trained.weight.to_vec::<f32>()?);
//! # std::fs::remove_file(path)?;
//! # Ok::<(), Error>(())
//! ```
//!
//! A file is never trusted: its sizes are checked against what it holds before anything is allocated, and nothing in it
//! is executed.

mod archive;
mod checksums;
mod dict;
mod draft;
mod kind;
mod load;
#[cfg(feature = "numpy")]
mod numpy;
mod open;
mod safetensors;
mod source;
mod state;
mod stored;
mod torch;

pub use dict::StateDict;
pub use draft::replace_file;
pub(crate) use load::Load;
pub(crate) use state::Pass;
pub use state::State;

// Users look for it beside the other files. Nothing in this module uses it.
pub use crate::checkpoints::Checkpoint;

/// The most that a file's table of contents may take: a header, an index, or the names or the values made from a pickle.
const MAX_HEADER_BYTES: u64 = 32 << 20;
/// What a file's only tensor is called if it has no name.
const UNNAMED: &str = "tensor";
