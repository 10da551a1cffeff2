//! Status codes, and the message behind the last one.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use rushlight::Error;

/// How a call ended. Later versions may add kinds of failure.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RlStatus {
    /// It succeeded.
    RlOk = 0,
    /// A pointer, a handle, a shape, a dtype or an option was wrong. Nothing was changed.
    RlInvalidArgument = 1,
    /// No adapter could be opened.
    RlNoAdapter = 2,
    /// The device has no room. It stays usable.
    RlOutOfMemory = 3,
    /// The device stopped working. A new one may work.
    RlDeviceLost = 4,
    /// A file can't be read or written, or doesn't fit the model.
    RlFileError = 5,
    /// A gradient can't be computed, or a write would spoil one.
    RlAutogradError = 6,
    /// An index or a class in a tensor was out of range. A later read reports it.
    RlIndexOutOfRange = 7,
    /// Any other failure.
    RlFailed = 8,
}

pub(crate) struct Failure {
    pub status: RlStatus,
    pub message: String,
}

pub(crate) type Result<T> = std::result::Result<T, Failure>;

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

impl Failure {
    pub fn invalid(message: impl Into<String>) -> Failure {
        Failure { status: RlStatus::RlInvalidArgument, message: message.into() }
    }

    pub fn report(self, function: &str) -> RlStatus {
        let message = CString::new(format!("{function}: {}", self.message).replace('\0', "")).unwrap_or_default();
        _ = MESSAGE.try_with(|last| last.replace(message));
        self.status
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        let status = match error {
            // The rest of its message is a line of this crate.
            Error::InvalidArgument { reason, site, .. } => {
                return Failure::invalid(site.module().map_or(reason.clone(), |path| format!("{reason}, in {path}")));
            }
            Error::OverlappingWrite { .. } => RlStatus::RlInvalidArgument,
            Error::NoAdapter { .. } => RlStatus::RlNoAdapter,
            Error::OutOfMemory { .. } => RlStatus::RlOutOfMemory,
            Error::DeviceLost { .. } => RlStatus::RlDeviceLost,
            Error::File { .. } | Error::StateMismatch(_) => RlStatus::RlFileError,
            Error::SavedTensorModified(_)
            | Error::InPlaceOnLeaf { .. }
            | Error::NoGradView { .. }
            | Error::GraphFreed { .. }
            | Error::NoGradient { .. } => RlStatus::RlAutogradError,
            Error::IndexOutOfRange { .. } => RlStatus::RlIndexOutOfRange,
            _ => RlStatus::RlFailed,
        };
        Failure { status, message: error.to_string() }
    }
}

/// The message of this thread's last failure, or an empty one. It is valid until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn rl_last_error() -> *const c_char {
    MESSAGE.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
