//! Finding the descriptors that are open, and those that were when recording began.

use std::os::fd::{AsFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{FileType, OFlags};
use serde::{Deserialize, Serialize};
use undying_os::descriptor::{self, first_high};
use undying_undo::{Facts, path_of};

use super::table::{Files, Kind, OpenFile};
use super::{borrow, image, offset_of, seek};
use crate::job;

/// A descriptor that was open when recording began.
#[derive(Serialize, Deserialize)]
pub struct Inherited {
    fd: RawFd,
    name: Vec<u8>,
    origin: Origin,
}

#[derive(Serialize, Deserialize)]
enum Origin {
    Output,
    Input,
    Pipe,
    File { offset: u64 },
}

pub(super) fn descriptors() -> impl Iterator<Item = (RawFd, Facts)> {
    descriptor::all().into_iter().filter_map(|fd| Some((fd, Facts::of(borrow(fd)).ok()?)))
}

/// The offset of every open file, whichever thread opened it.
pub fn all_offsets() -> Vec<(RawFd, u64)> {
    let seekable =
        descriptors().filter(|(_, facts)| facts.is_regular() || facts.kind == FileType::Directory);
    seekable.filter_map(|(fd, _)| Some((fd, offset_of(fd)?))).collect()
}

pub fn inherited() -> Vec<Inherited> {
    let tether = job::tether();
    let [input, outputs @ ..] = tether.orders().standard_streams.each_ref().map(|stream| {
        let pipe = tether.host.reopen(stream.load(Relaxed), OFlags::PATH).ok()?;
        Some(Facts::of(pipe.as_fd()).ok()?.id)
    });
    let describe = |(fd, facts): (RawFd, Facts)| {
        let name = || format!("descriptor {fd}").into_bytes();
        let (name, origin) = match facts.kind {
            FileType::Fifo if input == Some(facts.id) => {
                (b"standard input".to_vec(), Origin::Input)
            }
            FileType::Fifo if outputs.contains(&Some(facts.id)) => (name(), Origin::Output),
            FileType::Fifo if fd < first_high() => (name(), Origin::Pipe),
            FileType::RegularFile => (
                path_of(borrow(fd)).ok()?.into_os_string().into_vec(),
                Origin::File { offset: offset_of(fd)? },
            ),
            _ => return None,
        };
        Some(Inherited { fd, name, origin })
    };
    descriptors().filter_map(describe).collect()
}

impl Files {
    pub fn new(inherited: &[Inherited], is_replay: bool) -> Files {
        let mut files = Files::default();
        files.origins = image::origins();
        for Inherited { fd, name, origin } in inherited {
            let (Ok(facts), Ok(flags)) =
                (Facts::of(borrow(*fd)), rustix::fs::fcntl_getfl(borrow(*fd)))
            else {
                continue;
            };
            let kind = match *origin {
                Origin::Output => Kind::Output,
                Origin::Input => Kind::Input,
                Origin::Pipe => Kind::Foreign(files.foreign_pipe(facts.id, flags)),
                Origin::File { offset } => {
                    if is_replay {
                        seek(*fd, offset);
                    }
                    Kind::Redirect
                }
            };
            files.insert(
                *fd,
                Rc::new(OpenFile::new(kind, facts.id, name.clone(), flags.bits() as i32)),
            );
        }
        files
    }
}
