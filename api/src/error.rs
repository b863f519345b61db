//! One error type for every call.

use std::fmt;

use undying_runtime::channel::Refusal;
use undying_runtime::session::{CheckpointError, InitError};
use undying_runtime::{Cause, ErrorClass};

/// Why a call failed. The death of a rank is never an error: the others only wait for it.
///
/// ```
/// # let world = undying::World::join()?;
/// let error = world.send(world.size(), 0, &[1.5]).unwrap_err();
/// assert_eq!(error.kind(), undying::ErrorKind::Argument);
/// assert_eq!(error.to_string(), "the receiver is 1, but the ranks are 0 to 0");
/// # world.leave()?;
/// # undying::Result::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The sorts of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank, tag, length or name is not valid.
    Argument,
    /// A message was longer than its buffer. It has been received, and its end is lost.
    Truncated,
    /// A value cannot be encoded, or a message does not hold the type that was asked for.
    Encoding,
    /// The call comes too early or too late.
    Order,
    /// A checkpoint cannot be taken while a request, or something made after the prologue, is live.
    Busy,
    /// The system refused memory, a file, or a place in the job.
    System,
}

/// The result of every call that can fail.
pub type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl ToString) -> Error {
        Error { kind, message: message.to_string() }
    }

    /// What sort of error it is. Its text gives the cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<undying_runtime::Error> for Error {
    fn from(error: undying_runtime::Error) -> Error {
        let kind = match error.cause() {
            Cause::Library { class: ErrorClass::Truncate, .. } => ErrorKind::Truncated,
            Cause::Library { class: ErrorClass::NoMemory, .. } => ErrorKind::System,
            _ => ErrorKind::Argument,
        };
        Error::new(kind, error)
    }
}

#[doc(hidden)]
impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Error {
        match refusal {
            Refusal::Argument(reason) => Error::new(ErrorKind::Argument, reason),
            Refusal::Order(reason) => Error::new(ErrorKind::Order, reason),
        }
    }
}

#[doc(hidden)]
impl From<CheckpointError> for Error {
    fn from(error: CheckpointError) -> Error {
        let kind = match error {
            CheckpointError::Order(_) => ErrorKind::Order,
            CheckpointError::Busy(_) => ErrorKind::Busy,
            CheckpointError::Storage(_) => ErrorKind::System,
        };
        Error::new(kind, error)
    }
}

#[doc(hidden)]
impl From<InitError> for Error {
    fn from(error: InitError) -> Error {
        let is_late = matches!(error, InitError::Twice | InitError::SecondProgram);
        Error::new(if is_late { ErrorKind::Order } else { ErrorKind::System }, error)
    }
}

/// Returns an error of the named kind unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+)));
        }
    };
}
pub(crate) use ensure;
