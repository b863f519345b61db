//! Changes to names, lengths and attributes, and to the working directory.

use std::os::fd::{AsFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use undying_protocol::Position;
use undying_protocol::file_book::Question;
use undying_undo::{Facts, FileId};

use super::once::{Effect, Verdict, once};
use super::table::{Files, Hold, Kind};
use super::{as_path, borrow, declare, keep, paths};
use crate::cpu::Call;
use crate::journal::{Ask, Event};
use crate::request::{Change, Target};
use crate::state::Recorder;
use crate::{across, identity, job};

/// Where a change applies. A path is empty if the call is bound to fail.
#[derive(Default, Serialize, Deserialize)]
pub struct Places {
    pub(super) from: Vec<u8>,
    to: Vec<u8>,
    /// The file that loses its name or its bytes, or that a link gives a name to.
    pub(super) victim: Option<FileId>,
}

fn id_at(path: &[u8]) -> Option<FileId> {
    Some(Facts::at(as_path(path)).ok()??.id)
}

/// Unlike a path, this also finds a file that has no name.
pub(super) fn id_of(target: Target) -> Option<FileId> {
    let facts = match target {
        Target::Descriptor(fd) => Facts::of(borrow(fd)),
        Target::Path(path) => {
            let flags = OFlags::PATH
                | OFlags::CLOEXEC
                | if path.follow { OFlags::empty() } else { OFlags::NOFOLLOW };
            let file = rustix::fs::openat(
                borrow(path.directory),
                &*identity::real_path(path.name),
                flags,
                Mode::empty(),
            );
            Facts::of(file.ok()?.as_fd())
        }
    };
    Some(facts.ok()?.id)
}

impl Change {
    /// `None` if the change concerns no ordinary file.
    pub(super) fn locate(self) -> Option<Places> {
        let path = |target| Some(paths::locate(target)?.into_os_string().into_vec());
        let (from, to) = match self {
            Change::Create(to) => (Vec::new(), path(to)?),
            Change::Link { from, to } => (path(from).unwrap_or_default(), path(to)?),
            Change::Rename { from, to } => (path(from)?, path(to)?),
            Change::Remove(from) | Change::Truncate(from, _) | Change::Attributes(from) => {
                (path(from)?, Vec::new())
            }
        };
        let victim = match self {
            Change::Remove(_) | Change::Truncate(..) => id_at(&from),
            Change::Rename { .. } => id_at(&to),
            Change::Link { from, .. } => id_of(from),
            _ => None,
        };
        Some(Places { from, to, victim })
    }

    /// Keeps whatever the change destroys.
    pub(super) fn keep(self, places: &Places) {
        let (from, to) = (as_path(&places.from), as_path(&places.to));
        match self {
            Change::Remove(_) => keep::before_removal(from),
            Change::Rename { .. } => keep::before_rename(from, to),
            Change::Truncate(_, length) => keep::before_truncation(from, length),
            Change::Create(_) | Change::Link { .. } | Change::Attributes(_) => {
                [from, to]
                    .into_iter()
                    .filter(|path| path.is_absolute())
                    .for_each(keep::before_creation);
            }
        }
    }

    pub(super) fn subject(self) -> (Event, Target) {
        match self {
            Change::Create(to) | Change::Link { to, .. } => (Event::Create, to),
            Change::Remove(from) => (Event::Remove, from),
            Change::Rename { from, .. } => (Event::Rename, from),
            Change::Truncate(file, _) => (Event::Resize, file),
            Change::Attributes(file) => (Event::SetAttribute, file),
        }
    }
}

pub struct NameChange<'a> {
    pub call: &'a Call,
    pub change: Change,
    pub files: &'a Files,
}

impl NameChange<'_> {
    /// The name whose coming or going shows that the change was made.
    fn telltale<'p>(&self, places: &'p Places) -> &'p [u8] {
        if self.change.subject().0 == Event::Create { &places.to } else { &places.from }
    }

    fn declare(&self, places: &Places, at: Position) {
        if let Change::Rename { .. } | Change::Link { .. } = self.change {
            declare::flush_path(as_path(&places.from), self.files);
        }
        let length =
            if let Change::Truncate(_, length) = self.change { Some(length) } else { None };
        declare::change(places.victim.zip(length), at);
    }
}

impl Effect for NameChange<'_> {
    type Plan = Places;

    fn plan(&self) -> Places {
        self.change.locate().unwrap_or_default()
    }

    fn key(&self, places: &Places) -> Option<u64> {
        let is_repeatable = matches!(self.change, Change::Truncate(..) | Change::Attributes(_));
        (!is_repeatable).then(|| job::key_of(self.telltale(places)))
    }

    fn probe(&self, places: &Places) -> u64 {
        let path = as_path(self.telltale(places));
        if let Some(folder) = path.parent().filter(|_| across::has_several_hosts()) {
            undying_undo::refresh(folder);
        }
        id_at(self.telltale(places)).map_or(0, |id| id.0 >> 1 | 1)
    }

    fn perform(&self, places: &Places, _: u64, at: Position) -> i64 {
        if !self.telltale(places).is_empty() {
            keep::before_effect(self.telltale(places));
            self.change.keep(places);
            if across::may_move() {
                self.declare(places, at);
            }
            across::await_right_to_write();
        }
        self.call.execute()
    }

    fn judge(&self, _: &Places, before: u64, after: u64, _: bool) -> Verdict {
        let could_succeed = (before == 0) == (self.change.subject().0 == Event::Create);
        if could_succeed && after != before { Verdict::Done(0) } else { Verdict::NotDone }
    }
}

impl Recorder {
    /// `None` if the change is to a descriptor that replay does not cover.
    pub fn change(&mut self, call: &Call, change: Change) -> Option<i64> {
        let (event, target) = change.subject();
        let name = match target {
            Target::Path(path) => path.name.to_bytes().to_vec(),
            Target::Descriptor(fd) => self.files.seekable(fd)?.name().to_vec(),
        };
        let effect = NameChange { call, change, files: &self.files };
        let outcome = once(&mut self.journal, Ask::new(event, &name), &effect);
        if outcome.result >= 0 && event == Event::Resize {
            if !outcome.is_replayed {
                self.journal.detach(&outcome.plan.from);
            } else if self.journal.is_detached(&outcome.plan.from) {
                effect.perform(&outcome.plan, outcome.before, self.journal.position());
            }
        }
        if outcome.result >= 0 && outcome.is_replayed {
            self.files.follow(change, &outcome.plan);
        }
        if outcome.result >= 0
            && across::may_move()
            && matches!(event, Event::Remove | Event::Rename)
        {
            let Places { from, to, victim } = &outcome.plan;
            self.files.local.follow(as_path(from), (event == Event::Rename).then(|| as_path(to)));
            if let Some(FileId(file)) = victim.filter(|_| !outcome.is_replayed && from != to) {
                across::tell(Question::Forget { file });
            }
        }
        Some(outcome.result)
    }

    pub fn resize(&mut self, call: &Call, fd: RawFd, from: u64) -> Option<i64> {
        let file = self.files.regular(fd)?;
        let ask = Ask::new(Event::Resize, file.name()).with(from as u32);
        if let Some((result, _)) = self.journal.replay(ask) {
            if result == 0 && file.is_whole_shadow() && call.execute() != 0 {
                file.spoil_shadow();
            }
            return Some(result);
        }
        file.require_real();
        if matches!(file.kind, Kind::Redirect)
            && Facts::of(borrow(fd)).is_ok_and(|facts| from < facts.length)
        {
            job::forbid_replay("the truncation of a file that its wrapper opened");
        }
        self.journal.detach(file.name());
        match call.number {
            libc::SYS_ftruncate => {
                declare::change(Some((file.real.borrow().0, from)), self.journal.position())
            }
            _ => declare::unlogged(fd, from),
        }
        file.before_change(borrow(fd), from);
        let result = call.execute();
        self.journal.record(ask, &result, None);
        Some(result)
    }

    pub fn change_directory(&mut self, call: &Call, target: Target) -> i64 {
        let name = if let Target::Path(path) = target { path.name.to_bytes() } else { &[] };
        let ask = Ask::new(Event::ChangeDirectory, name);
        if let Some(((result, directory), _)) = self.journal.replay::<(i64, Vec<u8>)>(ask) {
            if result == 0 {
                self.files.enter_directory(directory);
            }
            return result;
        }
        let result = call.execute();
        let directory = rustix::process::getcwd(Vec::new()).unwrap_or_default();
        self.journal.record(ask, &(result, directory.as_bytes()), None);
        result
    }
}

impl Files {
    /// For a replay, which may leave the directory again before it has to be there.
    pub fn enter_directory(&mut self, directory: Vec<u8>) {
        let is_there = rustix::process::chdir(as_path(&directory)).is_ok();
        self.missing_directory = (!is_there).then_some(directory);
    }

    /// Applies a replayed change to what is known of the shadows.
    fn follow(&self, change: Change, places: &Places) {
        let (from, to) = (as_path(&places.from), as_path(&places.to));
        for (fd, file) in self.iter() {
            let Hold::Shadow { whole, .. } = file.hold.get() else { continue };
            let (id, path) = file.real.borrow().clone();
            let is_victim = places.victim == Some(id);
            let is_shadow = |target| id_of(target) == id_of(Target::Descriptor(fd));
            match (change, places.victim) {
                (Change::Link { from, .. }, Some(linked)) if is_victim || is_shadow(from) => {
                    file.hold.set(Hold::Shadow { whole, nameless: false });
                    self.replace_shadow(&file, linked, to);
                }
                (Change::Truncate(..), _) if is_victim => file.spoil_shadow(),
                _ if is_victim => file.hold.set(Hold::Shadow { whole, nameless: true }),
                (Change::Rename { .. }, _) => {
                    if let Some(inside) =
                        as_path(&path).strip_prefix(from).ok().filter(|_| from.is_absolute())
                    {
                        self.replace_shadow(
                            &file,
                            id,
                            &to.components().chain(inside.components()).collect::<PathBuf>(),
                        );
                    }
                }
                _ => {}
            }
        }
        self.refresh_marks();
    }
}
