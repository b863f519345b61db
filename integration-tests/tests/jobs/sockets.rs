//! Who holds a job's sockets, what they cost when idle, and how many descriptors a large job takes.

use undying_integration_tests::{
    Job, Lab, Run, Signal, Stepper, Transport, descriptors, on_both_transports,
};

use crate::log_limits::traffic;
use crate::rounds;

const LIMIT: &str = "--nofile=1024:1024";
const MANY: u32 = 256;

on_both_transports!(many_ranks_fit_the_usual_limit_on_open_files);

/// The numbers of a process's descriptors that are sockets.
fn sockets(pid: i32) -> Vec<u32> {
    let sockets = descriptors(pid).into_iter().filter(|(_, target)| target.starts_with("socket:"));
    sockets.filter_map(|(path, _)| path.file_name()?.to_str()?.parse().ok()).collect()
}

fn small_rounds() -> Run {
    traffic(1, 8).transport(Transport::Tcp).under(["prlimit", LIMIT])
}

fn await_loan(job: &mut Stepper) -> Vec<u32> {
    job.advance_until(|job| Some(sockets(job.find(1, "traffic").pid)).filter(|it| !it.is_empty()))
}

#[test]
fn a_rank_borrows_sockets_out_of_the_programs_way_and_its_snapshot_keeps_none() {
    let mut job = Stepper::start(&small_rounds());
    await_loan(&mut job);
    let snapshot = job.next_snapshot(1);
    job.wait_for("high numbers", |job| {
        sockets(job.find(1, "traffic").pid).iter().all(|&number| number > 960).then_some(())
    });
    assert_eq!(sockets(snapshot.pid), [0; 0]);
    job.kill(1, "traffic");
    await_loan(&mut job);
    let (outcome, clean) = job.finish_beside(traffic(1, 8));
    outcome.assert_same_lines_by_rank(&clean, 2);
}

#[test]
fn a_daemon_is_replaced_while_its_rank_is_stopped_with_a_loan() {
    let mut job = Stepper::start(&small_rounds());
    await_loan(&mut job);
    let rank = job.find(1, "traffic");
    rank.signal(Signal::STOP);
    job.daemon(1).kill();
    job.wait_for_stderr("the daemon of rank 1 recovered", 1);
    rank.signal(Signal::CONT);
    job.advance(20);
    let (outcome, clean) = job.finish_beside(traffic(1, 8));
    outcome.assert_same_lines_by_rank(&clean, 2);
    assert_eq!(outcome.restarted_ranks(), [0; 0], "{outcome}");
}

#[test]
fn an_idle_daemon_is_small_and_stops_waking() {
    let mut job = Stepper::start(&small_rounds());
    await_loan(&mut job);
    job.advance(20);
    let daemon = job.daemon(1);
    let (mut wakes, mut quiet_looks) = (0, 0);
    job.wait_for("the daemon to stay asleep", |_: &Job| {
        let before = std::mem::replace(&mut wakes, daemon.status("voluntary_ctxt_switches"));
        quiet_looks = if before == wakes { quiet_looks + 1 } else { 0 };
        (quiet_looks == 200).then_some(())
    });
    assert!(daemon.status("RssAnon") < 3 << 10, "{} KiB", daemon.status("RssAnon"));
    job.finish_beside(traffic(1, 8));
}

fn many_ranks() -> Run {
    Run::new(MANY, rounds::binary()).arg("2").under(["prlimit", LIMIT])
}

#[track_caller]
fn assert_all_finish(run: Run) {
    let outcome = run.succeed();
    assert_eq!(outcome.stdout.lines().count(), 4 * MANY as usize, "{outcome}");
    assert_eq!(outcome.stderr, "");
}

fn many_ranks_fit_the_usual_limit_on_open_files(transport: Transport) {
    assert_all_finish(many_ranks().transport(transport));
}

#[test]
fn many_ranks_on_several_hosts_fit_the_usual_limit_on_open_files() {
    let lab = Lab::ssh(2);
    let limit_logins = format!("prlimit {LIMIT} --pid $(cat /run/sshd.pid)");
    for host in ["n1", "n2"] {
        lab.on(host, Run::bare("sh").options(["-c", &limit_logins])).succeed();
    }
    let placed = many_ranks().options(["--hosts", "n1:128,n2:128", "--placement", "cyclic"]);
    assert_all_finish(lab.on("head", placed));
}
