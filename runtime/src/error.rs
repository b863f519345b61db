//! Errors, each in one of the MPI standard's classes.

use std::fmt;

/// The discriminants are those of the MPICH ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    Buffer = 1,
    Count = 2,
    Type = 3,
    Tag = 4,
    Comm = 5,
    Rank = 6,
    Root = 7,
    Group = 8,
    Op = 9,
    Topology = 10,
    Dims = 11,
    Arg = 12,
    Truncate = 14,
    Other = 15,
    InStatus = 17,
    Request = 19,
    Info = 28,
    InfoKey = 29,
    InfoValue = 30,
    InfoNoKey = 31,
    NoMemory = 34,
    UnsupportedDatarep = 43,
    UnsupportedOperation = 44,
    Keyval = 48,
    Session = 75,
    ValueTooLarge = 77,
    Errhandler = 80,
    Abi = 81,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    Library {
        class: ErrorClass,
        message: String,
    },
    /// One of the program's callbacks returned this code.
    Callback(i32),
}

/// Boxed, so that a `Result` on the fast paths stays small.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Cause>);

pub type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    #[cold]
    #[inline(never)]
    pub fn new(class: ErrorClass, message: fmt::Arguments) -> Error {
        Error(Box::new(Cause::Library { class, message: message.to_string() }))
    }

    /// Turns the return code of one of the program's callbacks into a result.
    pub fn from_callback(code: i32) -> Result {
        if code == 0 { Ok(()) } else { Err(Error(Box::new(Cause::Callback(code)))) }
    }

    pub fn cause(&self) -> &Cause {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cause() {
            Cause::Library { message, .. } => f.write_str(message),
            Cause::Callback(code) => write!(f, "a callback returned error code {code}"),
        }
    }
}

impl std::error::Error for Error {}

/// An [`Error`] of the named [`ErrorClass`], with a formatted message.
#[macro_export]
macro_rules! error {
    ($class:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorClass::$class, format_args!($($message)+))
    };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $class:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error!($class, $($message)+));
        }
    };
}
