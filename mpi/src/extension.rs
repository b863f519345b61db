//! How the calls of `undying.h` fail: with a negative code, and the reason on standard error.

use undying_runtime::channel::Refusal;
use undying_runtime::session::{self, CheckpointError};

use crate::call::{Call, NO_OWNER};

const ERR_ARGUMENT: i32 = -1;
const ERR_ORDER: i32 = -2;
const ERR_BUSY: i32 = -3;
const ERR_STORAGE: i32 = -4;

pub struct Failure {
    code: i32,
    reason: String,
}

impl Failure {
    #[cold]
    pub fn argument(reason: impl ToString) -> Failure {
        Failure { code: ERR_ARGUMENT, reason: reason.to_string() }
    }
}

impl From<CheckpointError> for Failure {
    fn from(error: CheckpointError) -> Failure {
        let code = match error {
            CheckpointError::Order(_) => ERR_ORDER,
            CheckpointError::Busy(_) => ERR_BUSY,
            CheckpointError::Storage(_) => ERR_STORAGE,
        };
        Failure { code, reason: error.to_string() }
    }
}

impl From<Refusal> for Failure {
    #[cold]
    fn from(refusal: Refusal) -> Failure {
        match refusal {
            Refusal::Argument(reason) => Failure { code: ERR_ARGUMENT, reason },
            Refusal::Order(reason) => Failure { code: ERR_ORDER, reason },
        }
    }
}

/// The checks that are shared with MPI's own calls are all of arguments.
impl From<undying_runtime::Error> for Failure {
    fn from(error: undying_runtime::Error) -> Failure {
        Failure::argument(error)
    }
}

#[inline]
pub fn run(function: &'static str, body: impl FnOnce(&mut Call) -> Result<i32, Failure>) -> i32 {
    let mut result = 0;
    Call::run(function, NO_OWNER, |call| {
        result = body(call).unwrap_or_else(|Failure { code, reason }| {
            session::notice(format!("{function} failed: {reason}"));
            code
        });
        Ok(())
    });
    result
}
