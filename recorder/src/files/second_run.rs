//! Whether a wrapper's commands do the second time what they did the first.
//!
//! They do not if they build on what the first run left. Only a rollback to the start takes that away,
//! so the job then goes there. Judging the second run lets caches and `test -e` guards pass.

use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use undying_undo::{Facts, FileId, Mark};

use super::rerun::is_running_again;
use super::{keep, named_file, paths};
use crate::cpu::Call;
use crate::job::{self, Table};
use crate::request::{Change, Open, Request, Target};
use crate::seat;

/// What this run of the wrapper has done with a path.
#[derive(Hash)]
enum Use {
    Made,
    ReadAsLeft,
}

impl Use {
    fn of(self, path: &Path) -> u64 {
        let tether = job::tether();
        job::key_of((self, path, tether.rank, tether.board().started().incarnation))
    }

    fn note(self, path: &Path) {
        Table::Written.set_bit(self.of(path));
    }

    fn was(self, path: &Path) -> bool {
        Table::Written.has_bit(self.of(path))
    }
}

/// Whichever Python comes first fills its cache, to no other effect.
fn locate(target: Target) -> Option<PathBuf> {
    paths::locate(target).filter(|path| !path.iter().any(|name| name == "__pycache__"))
}

fn facts_at(path: &Path) -> Option<Facts> {
    Facts::at(path).ok().flatten()
}

fn differ(verb: &str, path: &Path) -> ! {
    let deed = format!("{verb} {}", path.display());
    keep::tie_to_start(&format!("a wrapper's second run differs from its first: it {deed}"));
    job::diverge("the restart of its wrapper", "a first run", format!("a second that {deed}"))
}

fn before_replacing(path: &Path) {
    if Use::ReadAsLeft.was(path) {
        differ("reads and changes", path);
    }
    Use::Made.note(path);
}

fn before_open(open: Open, path: &Path) {
    let has = |flag| open.flags & flag != 0;
    let is_reading = open.flags & libc::O_ACCMODE != libc::O_WRONLY && !has(libc::O_PATH);
    match facts_at(path) {
        Some(facts) if !facts.is_regular() => {}
        Some(_) if has(libc::O_TRUNC) => before_replacing(path),
        None if has(libc::O_CREAT) => Use::Made.note(path),
        _ if !is_reading || Use::Made.was(path) => {}
        None if keep::store().had_file(path) => differ("reads", path),
        None => {}
        Some(facts) if keep::is_pristine(&facts) => {}
        Some(facts) if keep::is_written(facts.id) => differ("reads", path),
        Some(_) => Use::ReadAsLeft.note(path),
    }
}

fn before_rename(from: &Path, to: &Path) {
    if !Use::Made.was(from) && (facts_at(from).is_some() || keep::store().had_file(from)) {
        differ("renames", from);
    }
    // As after a `sed -i` that has nothing more to do.
    let is_same =
        || std::fs::read(from).is_ok_and(|new| std::fs::read(to).is_ok_and(|it| it == new));
    if !(Use::ReadAsLeft.was(to) && is_same()) {
        before_replacing(to);
    }
}

fn directory_key(path: &Path) -> FileId {
    FileId(job::key_of((path, job::tether().rank)))
}

/// Whether the first run made this directory, which then counts as made now.
fn before_making_directory(path: &Path) -> bool {
    let is_own = keep::store().has_mark(directory_key(path), Mark::EarlyDirectory);
    let found = facts_at(path).map(|facts| facts.kind);
    // Elsewhere it is taken for scratch space.
    let is_among_results = || std::env::current_dir().is_ok_and(|here| path.starts_with(here));
    if found.is_none() && !is_own && is_among_results() {
        differ("makes the new directory", path);
    }
    if found.is_none() {
        Use::Made.note(path);
    }
    is_own && found == Some(FileType::Directory) && !Use::Made.was(path)
}

fn directory_made_by(call: &Call, request: Request) -> Option<Target> {
    let Request::Change(Change::Create(target)) = request else { return None };
    [libc::SYS_mkdir, libc::SYS_mkdirat].contains(&call.number).then_some(target)
}

/// Call when a call of a process that may be a wrapper has succeeded.
pub fn note_first_run(call: &Call, request: Request) {
    let is_first = || seat::may_be_wrapper() && !seat::is_settled() && seat::has_job_to_protect();
    if let Some(path) = directory_made_by(call, request).filter(|_| is_first()).and_then(locate) {
        keep::or_step_down(keep::store().mark(directory_key(&path), Mark::EarlyDirectory));
    }
}

/// Does not return if the call would make the second run differ. Returns the first run's result, if that
/// is all that the call needs.
pub(super) fn check(call: &Call, request: Request) -> Option<i64> {
    if !is_running_again() {
        return None;
    }
    if let Some(target) = directory_made_by(call, request) {
        return before_making_directory(&locate(target)?).then_some(0);
    }
    let written = |fd| named_file(fd).and_then(|_| locate(Target::Descriptor(fd)));
    match request {
        Request::Open(open) => before_open(open, &locate(Target::Path(open.path))?),
        Request::Change(Change::Rename { from, to }) => before_rename(&locate(from)?, &locate(to)?),
        Request::Change(Change::Create(to) | Change::Link { to, .. }) => {
            locate(to).filter(|to| facts_at(to).is_none()).inspect(|to| Use::Made.note(to));
        }
        Request::Change(Change::Remove(file) | Change::Truncate(file, _)) => {
            before_replacing(&locate(file)?)
        }
        Request::Resize { fd, .. } => before_replacing(&written(fd)?),
        Request::Write(write) => {
            written(write.fd)
                .filter(|it| Use::ReadAsLeft.was(it))
                .inspect(|it| before_replacing(it));
        }
        _ => {}
    }
    None
}
