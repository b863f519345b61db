//! What must happen before a file changes: its earlier state is kept for a rollback, and the host's
//! other ranks learn that it is no longer as the job found it.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use undying_protocol::Position;
use undying_protocol::file_book::{Question, Stroke};
use undying_undo::{Excerpt, Facts, FileId, Store};

use super::table::{Kind, OpenFile};
use super::{as_path, borrow, declare, error_of, result_of};
use crate::job::{self, Table};
use crate::{across, journal, lock, seat};

/// How far a file server's clock may be behind the launcher's.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

static HAS_CHANGED_ANY: AtomicBool = AtomicBool::new(false);
/// What this process wrote before it was known to be the rank.
static WRITTEN_EARLY: Mutex<Vec<FileId>> = Mutex::new(Vec::new());

fn store_of(generation: u64) -> Store {
    let store = Store::of(&job::tether().settings().job_dir, generation);
    if across::has_several_hosts() { store.for_several_hosts() } else { store }
}

/// What has been kept since the job started.
pub fn store() -> Store {
    store_of(0)
}

/// Every record, from generation `first` on, that a change made now belongs in.
pub(super) fn stores_from(first: u64) -> impl Iterator<Item = Store> {
    let host = &job::tether().host;
    let current = host.generation();
    // A generation must not take a file's state while another host may change it for the last one.
    across::await_right_to_write();
    host.kept_generations()
        .filter(move |generation| (first..=current).contains(generation))
        .map(store_of)
}

fn in_every_store<T: Default + Ord>(keep: impl Fn(&Store) -> io::Result<T>) -> T {
    in_stores_from(0, keep)
}

/// Returns the largest of the answers.
pub(super) fn in_stores_from<T: Default + Ord>(
    first: u64,
    keep: impl Fn(&Store) -> io::Result<T>,
) -> T {
    let keep = |store: Store| {
        or_step_down(
            keep(&store)
                .or_else(|error| if store.is_forgotten() { Ok(T::default()) } else { Err(error) }),
        )
    };
    stores_from(first).map(keep).max().unwrap_or_default()
}

pub fn spoil(reason: &str) {
    stores_from(0).for_each(|store| store.spoil(reason));
}

/// Rules out every line of checkpoints.
pub(super) fn tie_to_start(reason: &str) {
    or_step_down(store().tie_to_start(reason));
}

pub fn note_missed(excerpt: &Excerpt) {
    in_every_store(|store| store.note_missed(excerpt));
}

pub fn note_child() {
    in_every_store(Store::note_child);
}

/// The job goes on without the ability to roll back.
pub(super) fn or_step_down<T: Default>(kept: io::Result<T>) -> T {
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    kept.unwrap_or_else(|error| {
        let reason = format!("the earlier contents of a file could not be kept ({})", error.kind());
        spoil(&reason);
        if !HAS_FAILED.swap(true, Relaxed) {
            job::tether()
                .notice(format!("{reason}, so the job can no longer be restarted as a whole"));
        }
        T::default()
    })
}

fn is_older_than_job(facts: &Facts) -> bool {
    facts.changed.as_nanos() < job::tether().settings().started_ns.into()
}

/// Whether the file is as the job found it. The kernel's timestamps lag, hence the table.
pub fn is_pristine(facts: &Facts) -> bool {
    facts.is_regular() && is_older_than_job(facts) && !Table::Touched.has_bit(facts.id.0)
}

/// Whether the file is one of those in `/proc` and `/sys`, which have no contents to keep.
pub fn is_kernels(file: BorrowedFd<'_>) -> bool {
    let kernels = [
        libc::PROC_SUPER_MAGIC,
        libc::SYSFS_MAGIC,
        libc::CGROUP_SUPER_MAGIC,
        libc::CGROUP2_SUPER_MAGIC,
    ];
    rustix::fs::fstatfs(file).is_ok_and(|found| kernels.contains(&found.f_type))
}

pub fn has_changed_any() -> bool {
    HAS_CHANGED_ANY.load(Relaxed)
}

/// Call before every change that is really made.
pub fn before_effect(path: &[u8]) {
    // After a jump the program does things that its first life did not.
    if seat::is_regenerating() && !journal::has_jumped() {
        let event = format!("a change to {}", as_path(path).display());
        job::diverge(event, "more messages before any such change", "the change");
    }
    if !HAS_CHANGED_ANY.swap(true, Relaxed) && !seat::holds_journal() && !seat::is_settled() {
        // If this process is to be the rank, nothing would keep a restart from repeating the change.
        job::mark_unreplayable();
    }
    across::await_right_to_write();
}

/// A wrapper that runs again must not destroy what replay takes to be there.
fn before_destroying(facts: &Facts, path: &Path) {
    let is_wrapper = seat::mode() == seat::Mode::Recording && !seat::holds_journal();
    if is_wrapper && seat::is_settled() && facts.is_regular() && is_written(facts.id) {
        job::diverge(
            "the restart of its wrapper",
            format!("a rank's writes to {}", path.display()),
            "a command that destroys them",
        );
    }
}

pub(super) fn is_written(id: FileId) -> bool {
    Table::Written.has_bit(id.0)
        || super::rerun::is_result(id)
        || across::has_several_hosts() && across::ask(Question::Writers { file: id.0 })[0] != 0
}

fn note_written(id: FileId) {
    super::rerun::note_result(id);
    Table::Written.set_bit(id.0);
    Table::Written.set_bit(job::key_of((id, job::tether().rank)));
}

fn taken_back(id: FileId, length: u64) -> u64 {
    job::key_of((id, job::tether().rank, length))
}

pub fn note_taken_back(id: FileId, length: u64) {
    Table::Written.set_bit(taken_back(id, length));
}

/// Whether an earlier life took the file back to `length`, and no other rank has written it.
pub fn was_rewritten_alone(id: FileId, length: u64) -> bool {
    if across::has_several_hosts() {
        let [_, has_other_writer, last_cut] = across::ask(Question::Writers { file: id.0 });
        return has_other_writer == 0 && last_cut == length;
    }
    let mut others = job::tether().host.ranks().filter(|&rank| rank != job::tether().rank);
    Table::Written.has_bit(taken_back(id, length))
        && !others.any(|rank| Table::Written.has_bit(job::key_of((id, rank))))
}

pub fn publish_written() {
    for id in std::mem::take(&mut *lock(&WRITTEN_EARLY)) {
        note_written(id);
        if across::may_move() {
            declare::stroke(id, Stroke::Early, Position::START);
        }
    }
}

pub fn before_creation(path: &Path) {
    in_every_store(|store| store.before_change(path));
}

pub fn before_removal(path: &Path) {
    Facts::at(path).ok().flatten().inspect(|facts| before_destroying(facts, path));
    in_every_store(|store| store.before_removal(path));
}

pub fn before_rename(from: &Path, to: &Path) {
    for path in [from, to] {
        Facts::at(path).ok().flatten().inspect(|facts| before_destroying(facts, path));
    }
    in_every_store(|store| store.before_rename(from, to));
}

/// Call before the bytes of `file` change from `offset` on. Returns the offset below which a later
/// change needs another call.
pub fn before_bytes(file: BorrowedFd<'_>, offset: u64) -> u64 {
    let kept_below = in_every_store(|store| store.before_write(file, offset));
    if let Some(facts) = Facts::of(file).ok().filter(is_older_than_job) {
        Table::Touched.set_bit(facts.id.0);
    }
    kept_below
}

/// Call before the file at `path`, if there is one, is cut to `length`.
pub fn before_truncation(path: &Path, length: u64) {
    let Ok(file) = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) else {
        return;
    };
    if let Some(facts) =
        Facts::of(file.as_fd()).ok().filter(|facts| facts.is_regular() && facts.length != length)
    {
        before_destroying(&facts, path);
        before_bytes(file.as_fd(), length);
    }
}

impl OpenFile {
    /// Call before this file changes from `offset` on.
    pub fn before_change(&self, fd: BorrowedFd<'_>, offset: u64) {
        before_effect(self.name());
        self.keep_from(fd, offset);
        across::await_right_to_write();
    }

    /// Tells the launcher's book of a file that the job may have written, and learns whether it has.
    pub fn before_reading(&self, fd: RawFd) {
        if !across::may_move() || !matches!(self.kind, Kind::File) || self.is_known_as_read.get() {
            return;
        }
        let started = job::tether().settings().started_ns.into();
        let is_recent = |facts: &Facts| (facts.changed + CLOCK_SKEW).as_nanos() >= started;
        if let Some(facts) = Facts::of(borrow(fd)).ok().filter(is_recent) {
            self.is_known_as_read.set(true);
            if across::ask(Question::Read { file: facts.id.0 })[0] != 0 {
                Table::Touched.set_bit(facts.id.0);
            }
        }
    }

    /// Takes back what the program is about to write again.
    pub fn cut(&self, fd: RawFd, length: u64, at: Position) {
        declare::change(Some((self.real.borrow().0, length)), at);
        self.cut_undeclared(fd, length);
    }

    pub fn cut_undeclared(&self, fd: RawFd, length: u64) {
        self.before_change(borrow(fd), length);
        if let Err(error) = rustix::fs::ftruncate(borrow(fd), length) {
            job::diverge(
                format!("a write to {}", as_path(self.name()).display()),
                "other writes",
                error_of(result_of(error)),
            );
        }
    }

    pub fn keep_from(&self, fd: BorrowedFd<'_>, offset: u64) {
        if self.kept_below.get().is_none() && matches!(self.kind, Kind::File) {
            if seat::is_claimed() {
                note_written(self.id)
            } else {
                lock(&WRITTEN_EARLY).push(self.id)
            }
        }
        let generation = job::tether().host.generation();
        if self
            .kept_below
            .get()
            .is_none_or(|(kept_in, kept_below)| kept_in != generation || offset < kept_below)
        {
            self.kept_below.set(Some((generation, before_bytes(fd, offset))));
            // Copying the file closes a descriptor of it, which drops the process's locks on it.
            self.locks.borrow().take_again(fd.as_raw_fd());
        }
    }
}
