//! The recorder's state, which belongs to the journalled thread.

use std::cell::UnsafeCell;
use std::ffi::CStr;

use serde::{Deserialize, Serialize};
use undying_os::process::real_pid;

use crate::children::Children;
use crate::clock::Usage;
use crate::files::{self, Files};
use crate::image::Belongings;
use crate::journal::{self, Ask, Event, Journal};
use crate::{cpu, identity, job};

const FORMAT_VERSION: u32 = 1;
pub const NOT_JOURNALLED: &CStr = c"the thread that calls MPI is not the one that is recorded";

pub struct Recorder {
    pub journal: Journal,
    pub files: Files,
    pub children: Children,
    pub usage: Usage,
    /// As they were when the last image was begun.
    pub belongings: Option<Belongings>,
    /// A replay has begun, and what must follow its end has not been done yet.
    pub must_go_live: bool,
    /// The real-time clock has not been read since a replay.
    pub may_be_ahead: bool,
}

#[derive(Serialize, Deserialize)]
struct Start {
    version: u32,
    process: i32,
    parent: i32,
    inherited: Vec<files::Inherited>,
}

impl Recorder {
    pub fn new(mut journal: Journal) -> Recorder {
        let (ask, is_replay) = (Ask::new(Event::Start, &[]), journal::is_replaying());
        let start = journal.replay(ask).map_or_else(
            || {
                let (process, parent) = (real_pid(), identity::real_parent());
                let start = Start {
                    version: FORMAT_VERSION,
                    process,
                    parent,
                    inherited: files::inherited(),
                };
                journal.record(ask, &start, None);
                start
            },
            |(start, _)| start,
        );
        if start.version != FORMAT_VERSION {
            job::tether().abort(1, "its journal was written by another version of Undying");
        }
        identity::assume(start.process, start.parent);
        Recorder {
            journal,
            files: Files::new(&start.inherited, is_replay),
            children: Children::default(),
            usage: Usage::default(),
            belongings: None,
            must_go_live: is_replay,
            may_be_ahead: is_replay,
        }
    }

    #[inline]
    fn finish_event(&mut self) {
        if self.must_go_live && !journal::is_replaying() {
            self.must_go_live = false;
            self.files.go_live();
        }
    }
}

struct Slot(UnsafeCell<Option<Recorder>>);

// SAFETY: only the one thread whose `is_journalled` is set reaches the contents.
unsafe impl Sync for Slot {}

static RECORDER: Slot = Slot(UnsafeCell::new(None));

/// Makes the calling thread the journalled one. This happens once in a process.
pub fn adopt(recorder: Recorder) {
    // SAFETY: no thread is journalled yet.
    unsafe { *RECORDER.0.get() = Some(recorder) };
    cpu::thread_state().is_journalled.set(true);
}

/// Runs `work` if this is the journalled thread. The thread must be inside.
#[inline]
pub fn with<T>(work: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    let is_journalled = &cpu::thread_state().is_journalled;
    if !is_journalled.replace(false) {
        return None;
    }
    // SAFETY: this thread had the flag, and has cleared it so that a signal handler cannot get here too.
    let recorder = unsafe { (*RECORDER.0.get()).as_mut() }?;
    let result = work(recorder);
    recorder.finish_event();
    is_journalled.set(true);
    Some(result)
}
