//! Mapped files. What the program reads and writes through memory passes no system call, so a replay
//! must map the very bytes that the first life did.

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use rustix::fs::OFlags;
use undying_os::maps;
use undying_undo::Facts;

use super::table::Hold;
use super::{as_path, borrow, declare, flags_of, keep};
use crate::children;
use crate::cpu::Call;
use crate::job;
use crate::journal::{Ask, Event};
use crate::state::Recorder;

/// The argument of `mmap` that is the descriptor.
const DESCRIPTOR: usize = 4;
/// Libraries map these to hold no results: POSIX semaphores, and the mark of LLVM's OpenMP runtime.
const HARMLESS: [&str; 2] = ["/dev/shm/sem.", "/__KMP_REGISTERED_LIB_"];

pub(super) fn is_harmless(path: &str) -> bool {
    HARMLESS.iter().any(|part| path.contains(part))
}

/// Whether the process can change a file that has a name by storing to memory.
pub fn has_writable_mapping() -> bool {
    let listing = maps::read().unwrap_or_default();
    maps::parse(&listing).filter(|it| it.allows(b'w') && it.allows(b's')).any(|mapping| {
        !is_harmless(&mapping.path().to_string_lossy())
            && Facts::at(mapping.path()).is_ok_and(|facts| facts.is_some_and(|it| it.is_regular()))
    })
}

/// Whether a shared mapping of `fd` can change the file, now or after an `mprotect`.
pub fn is_writable(fd: RawFd) -> bool {
    flags_of(fd).contains(OFlags::RDWR)
}

impl Recorder {
    /// `None` if replay does not cover the descriptor; `Some(None)` if the call is to be made as it is.
    pub fn map(&mut self, call: &Call, fd: RawFd, shared: bool) -> Option<Option<i64>> {
        let file = self.files.regular(fd)?;
        let (facts, name) = (Facts::of(borrow(fd)).ok()?, as_path(file.name()).display());
        let writes = shared && is_writable(fd);
        if writes {
            children::note_shared_memory();
        }
        if is_harmless(&name.to_string()) {
            return Some(None);
        }

        let ask = Ask::new(Event::Map, file.name());
        let Some(((length, modified, was_pristine), _)) =
            self.journal.replay::<(u64, Duration, bool)>(ask)
        else {
            file.require_real();
            file.before_reading(fd);
            self.journal.record(
                ask,
                &(facts.length, facts.modified, keep::is_pristine(&facts)),
                None,
            );
            if writes && facts.links > 0 {
                job::forbid_replay(format_args!("its writable shared mapping of {name}"));
            }
            if writes {
                declare::unlogged(fd, 0);
                file.before_change(borrow(fd), 0);
            }
            return Some(None);
        };
        let is_unchanged = file.hold.get() == Hold::Real
            && facts.length == length
            && (facts.modified == modified || job::is_solo());
        if is_unchanged && !writes || file.is_whole_shadow() {
            return Some(None);
        }
        match keep::store().kept_copy(file.id).filter(|_| was_pristine && !writes).map(File::open) {
            Some(Ok(original)) => {
                let mut call = *call;
                call.arguments[DESCRIPTOR] = original.as_raw_fd() as usize;
                Some(Some(call.execute()))
            }
            _ => job::diverge(
                ask.describe(),
                format!("a file of {length} bytes"),
                "one that has changed since",
            ),
        }
    }
}
