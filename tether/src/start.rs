//! Starting an incarnation of a rank, exactly once.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use undying_log::{Host, Start};
use undying_os::process;
use undying_protocol::{Incarnation, Rank};

/// Runs `command` as `incarnation`, with address randomisation off.
///
/// Whoever starts it may die at any moment and be replaced. So the child itself claims the
/// incarnation before it runs anything, and exits if another process has.
pub fn start_incarnation(
    mut command: Command,
    host: &Arc<Host>,
    rank: Rank,
    incarnation: Incarnation,
) -> io::Result<()> {
    let shared = host.clone();
    let prepare = move || {
        if !shared.board(rank).begin(Start { incarnation, pid: process::real_pid() }) {
            process::exit_now(0);
        }
        process::fix_addresses();
        Ok(())
    };
    // SAFETY: the closure makes only system calls and atomic operations.
    unsafe { command.pre_exec(prepare) };
    let child = command.spawn()?;
    // The child may have been killed before it got that far. Its death must still count.
    host.board(rank).begin(Start { incarnation, pid: child.id() as i32 });
    Ok(())
}
