//! The one error type.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::dtype::DType;
use crate::site::Site;

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. `Debug` prints the same message as `Display`, so `main` can return it.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An op refused a shape, dimension, dtype, device or option, and changed nothing.
    #[error("{}: {reason}\n  called by {site}", site.op())]
    #[non_exhaustive]
    InvalidArgument {
        /// The call.
        site: Site,
        /// What was wrong, with the values.
        reason: String,
    },

    /// `backward` needs a tensor that was changed in place after an op saved it.
    #[error(transparent)]
    SavedTensorModified(Box<VersionConflict>),

    /// A leaf that needs a gradient, or a view of one, was written while gradients were being recorded.
    #[error(
        "a leaf tensor that needs a gradient can't be changed in place while gradients are recorded\n  \
         changed: by {site}\n  help:    {}",
        if *early_view {
            "a view made before its base needed a gradient counts as a leaf: make the view just before the write"
        } else {
            "write under no_grad, or work on a copy()"
        }
    )]
    #[non_exhaustive]
    InPlaceOnLeaf {
        /// The write.
        site: Site,
        /// Whether the target is a view that was made before its base needed a gradient, and not used since.
        early_view: bool,
    },

    /// Several elements of the target of a write share one memory location.
    #[error(
        "the target of a write, of shape {shape:?}, has elements that share one memory location\n  \
         changed: by {site}\n  help:    write to the tensor that was expanded, or to a copy()"
    )]
    #[non_exhaustive]
    OverlappingWrite {
        /// The write.
        site: Site,
        /// The shape of its target.
        shape: Vec<usize>,
    },

    /// A view made under `no_grad` was written with recording on, and its base or the operand needs a gradient.
    #[error(
        "a view made under no_grad can't take a write that needs a gradient\n  \
         changed: by {site}\n  help:    make the view and write to it in the same mode"
    )]
    #[non_exhaustive]
    NoGradView {
        /// The write.
        site: Site,
    },

    /// `backward` reached an op whose saved tensors an earlier `backward` has freed.
    #[error(
        "backward needs tensors that an earlier backward has freed\n  saved:   by {site}\n  \
         help:    detach() state that is carried between steps, or keep the graph with retain_graph"
    )]
    #[non_exhaustive]
    GraphFreed {
        /// The op that saved them.
        site: Site,
    },

    /// `backward` was called on a tensor that depends on nothing that needs a gradient.
    #[error(
        "this tensor has no gradient to compute\n  called by {site}\n  \
         help:    call requires_grad_ on an input, and compute the result outside no_grad"
    )]
    #[non_exhaustive]
    NoGradient {
        /// The call.
        site: Site,
    },

    /// Under [`detect_anomaly`](crate::detect_anomaly), an op made a NaN.
    #[error("the {} of {} holds NaN\n  called by {site}", if *backward { "gradient" } else { "result" }, site.op())]
    #[non_exhaustive]
    Anomaly {
        /// The op, where the forward pass called it.
        site: Site,
        /// Whether the NaN came from its gradient rule.
        backward: bool,
    },

    /// [`gradcheck`](crate::gradcheck) found a gradient that differs from the function's slope.
    #[error(
        "the gradient of element {element} of input {input} is {analytical:.5}, and finite differences give \
         {numerical:.5}\n  called by {site}"
    )]
    #[non_exhaustive]
    GradientMismatch {
        /// The check.
        site: Site,
        /// Which input.
        input: usize,
        /// Which of its elements, in row-major order.
        element: usize,
        /// What backward gave.
        analytical: f64,
        /// What finite differences gave.
        numerical: f64,
    },

    /// An index in a tensor was out of range. It is reported by a later read.
    #[error("{}: an index is outside 0..{bound}\n  called by {site}", site.op())]
    #[non_exhaustive]
    IndexOutOfRange {
        /// The op that used the index.
        site: Site,
        /// The size of the indexed dimension.
        bound: usize,
    },

    /// A matrix was singular, was not positive definite, or held NaN, and the op has no result for such a matrix. It is
    /// reported by a later read.
    #[error("{}: matrix {matrix} of the batch {reason}\n  called by {site}", site.op())]
    #[non_exhaustive]
    Factorization {
        /// The op that was given the matrix.
        site: Site,
        /// What was wrong with it, such as `is singular`.
        reason: String,
        /// The first such matrix, counted in row-major order over the batch.
        matrix: usize,
    },

    /// A file, or the bytes of one, can't be read or written.
    #[error("{}: {reason}", file_name(path, "the data in memory"))]
    #[non_exhaustive]
    File {
        /// The file, unless it was given as bytes.
        path: Option<PathBuf>,
        /// The operating system's error, such as `NotFound`, or `InvalidData` for what the file holds.
        kind: std::io::ErrorKind,
        /// What was wrong.
        reason: String,
    },

    /// The names or shapes of a state dict are not those of what it was loaded into. Nothing was changed.
    #[error("{}: it doesn't fit what it is loaded into, so nothing was changed\n{}", file_name(&.0.path, "the state dict"), .0)]
    StateMismatch(Box<Mismatch>),

    /// No usable adapter was found.
    #[error("{reason}")]
    #[non_exhaustive]
    NoAdapter {
        /// What was looked for, and what to install.
        reason: String,
    },

    /// The device has no room for a tensor.
    #[error("the device is out of memory: {requested} bytes were asked for, and tensors hold {in_use}")]
    #[non_exhaustive]
    OutOfMemory {
        /// The size of the allocation that failed.
        requested: u64,
        /// The bytes that live tensors held.
        in_use: u64,
    },

    /// The device stopped working. Its tensors are gone; a new `Device` may work.
    #[error("the device was lost: {reason}")]
    #[non_exhaustive]
    DeviceLost {
        /// The driver's message.
        reason: String,
    },

    /// The driver refused something that should have worked.
    #[error("the device's driver failed: {reason}")]
    #[non_exhaustive]
    Backend {
        /// The driver's message.
        reason: String,
    },

    /// A caller's own error, passing through a scope or a layer. See [`Error::other`].
    #[error(transparent)]
    Other(Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Wraps an error or a message of your own, to return it from `compile` or a layer.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
        Error::Other(error.into().into())
    }

    /// An [`InvalidArgument`](Error::InvalidArgument) of the running op, for an op of your own. See [`Site::within`].
    #[track_caller]
    pub fn invalid_argument(reason: impl fmt::Display) -> Error {
        Error::InvalidArgument { site: Site::current(), reason: reason.to_string() }
    }

    /// A [`File`](Error::File) error, for a format that you read yourself.
    pub fn file(path: Option<&Path>, kind: std::io::ErrorKind, reason: impl fmt::Display) -> Error {
        Error::File { path: path.map(Path::to_owned), kind, reason: reason.to_string() }
    }

    #[cold]
    pub(crate) fn invalid(reason: fmt::Arguments<'_>) -> Error {
        Error::InvalidArgument { site: Site::current(), reason: fmt::format(reason) }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        Error::other(error)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The two sites of [`Error::SavedTensorModified`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VersionConflict {
    /// The saved tensor's dtype.
    pub dtype: DType,
    /// Its shape.
    pub shape: Vec<usize>,
    /// Its path in a model, if it is a parameter or a buffer.
    pub name: Option<String>,
    /// The op that saved it.
    pub saved: Site,
    /// Its version then. The first write after that made it one more.
    pub saved_version: u64,
    /// The first write after it was saved.
    pub changed: Site,
}

impl std::error::Error for VersionConflict {}

impl fmt::Display for VersionConflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "backward needs a tensor that was changed in place after it was saved")?;
        write!(f, "  tensor:  {} {:?}", self.dtype, self.shape)?;
        if let Some(name) = &self.name {
            write!(f, " {name:?}")?;
        }
        writeln!(f, "\n  saved:   at version {} by {}", self.saved_version, self.saved)?;
        writeln!(f, "  changed: to version {} by {}", self.saved_version + 1, self.changed)?;
        let fix = if self.changed.op().ends_with("::step") {
            "run the forward pass again after the step, or run it"
        } else {
            "write to a copy(), use an out-of-place op, or run the forward pass"
        };
        write!(f, "  help:    {fix} under preserve_saved")
    }
}

/// How a state dict differs from what it is loaded into.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mismatch {
    /// The names that the dict lacks.
    pub missing: Vec<String>,
    /// The names that only the dict has.
    pub unexpected: Vec<String>,
    /// The tensors whose shapes differ.
    pub misshapen: Vec<Misshapen>,
    /// The dict's file, if it has one.
    pub path: Option<PathBuf>,
}

/// A tensor of a [`Mismatch`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Misshapen {
    /// Its name.
    pub name: String,
    /// The shape of the tensor that it was to be loaded into.
    pub expected: Vec<usize>,
    /// Its shape in the dict.
    pub found: Vec<usize>,
}

impl Mismatch {
    /// Whether every name and shape agrees.
    pub fn is_empty(&self) -> bool {
        self.missing.is_empty() && self.unexpected.is_empty() && self.misshapen.is_empty()
    }
}

/// A line for each name.
impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let missing = self.missing.iter().map(|name| format!("  missing:    {name:?}"));
        let unexpected = self.unexpected.iter().map(|name| format!("  unexpected: {name:?}"));
        let misshapen = self.misshapen.iter().map(|Misshapen { name, expected, found }| {
            format!("  misshapen:  {name:?} is {found:?}, and should be {expected:?}")
        });
        f.write_str(&Vec::from_iter(missing.chain(unexpected).chain(misshapen)).join("\n"))
    }
}

fn file_name(path: &Option<PathBuf>, otherwise: &str) -> String {
    path.as_ref().map_or(otherwise.into(), |path| path.display().to_string())
}

/// An [`Error::InvalidArgument`] at the running op, with a formatted reason.
macro_rules! invalid {
    ($($reason:tt)*) => {
        $crate::error::Error::invalid(format_args!($($reason)*))
    };
}

/// Returns [`invalid!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($reason:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::invalid!($($reason)*));
        }
    };
}

pub(crate) use {ensure, invalid};
