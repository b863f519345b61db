//! What a finished operation reports.

use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// A rank of the communicator, or one of the negative constants here.
    pub source: i32,
    pub tag: i32,
    pub bytes: usize,
    pub cancelled: bool,
}

impl Status {
    const NO_PROCESS: i32 = -1;
    const ANY_SOURCE: i32 = -2;
    const ANY_TAG: i32 = -1;

    pub const EMPTY: Status =
        Status { source: Status::ANY_SOURCE, tag: Status::ANY_TAG, bytes: 0, cancelled: false };
    pub const FROM_NO_PROCESS: Status = Status { source: Status::NO_PROCESS, ..Status::EMPTY };
}

/// A receive that was truncated has both a status and an error.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub status: Status,
    pub result: Result,
}

impl From<Status> for Outcome {
    #[inline]
    fn from(status: Status) -> Outcome {
        Outcome { status, result: Ok(()) }
    }
}
