//! Error classes, codes and their messages.
//!
//! A code of the library's holds its class in the low bits and, above them, a serial number that
//! finds its message for as long as that is among the most recent.

use std::collections::{BTreeMap, VecDeque};

use undying_runtime::{Cause, Error, Result, ensure, error};

use crate::abi::*;
use crate::arguments::{Pointer, Text};
use crate::call::Call;

const CLASS_BITS: u32 = 7;
const CLASS_MASK: i32 = (1 << CLASS_BITS) - 1;
const KEPT_MESSAGES: usize = 256;

#[derive(Default)]
pub struct ErrorCodes {
    serial: i32,
    recent: VecDeque<(i32, String)>,
    /// The program's own classes and codes, all above `MPI_ERR_LASTCODE`.
    added: BTreeMap<i32, Added>,
}

struct Added {
    class: i32,
    text: Option<String>,
}

impl ErrorCodes {
    pub fn encode(&mut self, function: &str, error: &Error) -> i32 {
        let (class, message) = match error.cause() {
            Cause::Callback(code) => return *code,
            Cause::Library { class, message } => (*class as i32, message),
        };
        // Programs compare this code itself, to know whether to look in the statuses.
        let code = if class == MPI_ERR_IN_STATUS {
            class
        } else {
            self.serial = self.serial % (MPI_ERR_LASTCODE >> CLASS_BITS) + 1;
            self.serial << CLASS_BITS | class
        };
        self.recent.truncate(KEPT_MESSAGES - 1);
        self.recent.push_front((code, format!("{function}: {}: {message}", meaning(class))));
        code
    }

    pub fn class_of(&self, code: i32) -> Option<i32> {
        if (0..=MPI_ERR_LASTCODE).contains(&code) {
            Some(code & CLASS_MASK)
        } else {
            self.added.get(&code).map(|added| added.class)
        }
    }

    pub fn describe(&self, code: i32) -> String {
        match (self.added.get(&code), self.recent.iter().find(|recent| recent.0 == code)) {
            (Some(added), _) => added.text.clone().unwrap_or_default(),
            (_, Some((_, message))) => message.clone(),
            _ => meaning(self.class_of(code).unwrap_or(MPI_ERR_UNKNOWN)).into(),
        }
    }

    /// The highest error class.
    pub fn last_used(&self) -> i32 {
        self.added
            .iter()
            .rev()
            .find(|(code, added)| added.class == **code)
            .map_or(MPI_ERR_LASTCODE, |(code, _)| *code)
    }

    fn add(&mut self, class: Option<i32>) -> i32 {
        let code = self.added.last_key_value().map_or(MPI_ERR_LASTCODE, |(code, _)| *code) + 1;
        self.added.insert(code, Added { class: class.unwrap_or(code), text: None });
        code
    }

    fn added(&mut self, code: i32, name: &str) -> Result<&mut Added> {
        self.added
            .get_mut(&code)
            .ok_or_else(|| error!(Arg, "{name} is {code}, which the program did not add"))
    }

    fn remove(&mut self, code: i32, name: &str, is_class: bool) -> Result {
        let added = self.added(code, name)?;
        ensure!(
            (added.class == code) == is_class,
            Arg,
            "{name} is {code}, which is {} error class",
            if is_class { "no" } else { "an" }
        );
        ensure!(added.text.is_none(), Arg, "{name} still has an error string");
        ensure!(
            self.added.iter().all(|(other, added)| added.class != code || *other == code),
            Arg,
            "{name} still has error codes"
        );
        self.added.remove(&code);
        Ok(())
    }
}

fn meaning(class: i32) -> &'static str {
    match class {
        MPI_SUCCESS => "no error",
        MPI_ERR_BUFFER => "invalid buffer",
        MPI_ERR_COUNT => "invalid count",
        MPI_ERR_TYPE => "invalid datatype",
        MPI_ERR_TAG => "invalid tag",
        MPI_ERR_COMM => "invalid communicator",
        MPI_ERR_RANK => "invalid rank",
        MPI_ERR_ROOT => "invalid root",
        MPI_ERR_GROUP => "invalid group",
        MPI_ERR_OP => "invalid operation",
        MPI_ERR_TOPOLOGY => "invalid topology",
        MPI_ERR_DIMS => "invalid dimensions",
        MPI_ERR_ARG => "invalid argument",
        MPI_ERR_TRUNCATE => "message truncated",
        MPI_ERR_OTHER => "other error",
        MPI_ERR_INTERN => "internal error",
        MPI_ERR_IN_STATUS => "error in a status",
        MPI_ERR_PENDING => "request still pending",
        MPI_ERR_REQUEST => "invalid request",
        MPI_ERR_INFO => "invalid info object",
        MPI_ERR_INFO_KEY => "invalid info key",
        MPI_ERR_INFO_VALUE => "invalid info value",
        MPI_ERR_INFO_NOKEY => "no such info key",
        MPI_ERR_NO_MEM => "out of memory",
        MPI_ERR_NOT_SAME => "arguments differ between ranks",
        MPI_ERR_UNSUPPORTED_DATAREP => "unsupported data representation",
        MPI_ERR_UNSUPPORTED_OPERATION => "unsupported operation",
        MPI_ERR_BASE => "invalid base address",
        MPI_ERR_KEYVAL => "invalid attribute key",
        MPI_ERR_SESSION => "invalid session",
        MPI_ERR_PROC_ABORTED => "a process aborted",
        MPI_ERR_VALUE_TOO_LARGE => "value too large",
        MPI_ERR_ERRHANDLER => "invalid error handler",
        MPI_ERR_ABI => "ABI error",
        MPI_T_ERR_CANNOT_INIT | MPI_T_ERR_NOT_INITIALIZED => {
            "the tools interface is not supported by Undying"
        }
        MPI_ERR_ACCESS..=MPI_ERR_FILE
        | MPI_ERR_IO
        | MPI_ERR_NO_SPACE
        | MPI_ERR_NO_SUCH_FILE
        | MPI_ERR_QUOTA
        | MPI_ERR_READ_ONLY => "file error",
        MPI_ERR_NAME | MPI_ERR_PORT | MPI_ERR_SERVICE | MPI_ERR_SPAWN => {
            "error in spawning or connecting jobs"
        }
        MPI_ERR_WIN | MPI_ERR_LOCKTYPE | MPI_ERR_RMA_CONFLICT..=MPI_ERR_RMA_FLAVOR => {
            "error in one-sided communication"
        }
        _ => "unknown error",
    }
}

fn known_class(call: &Call, code: i32, name: &str) -> Result<i32> {
    call.error_codes
        .class_of(code)
        .ok_or_else(|| error!(Arg, "{name} is {code}, which is no error code"))
}

pub fn error_class(call: &mut Call, code: i32, class: Pointer<i32>) -> Result {
    class.give(known_class(call, code, "errorcode")?)
}

/// Any code gets a string, since a program that asks is already reporting a failure.
pub fn error_string(call: &mut Call, code: i32, string: Text, len: Pointer<i32>) -> Result {
    len.give(string.write(call.error_codes.describe(code).as_bytes(), MPI_MAX_ERROR_STRING)?)
}

pub fn add_error_class(call: &mut Call, class: Pointer<i32>) -> Result {
    class.give(call.error_codes.add(None))
}

pub fn add_error_code(call: &mut Call, class: i32, code: Pointer<i32>) -> Result {
    ensure!(
        known_class(call, class, "errorclass")? == class,
        Arg,
        "errorclass is {class}, which is no error class"
    );
    code.give(call.error_codes.add(Some(class)))
}

pub fn add_error_string(call: &mut Call, code: i32, string: Text) -> Result {
    call.error_codes.added(code, "errorcode")?.text =
        Some(String::from_utf8_lossy(&string.read()?).into());
    Ok(())
}

pub fn remove_error_class(call: &mut Call, class: i32) -> Result {
    call.error_codes.remove(class, "errorclass", true)
}

pub fn remove_error_code(call: &mut Call, code: i32) -> Result {
    call.error_codes.remove(code, "errorcode", false)
}

pub fn remove_error_string(call: &mut Call, code: i32) -> Result {
    let removed = call.error_codes.added(code, "errorcode")?.text.take();
    removed.map(drop).ok_or_else(|| error!(Arg, "errorcode has no error string"))
}
