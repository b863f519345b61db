//! The life of a snapshot.
//!
//! A snapshot never runs the program itself. For each recovery it forks a copy that does, so there
//! is no moment at which a second kill would find no spare.

use std::fs;

use undying_log::Start;
use undying_os::process;
use undying_protocol::Incarnation;
use undying_tether::Tether;

use crate::fork::{Forked, Quiet, fork_detached};

const OOM_SCORE: &str = "/proc/self/oom_score_adj";

/// Parks this process, a fresh fork of incarnation `parent`. Returns in each copy that is to be the rank.
pub fn park(tether: &Tether, parent: Incarnation) {
    let _quiet = Quiet::new();
    let tie = || tether.arm_lifeline().unwrap_or_else(|_| process::exit_now(1));
    let name = rustix::thread::name().unwrap_or_default();
    let _ = rustix::thread::set_name(c"undying-snap");
    let score = fs::read(OOM_SCORE).unwrap_or_default();
    // Short of memory, the kernel should take the spare before anything that is running.
    let _ = fs::write(OOM_SCORE, "1000");
    tie();

    let (board, snapshot) = (tether.board(), process::real_pid());
    loop {
        let incarnation = tether.await_orders(|orders| {
            let order = orders.start();
            if order.incarnation > parent && order.pid != snapshot {
                // The rank died before it could report this snapshot.
                process::exit_now(0);
            }
            (order.pid == snapshot && order.incarnation > board.started().incarnation)
                .then_some(order.incarnation)
        });
        match fork_detached() {
            Ok(Forked::Original { copy }) => drop(board.begin(Start { incarnation, pid: copy })),
            Ok(Forked::Copy) => {
                let start = Start { incarnation, pid: process::real_pid() };
                if !board.begin(start) && board.started() != start {
                    process::exit_now(0);
                }
                tie();
                let _ = fs::write(OOM_SCORE, score);
                let _ = rustix::thread::set_name(&name);
                return;
            }
            // The launcher sees the snapshot die, and takes the next rung.
            Err(_) => process::exit_now(1),
        }
    }
}
