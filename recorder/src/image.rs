//! What a process that has loaded an image lacks, besides what a fork does: its job, its working
//! directory, its descriptors and its clocks.

use std::ffi::{CStr, CString};
use std::os::fd::RawFd;

use undying_os::process;
use undying_protocol::control::Report;

use crate::clock::Moment;
use crate::files::{self, Descriptor};
use crate::job;
use crate::state::Recorder;

pub struct Belongings {
    descriptors: Vec<Descriptor>,
    directory: CString,
    moment: Moment,
}

impl Recorder {
    /// Returns the descriptors whose files the image must hold, each with its length.
    pub fn prepare_image(&mut self) -> Result<Vec<(RawFd, u64)>, &'static CStr> {
        if crate::sanitizer::is_present() {
            return Err(c"AddressSanitizer's shadow memory is too large to store");
        }
        let directory =
            rustix::process::getcwd(Vec::new()).map_err(|_| c"its working directory is gone")?;
        let descriptors = self.files.describe()?;
        self.files.note_wrappers_outputs();
        let kept = descriptors.iter().filter_map(Descriptor::kept).collect();
        self.belongings = Some(Belongings { descriptors, directory, moment: Moment::now() });
        Ok(kept)
    }

    /// Joins the job at `address`. A snapshot's waking must follow.
    pub fn thaw(&mut self, address: &str) {
        let Some(Belongings { descriptors, directory, moment }) = self.belongings.take() else {
            process::exit_now(1)
        };
        let inherited = files::make_room(&descriptors);
        if undying_tether::reattach(address).is_none() {
            // The job is gone.
            process::exit_now(1);
        }
        moment.carry_clocks_on();
        self.journal.reattach();
        self.files.enter_directory(directory.into_bytes());
        let reopened = inherited
            .map_err(|error| format!("its descriptors cannot be set up: {error}"))
            .and_then(|inherited| self.files.reopen_all(&descriptors, inherited));
        if let Err(reason) = reopened {
            job::tether().ask(Report::ImageRefused(reason));
        }
    }
}
