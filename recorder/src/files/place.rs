//! The state of the open files at a checkpoint, for a process that has only replayed its prologue.

use std::os::fd::RawFd;

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use undying_undo::{Facts, FileId, path_of};

use super::table::{Files, Hold, Kind};
use super::{as_path, borrow, flags_of, offset_of, seek};

#[derive(Serialize, Deserialize)]
pub struct Place {
    open: Vec<Descriptor>,
}

#[derive(Serialize, Deserialize)]
struct Descriptor {
    fd: RawFd,
    /// Its path when it was opened.
    name: Vec<u8>,
    id: FileId,
    path: Vec<u8>,
    offset: u64,
}

impl Files {
    pub fn place(&self) -> Place {
        let open = self.iter().filter_map(|(fd, file)| {
            let offset = match &file.kind {
                Kind::Foreign(pipe) => pipe.position.get(),
                _ => offset_of(fd)?,
            };
            let path =
                path_of(borrow(fd)).unwrap_or_default().into_os_string().into_encoded_bytes();
            Some(Descriptor {
                fd,
                name: file.name().to_vec(),
                id: Facts::of(borrow(fd)).ok()?.id,
                path,
                offset,
            })
        });
        Place { open: open.collect() }
    }

    /// The working directory is the program's to change again, as are the files that it opened later.
    pub fn jump(&mut self, place: &Place) {
        for (fd, file) in self.iter() {
            let saved = place.open.iter().find(|saved| saved.fd == fd && saved.name == file.name());
            if let Some(saved) = saved.filter(|_| file.hold.get() != Hold::Real) {
                self.replace_shadow(&file, saved.id, as_path(&saved.path));
            }
            if saved.is_some()
                && file.is_whole_shadow()
                && flags_of(fd).intersects(OFlags::WRONLY | OFlags::RDWR)
            {
                // It lacks what was written between the prologue and the checkpoint.
                file.spoil_shadow();
            }
            match (&file.kind, saved) {
                (Kind::Foreign(pipe), Some(saved)) => pipe.skip_to(fd, saved.offset),
                (_, Some(saved)) => seek(fd, saved.offset),
                (_, None) => {}
            }
        }
        self.refresh_marks();
    }
}
