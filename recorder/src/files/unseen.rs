//! Where changes to files cannot be seen. The job runs on, and gives up each rung that would repeat
//! such a change or leave it in place.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use undying_undo::Note;

use super::{keep, notes, paths, rerun};
use crate::request::Exec;
use crate::{job, seat, snapshot};

/// Set to `none`, it is the user's word that no such change is made.
const VARIABLE: &str = "UNDYING_UNSEEN_CHANGES";

static HAS_LOST_SIGHT: AtomicBool = AtomicBool::new(false);
static ARE_THERE_NONE: AtomicBool = AtomicBool::new(false);

/// Call before the program can change its environment.
pub fn read_users_word() {
    ARE_THERE_NONE.store(std::env::var_os(VARIABLE).is_some_and(|word| word == "none"), Relaxed);
}

fn is_excused() -> bool {
    ARE_THERE_NONE.load(Relaxed) || !seat::has_job_to_protect()
}

/// The rank's own changes are unseen from now on.
pub fn lose_sight(culprit: &str) {
    HAS_LOST_SIGHT.store(true, Relaxed);
    keep::spoil(&format!("a rank used {culprit}, so its changes to files are unknown"));
    job::forbid_replay_or(format_args!("its use of {culprit}"), "the job stops");
}

pub fn has_lost_sight() -> bool {
    HAS_LOST_SIGHT.load(Relaxed)
}

pub fn go_without_dispatch() {
    const REASON: &str =
        "this kernel lacks syscall user dispatch, so changes to files cannot be seen";
    if is_excused() {
        return;
    }
    keep::spoil(REASON);
    snapshot::rule_out(c"its changes to files cannot be seen");
    job::rule_out_replay();
    job::tether().notice(format!(
        "{REASON}, and a rank that fails stops the job; if it changes no file, set {VARIABLE}=none"
    ));
}

/// Call before a process begins to run unwatched. If the rank waits for it, a replay still leaves it out.
pub fn note_unseen_process(program: impl Display, obstacle: &str) {
    if is_excused() {
        return;
    }
    let reason = format!("{program} {obstacle}, so its changes to files cannot be seen");
    if rerun::is_running_again() {
        // No rollback can undo its first run either.
        let advice = format!("if it changes no file, resume with {VARIABLE}=none");
        job::tether().abort(1, &format!("{reason}, and it would run a second time; {advice}"));
    }
    if seat::is_settled() && seat::is_open() {
        return;
    }
    notes::note_change(Note::Cumulative);
    keep::spoil(&reason);
    job::tether().notice(format!(
        "{reason}, and the whole job cannot go back to before it ran, nor run it again; if it changes no file, set {VARIABLE}=none"
    ));
}

pub(super) fn before_exec(exec: Exec) {
    let Some(path) = paths::find(exec.program).ok().filter(|_| !is_excused()) else { return };
    if let Some(obstacle) = exec.obstacle(&path) {
        note_unseen_process(path.display(), obstacle);
    }
}
