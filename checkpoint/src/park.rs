//! The life of a snapshot.
//!
//! A snapshot never runs the program itself. For each recovery it forks a copy that does, so there
//! is no moment at which a second kill would find no spare.

use std::ffi::CStr;
use std::fs;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use undying_log::Start;
use undying_os::{fail_point, process};
use undying_protocol::Incarnation;
use undying_tether::Tether;

use crate::fork::{Forked, Quiet, fork_detached};

const OOM_SCORE: &str = "/proc/self/oom_score_adj";
const GLANCE: Duration = Duration::from_millis(1);
/// After this many copies in a row have died at birth, the snapshot leaves it to the next rung.
const MOST_STILLBORN: u32 = 3;

fn tie(tether: &Tether) {
    tether.arm_lifeline().unwrap_or_else(|_| process::exit_now(1));
}

/// Makes a fresh fork a process of the job that is not the rank.
pub(crate) fn stand_by(tether: &Tether, name: &CStr) {
    let _ = rustix::thread::set_name(name);
    // Short of memory, the kernel should take the spare before anything that is running.
    let _ = fs::write(OOM_SCORE, "1000");
    tie(tether);
}

/// Parks this process, a fresh fork of incarnation `parent`. Returns in each copy that is to be the rank.
pub fn park(tether: &Tether, parent: Incarnation) {
    fail_point::reach("snapshot-parking");
    let _quiet = Quiet::new();
    let name = rustix::thread::name().unwrap_or_default();
    let score = fs::read(OOM_SCORE).unwrap_or_default();
    stand_by(tether, c"undying-snap");

    let (board, snapshot) = (tether.board(), process::real_pid());
    let mut stillborn = 0;
    loop {
        let incarnation = tether.await_orders(|orders| {
            let order = orders.start();
            if order.incarnation > parent && orders.snapshot.load(SeqCst) != snapshot {
                // The rank died before it could report this snapshot.
                process::exit_now(0);
            }
            (order.pid == snapshot && order.incarnation > board.started().incarnation)
                .then_some(order.incarnation)
        });
        match fork_detached() {
            // Only the copy announces itself: the launcher would miss a death that came before the
            // announcement. One that dies unannounced is replaced by the next turn of the loop.
            Ok(Forked::Original { copy }) => {
                let is_announced = || board.started().incarnation >= incarnation;
                while !is_announced() && process::is_alive(copy) {
                    std::thread::sleep(GLANCE);
                }
                stillborn = if is_announced() { 0 } else { stillborn + 1 };
                if stillborn == MOST_STILLBORN {
                    process::exit_now(1);
                }
            }
            Ok(Forked::Copy) => {
                fail_point::reach("wake-forked");
                let start = Start { incarnation, pid: process::real_pid() };
                if !board.begin(start) {
                    process::exit_now(0);
                }
                fail_point::reach("wake-begun");
                tie(tether);
                let _ = fs::write(OOM_SCORE, score);
                let _ = rustix::thread::set_name(&name);
                return;
            }
            // The launcher sees the snapshot die, and takes the next rung.
            Err(_) => process::exit_now(1),
        }
    }
}
