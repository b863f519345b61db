//! Processes that the rank's children leave running. A replay leaves such a child out, so nothing would
//! start them again. While the rank has a note of one, no line commits, and no recovery that ends it replays.

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

use undying_os::machine::read;
use undying_os::process::{self, Stat};
use undying_tether::VARIABLE;
use undying_undo::Note;

use crate::files::notes;
use crate::{contains, job, lock, seat};

struct Orphans {
    /// Those that were there before the first child.
    earlier: Vec<i32>,
    left: Vec<i32>,
    is_noted: bool,
}

static ORPHANS: Mutex<Option<Orphans>> = Mutex::new(None);

/// The stub, the daemon or else the agent adopts them, and is the parent of what it started.
fn adopted() -> Vec<i32> {
    let started = job::tether().board().started().pid;
    let reaper = Stat::of(started).field(Stat::PARENT);
    let list = read(format!("/proc/{reaper}/task/{reaper}/children"));
    list.split_whitespace().flat_map(str::parse).filter(|&pid| pid != started).collect()
}

/// The agent also has other ranks' processes, and each may have some of Undying's own.
fn is_the_programs(pid: i32) -> bool {
    let (tether, orders) = (job::tether(), job::tether().orders());
    let is_marked = || {
        let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        let rank = format!(":{}", tether.rank);
        let mut entries = environment.split(|&byte| byte == 0);
        entries.any(|it| contains(it, VARIABLE.as_bytes()) && it.ends_with(rank.as_bytes()))
    };
    let is_agents = Stat::of(pid).field(Stat::PARENT) == tether.host.descriptors.agent as u64;
    ![orders.snapshot.load(SeqCst), orders.image_writer.load(SeqCst)].contains(&pid)
        && !read(format!("/proc/{pid}/comm")).starts_with("undying")
        && (!is_agents || is_marked())
}

fn from_earlier_life() -> Option<Orphans> {
    notes::has_note(Note::Background).then(|| Orphans {
        earlier: vec![],
        left: vec![],
        is_noted: true,
    })
}

pub fn before_child() {
    let none_yet = || Orphans { earlier: adopted(), left: vec![], is_noted: false };
    lock(&ORPHANS).get_or_insert_with(|| from_earlier_life().unwrap_or_else(none_yet));
}

/// Call in a woken snapshot.
pub fn forget() {
    *lock(&ORPHANS) = None;
}

/// Brings the note up to date. Call before a child's end is logged, and before each recovery point.
pub fn look() {
    let mut orphans = lock(&ORPHANS);
    *orphans = orphans.take().or_else(from_earlier_life).filter(|_| !job::is_solo());
    let Some(Orphans { earlier, left, is_noted }) = &mut *orphans else { return };
    for pid in adopted() {
        if !earlier.contains(&pid) && !left.contains(&pid) && is_the_programs(pid) {
            left.push(pid);
        }
    }
    left.retain(|&pid| process::is_alive(pid));
    let is_any_left = !left.is_empty();
    if !seat::is_claimed() {
        // This may be a wrapper, and a later life would not know where to look.
        if is_any_left && !*is_noted {
            job::forbid_replay("a child that left a process in the background before MPI_Init");
        }
    } else if std::mem::replace(is_noted, is_any_left) != is_any_left {
        if is_any_left { notes::note(Note::Background) } else { notes::forget(Note::Background) }
    }
}
