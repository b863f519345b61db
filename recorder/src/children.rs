//! The rank's child processes.
//!
//! A child that the journal shows to have been reaped has done its work, so replay does not start it
//! again: the parent gets the logged pid, output and status. Any other child is started again,
//! unless what it did to files must not happen twice: then the whole job goes back.

use std::os::fd::RawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use rustix::process::{Pid, WaitOptions};
use serde::{Deserialize, Serialize};
use undying_os::process::Stat;
use undying_protocol::control::Marks;
use undying_undo::Note;

use crate::cpu::Call;
use crate::files::notes;
use crate::identity::{self, NOBODY};
use crate::journal::{self, Ask, Event};
use crate::memory::Span;
use crate::request::{Birth, Spawn, Wait};
use crate::state::Recorder;
use crate::{across, background, files, job, seat, signals, thread};

/// The index of `si_pid`, and of `si_code`, among the 32-bit fields of a `siginfo_t`.
const INFO_PID: usize = 4;
const INFO_CODE: usize = 2;

/// A child may then hand results over in memory, where no journal sees them.
static SHARES_MEMORY: AtomicBool = AtomicBool::new(false);

/// A replay may start a child again although that has ended.
static MAY_REPEAT_ENDED: AtomicBool = AtomicBool::new(false);

pub fn note_shared_memory() {
    SHARES_MEMORY.store(true, Relaxed);
}

pub fn note_spawn(is_journalled: bool) {
    background::before_child();
    if seat::is_claimed() {
        files::note_child();
        if !is_journalled {
            MAY_REPEAT_ENDED.store(true, Relaxed);
            if journal::is_replaying() || seat::is_regenerating() {
                before_repeat(true);
            }
        }
    }
}

fn before_repeat(has_ended: bool) {
    // The end of a prologue has judged its children, and the notes are about later ones by now.
    let is_checked = !job::is_solo() && !job::tether().board().jumping.load(SeqCst);
    if is_checked && notes::forbid_second_run(!seat::is_claimed(), has_ended) {
        job::diverge(
            SPAWN.describe(),
            "a child that changed files",
            "no way to run it again without changing them twice",
        );
    }
    let rank = job::tether().rank;
    job::tether().notice(format!(
        "rank {rank} starts a child process again; what that did outside files may happen twice"
    ));
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum InReplay {
    Skippable,
    Needed,
    /// Its program could not be run, so starting it again does nothing.
    Harmless,
}

#[derive(Clone, Copy)]
struct Child {
    /// As the program knows it.
    id: i32,
    in_replay: InReplay,
    generation: u64,
}

#[derive(Default)]
pub struct Children {
    unreaped: Vec<Child>,
    /// The spawn in progress, and the id that the child had before if it is being started again.
    starting: Option<(Spawn, Option<i32>)>,
    /// The generation in which that began.
    generation: u64,
    /// A replay from `main` may start one again before `MPI_Init`.
    may_repeat_early: bool,
}

impl Children {
    fn find(&self, id: i32) -> Option<Child> {
        self.unreaped.iter().copied().find(|child| child.id == id)
    }

    pub fn pass_init(&mut self, is_first_time: bool) {
        self.may_repeat_early = MAY_REPEAT_ENDED.load(Relaxed) || !self.unreaped.is_empty();
        if is_first_time && !self.unreaped.is_empty() {
            notes::note(Note::ChildAtInit);
        }
    }

    /// Call at the end of a prologue, which every restore replays.
    pub fn judge_prologue(&mut self) {
        if journal::is_replaying() || seat::is_regenerating() || job::is_solo() {
            return;
        }
        let has_changed_files = || {
            notes::forbid_second_run(false, true)
                || self.may_repeat_early && notes::forbid_second_run(true, true)
        };
        if MAY_REPEAT_ENDED.load(Relaxed) && has_changed_files() {
            job::forbid_replay("its prologue, whose child changed files and cannot be left out");
        } else if self.any_alive() {
            job::forbid_replay("its prologue, whose child is still running");
        }
    }

    pub fn any_alive(&mut self) -> bool {
        let exists = |real| {
            real == NOBODY
                || Pid::from_raw(real)
                    .is_some_and(|pid| rustix::process::test_kill_process(pid).is_ok())
        };
        self.unreaped.retain(|child| exists(identity::to_real(child.id)));
        !self.unreaped.is_empty()
    }
}

#[derive(Serialize, Deserialize)]
struct Spawned {
    result: i64,
    /// `posix_spawn` learns through shared memory that the program could not be run.
    failed_to_run: bool,
}

#[derive(Serialize, Deserialize)]
struct Reaped {
    child: i32,
    skippable: bool,
    /// Younger children that were still running, and may be further down the same pipeline.
    survivors: Vec<i32>,
    /// The child may have moved anything that it inherited.
    streams: Option<Marks>,
    offsets: Vec<(RawFd, u64)>,
    /// What it left in its pipes.
    unread: Vec<(RawFd, Vec<u8>)>,
}

type Waited = (i64, Option<Reaped>);

const SPAWN: Ask = Ask { event: Event::Spawn, subject: &[], detail: 0 };

impl Recorder {
    /// The logged result, if the child is not to be started.
    pub fn before_spawn(&mut self, how: Spawn) -> Option<i64> {
        self.make_way();
        self.children.generation = job::tether().host.generation();
        let was_attempted = self.journal.replay_attempt::<()>(SPAWN).is_some();
        let Some((Spawned { result, failed_to_run }, _)) = self.journal.replay(SPAWN) else {
            if was_attempted {
                before_repeat(false);
                self.journal.abandon();
            }
            let is_first = self.children.unreaped.is_empty() && !MAY_REPEAT_ENDED.load(Relaxed);
            if is_first && !was_attempted && seat::is_claimed() {
                notes::forget_changes();
            }
            self.journal.attempt(SPAWN, &());
            if across::may_move() {
                across::keep_determinants();
            }
            across::await_right_to_write();
            self.children.starting = Some((how, None));
            return None;
        };
        if result < 0 {
            return Some(result);
        }
        let child = result as i32;
        if self.has_done_its_work(child) {
            identity::bind_child(child, NOBODY);
            self.adopt_child(child, InReplay::Skippable, false);
            return Some(result);
        }
        if !failed_to_run {
            let mut waits = self.journal.upcoming::<Waited>(Event::Wait);
            before_repeat(waits.any(|(_, reaped)| reaped.is_some_and(|it| it.child == child)));
        }
        self.children.starting = Some((how, Some(child)));
        None
    }

    fn has_done_its_work(&mut self, child: i32) -> bool {
        let mut awaited = vec![child];
        for reaped in self.journal.upcoming::<Waited>(Event::Wait).filter_map(|waited| waited.1) {
            let Some(index) = awaited.iter().position(|&other| other == reaped.child) else {
                continue;
            };
            awaited.swap_remove(index);
            if reaped.child == child {
                awaited = reaped.survivors;
            }
            if !reaped.skippable || awaited.is_empty() {
                return reaped.skippable;
            }
        }
        false
    }

    pub fn after_spawn(&mut self, result: i64) -> i64 {
        let Some((how, earlier)) = self.children.starting.take() else { return result };
        let is_fork = how.birth == Birth::Fork;
        let failed_to_run = result > 0 && !is_fork && is_exiting_without_exec(result as i32);
        let known = if result > 0 { identity::name_child(result as i32).into() } else { result };
        match earlier {
            None => self.journal.record(SPAWN, &Spawned { result: known, failed_to_run }, None),
            Some(child) if result < 0 => {
                job::diverge(SPAWN.describe(), format!("process {child}"), files::error_of(result))
            }
            Some(_) => {}
        }
        if result < 0 {
            return result;
        }
        let child = earlier.unwrap_or(known as i32);
        if is_fork && SHARES_MEMORY.load(Relaxed) {
            // The two may hand each other work through semaphores, in an order that no journal has.
            job::forbid_replay("a fork that shares its memory");
        }
        let is_tied = SHARES_MEMORY.load(Relaxed) || signals::is_handled(libc::SIGCHLD);
        identity::bind_child(child, result as i32);
        let in_replay = match how.skippable && !is_tied {
            _ if failed_to_run => InReplay::Harmless,
            true => InReplay::Skippable,
            false => InReplay::Needed,
        };
        self.adopt_child(child, in_replay, earlier.is_some());
        child.into()
    }

    fn adopt_child(&mut self, id: i32, mut in_replay: InReplay, is_restarted: bool) {
        let is_logged = self.files.give_pipes_to(id, is_restarted);
        if !is_logged && in_replay == InReplay::Skippable {
            in_replay = InReplay::Needed;
        }
        self.children.unreaped.push(Child { id, in_replay, generation: self.children.generation });
    }

    pub fn wait(&mut self, call: &Call, wait: Wait) -> i64 {
        let ask = Ask::new(Event::Wait, &[]);
        let outputs = |result: i64| {
            [wait.status, wait.usage]
                .into_iter()
                .filter(move |_| result > 0 || result == 0 && wait.detailed)
        };
        let (result, reaped) = match self.journal.replay::<Waited>(ask) {
            Some(((result, reaped), data)) => {
                outputs(result).fold(&data[..], |rest, span| span.fill(rest));
                reaped.as_ref().inspect(|reaped| self.replay_reaping(reaped));
                (result, reaped)
            }
            None => {
                let (result, ended) = wait_for_child(call, wait);
                if let Some(child) = ended.and_then(|id| self.children.find(id)) {
                    notes::keep_for_lines_since(child.generation);
                }
                if ended.is_some() {
                    background::look();
                }
                if ended.is_some() && across::may_move() {
                    // A replay on another host would leave the child out.
                    files::flush_childrens_changes();
                }
                let waited = (result, ended.map(|child| self.describe_reaping(child)));
                self.journal.record(ask, &waited, outputs(result));
                if waited.1.is_some() && across::may_move() {
                    across::keep_determinants();
                }
                waited
            }
        };
        if let Some(Reaped { child, skippable, .. }) = reaped {
            let is_harmless =
                self.children.find(child).is_some_and(|it| it.in_replay == InReplay::Harmless);
            MAY_REPEAT_ENDED.fetch_or(!skippable && !is_harmless, Relaxed);
            self.children.unreaped.retain(|unreaped| unreaped.id != child);
            self.files.release_pipes_of(child);
            if identity::to_real(child) != child {
                identity::bind_child(child, NOBODY);
            }
        }
        result
    }

    fn describe_reaping(&mut self, child: i32) -> Reaped {
        let unread = self.files.unread_from(child);
        Reaped {
            child,
            skippable: unread.is_some()
                && self.children.find(child).is_some_and(|it| it.in_replay == InReplay::Skippable),
            survivors: self
                .children
                .unreaped
                .iter()
                .map(|other| other.id)
                .skip_while(|&other| other != child)
                .skip(1)
                .collect(),
            // Until MPI_Init the launcher keeps no account that a replay would have to match.
            streams: seat::is_claimed().then(|| job::tether().mark_streams()),
            offsets: self.files.offsets(),
            unread: unread.unwrap_or_default(),
        }
    }

    fn replay_reaping(&mut self, reaped: &Reaped) {
        match identity::to_real(reaped.child) {
            NOBODY => reaped.unread.iter().for_each(|(fd, bytes)| files::refill_pipe(*fd, bytes)),
            real => drop(rustix::io::retry_on_intr(|| {
                rustix::process::waitpid(Pid::from_raw(real), WaitOptions::empty())
            })),
        }
        reaped.offsets.iter().for_each(|&(fd, offset)| files::seek(fd, offset));
        reaped.streams.inspect(|&marks| job::tether().seek_streams(marks));
    }

    /// A signal to another process is sent once, unless that is a child which runs again.
    pub fn signal(&mut self, call: &Call, pid: i32, signal: i32) -> i64 {
        let ask = Ask::new(Event::Signal, &[]).with(signal as u32);
        if let Some((result, _)) = self.journal.replay(ask) {
            if self.children.find(pid).is_some() {
                call.execute();
            }
            return result;
        }
        let result = call.execute();
        self.journal.record(ask, &result, None);
        result
    }
}

/// Sends a signal by which the process may end itself. The launcher must not take that for a kill.
pub fn signal_self(call: &Call, signal: i32) -> i64 {
    let may_end = ![0, libc::SIGSTOP, libc::SIGTSTP].contains(&signal);
    let self_inflicted = &job::tether().board().self_inflicted;
    self_inflicted.store(may_end, SeqCst);
    let result = call.execute();
    self_inflicted.store(false, SeqCst);
    result
}

pub fn wait_unjournalled(call: &Call, wait: Wait) -> i64 {
    wait_for_child(call, wait).0
}

/// Returns the call's result, and the child that it reaped, both as the program knows them.
fn wait_for_child(call: &Call, mut wait: Wait) -> (i64, Option<i32>) {
    let (mut call, mut room) = (*call, [0u64; 16]);
    if wait.status.is_empty() {
        // SAFETY: the array is as large as a `siginfo_t`, and outlives the span.
        wait.status = unsafe { Span::new(room.as_mut_ptr() as usize, size_of_val(&room)) };
        call.arguments[wait.status_index] = wait.status.address();
    }
    let result = call.execute();
    let real = if wait.detailed && result == 0 { wait.status.int(INFO_PID) } else { result as i32 };
    if real <= 0 {
        return (result, None);
    }
    let _inside = thread::enter();
    outlive_no_stub(real);
    let child =
        if seat::mode() == seat::Mode::Recording { identity::known_child(real) } else { real };
    if wait.detailed {
        wait.status.set_int(INFO_PID, child);
        let has_ended = [libc::CLD_EXITED, libc::CLD_KILLED, libc::CLD_DUMPED]
            .contains(&wait.status.int(INFO_CODE));
        return (result, Some(child).filter(|_| has_ended && !wait.leaves_child));
    }
    let status = wait.status.int(0);
    (child.into(), Some(child).filter(|_| libc::WIFEXITED(status) || libc::WIFSIGNALED(status)))
}

/// A wrapper whose stub was killed is about to be restarted. Its later commands must not run.
fn outlive_no_stub(reaped: i32) {
    let tether = job::tether();
    let is_awaited =
        reaped == tether.board().stub.load(SeqCst) && !tether.orders().released.load(Acquire);
    // A tracer, or a shell with job control, also hears of a stub that has only stopped.
    if is_awaited && !undying_os::process::is_alive(reaped) {
        tether.await_orders(|_| None::<()>);
    }
}

fn is_exiting_without_exec(pid: i32) -> bool {
    const EXITING_AND_NEVER_EXECED: u64 = 0x4 | 0x40;
    Stat::of(pid).field(Stat::FLAGS) & EXITING_AND_NEVER_EXECED == EXITING_AND_NEVER_EXECED
}
