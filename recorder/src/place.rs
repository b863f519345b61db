//! The recorder's part of a durable checkpoint.

use std::ffi::CStr;

use serde::{Deserialize, Serialize};
use undying_protocol::{Position, control};

use crate::clock::Usage;
use crate::journal::{self, Readings};
use crate::state::Recorder;
use crate::{background, files, job};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Place {
    clocks: Readings,
    usage: Usage,
    files: files::Place,
}

impl Recorder {
    /// Refuses if the process has something that no other process could be given.
    pub fn check_alone(&mut self) -> Result<(), &'static CStr> {
        if files::has_lost_sight() {
            return Err(c"its changes to files cannot be seen");
        }
        if self.children.any_alive() {
            return Err(c"it has a child process");
        }
        background::look();
        if self.files.holds_lock() { Err(c"it holds a file lock") } else { Ok(()) }
    }

    /// Returns where the prologue's part of the journal ends.
    pub fn end_prologue(&mut self) -> Position {
        self.children.judge_prologue();
        self.files.end_prologue();
        self.journal.end_prologue()
    }

    pub fn save_place(&mut self) -> Result<(Position, Vec<u8>), &'static CStr> {
        if journal::is_replaying() {
            return Err(c"it is still being replayed");
        }
        self.check_alone()?;
        if files::has_writable_mapping() {
            return Err(c"it has a writable shared mapping of a file");
        }
        self.files.note_wrappers_outputs();
        let place = Place {
            clocks: self.journal.readings(),
            usage: self.usage.clone(),
            files: self.files.place(),
        };
        let bytes =
            control::encode(&(FORMAT_VERSION, place)).map_err(|_| c"it has too many files open")?;
        Ok((self.journal.position(), bytes))
    }

    pub fn jump(&mut self, to: Position, bytes: &[u8]) {
        let Ok((FORMAT_VERSION, place)) = control::decode::<(u32, Place)>(bytes) else {
            job::tether().abort(1, "its checkpoint was written by another version of Undying");
        };
        self.journal.set_readings(place.clocks);
        self.usage = place.usage;
        self.files.jump(&place.files);
        self.journal.jump(to);
    }
}
