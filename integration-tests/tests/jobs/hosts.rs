//! Jobs on several hosts: losing one, cutting one off, and moving ranks.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use undying_integration_tests::{
    Job, Lab, Outcome, Run, Signal, Stepper, program, resume, undying,
};

const RANKS: u32 = 6;
const THREE_HOSTS: [&str; 2] = ["--hosts", "n1:2,n2:2,n3:2"];

pub fn gossip() -> Run {
    Run::new(RANKS, program("gossip.c"))
}

/// A job on a lab, with ranks 2N-2 and 2N-1 on host nN.
struct Trial {
    job: Stepper,
    lab: Lab,
    folder: TempDir,
}

impl Trial {
    fn start(lab: Lab, place: impl FnOnce(&Lab, Run) -> Run) -> Trial {
        let folder = tempfile::tempdir().unwrap();
        let run = gossip().option("--job-dir").option(folder.path().join("job"));
        Trial { job: Stepper::start(&place(&lab, run)), lab, folder }
    }

    fn on_ssh(nodes: u32, options: &[&str]) -> Trial {
        let place = |lab: &Lab, run: Run| lab.on("head", run.options(THREE_HOSTS).options(options));
        Trial::start(Lab::ssh_with_decoys(nodes), place)
    }

    /// Nothing but the allocation names the hosts.
    fn on_slurm(options: &[&str]) -> Trial {
        let allocation = ["--nodes=4", "--ntasks-per-node=2", "--no-kill"];
        Trial::start(Lab::slurm(4), |lab, run| lab.in_allocation(&allocation, run.options(options)))
    }

    fn job_dir(&self) -> PathBuf {
        self.folder.path().join("job")
    }

    fn pids(&self, ranks: &[u32]) -> Vec<i32> {
        ranks.iter().map(|&rank| self.job.find(rank, "gossip").pid).collect()
    }

    fn host_of(&self, rank: u32) -> String {
        self.lab.host_of(&self.job.find(rank, "gossip")).unwrap()
    }

    /// Does `blow` while the ranks are busy, and goes on until they have got past it. The
    /// `bystanders` keep their processes.
    fn disturb(&mut self, bystanders: &[u32], blow: impl FnOnce(&Lab, &Job)) {
        let (before, lab, mut blow) = (self.pids(bystanders), &self.lab, Some(blow));
        self.job.advance_watching(8, |job| blow.take().into_iter().for_each(|it| it(lab, job)));
        self.job.advance(2);
        assert_eq!(self.pids(bystanders), before, "{}", self.job.stderr());
    }

    fn migrate(&mut self, bystanders: &[u32], options: &[&str]) -> Outcome {
        let command = Run::bare(undying()).arg("migrate").arg(self.job_dir()).args(options);
        let mut outcome = None;
        self.disturb(bystanders, |lab, _| outcome = Some(lab.on("n3", command).finish()));
        outcome.unwrap()
    }

    fn finish(self) -> Outcome {
        finish(self.job)
    }
}

fn finish(job: Stepper) -> Outcome {
    let (outcome, clean) = job.finish_beside(gossip());
    outcome.assert_same_lines_of_ranks(&clean, RANKS);
    assert_eq!(outcome.stdout.lines().count(), clean.stdout.lines().count(), "{outcome}");
    outcome
}

/// The spare takes the first host's ranks, and the survivors the second's.
fn lose_two_hosts_in_turn(mut trial: Trial, point: &str) {
    trial.disturb(&[0, 1, 4, 5], |lab, _| lab.kill("n2"));
    assert_eq!([trial.host_of(2), trial.host_of(3)], ["n4", "n4"]);
    trial.disturb(&[2, 3, 4, 5], |lab, _| lab.power_off("n1"));
    assert_eq!([trial.host_of(0), trial.host_of(1)], ["n3", "n4"]);
    let outcome = trial.finish();
    outcome.assert_says(&["host n2 was lost; restarting ranks 2 and 3 on host n4 from", point]);
    outcome.assert_says(&["host n1 was lost; restarting ranks 0 and 1 on hosts n3 and n4"]);
    outcome.assert_never_says("whole job");
}

#[test]
fn two_hosts_are_lost_in_turn_over_ssh() {
    let trial = Trial::on_ssh(4, &["--spare", "n4", "--checkpoint-every", "1h"]);
    lose_two_hosts_in_turn(trial, "the start");
}

#[test]
fn two_nodes_are_lost_in_turn_under_slurm() {
    let mut trial = Trial::on_slurm(&["--spare", "n4", "--checkpoint-every", "500ms"]);
    trial.job.next_line(&trial.folder.path().join("job"));
    lose_two_hosts_in_turn(trial, "the last committed line");
}

#[test]
fn images_keep_the_log_between_hosts_short_and_serve_a_lost_host() {
    const LOG_DISK_MIB: usize = 24;
    // Every message of this ring leaves its host, and each rank sends 2 MiB in a round.
    let (run, lab) = (Run::new(3, program("traffic.c")).args(["256", "8"]), Lab::ssh(4));
    let limits =
        format!("--log-memory 8MiB --log-disk {LOG_DISK_MIB}MiB --hosts n1,n2,n3 --spare n4");
    let mut job = Stepper::start(&lab.on("head", run.clone().options(limits.split(' '))));
    (0..10 * LOG_DISK_MIB / 2).for_each(|_| job.advance(1));
    let bystanders = |job: &Job| [0, 2].map(|rank| job.find(rank, "traffic").pid);
    let before = bystanders(&job);
    lab.kill("n2");
    job.advance(5);
    assert_eq!(bystanders(&job), before, "{}", job.stderr());
    let (outcome, clean) = job.finish_beside(run);
    outcome.assert_says(&["restarting rank 1 on host n4 from the last committed line"]);
    outcome.assert_same_lines_by_rank(&clean, 3);
}

/// The first cut heals at once. The second lasts until the host has been replaced.
fn cut_a_host_off_twice(mut trial: Trial) {
    trial.disturb(&[0, 1, 2, 3, 4, 5], |lab, _| {
        lab.cut("n2");
        lab.heal("n2");
    });
    assert!(!trial.job.stderr().contains("lost"), "{}", trial.job.stderr());
    trial.disturb(&[0, 1, 4, 5], |lab, job| {
        lab.cut("n2");
        job.wait_for_stderr("host n2 was lost", 1);
        let is_left = |job: &Job| {
            job.processes()
                .iter()
                .any(|it| lab.host_of(it).as_deref() == Some("n2") && it.name == "gossip")
        };
        job.wait_for("n2 to stop itself", |job| (!is_left(job)).then_some(()));
        lab.heal("n2");
    });
    trial.finish().assert_never_says("whole job");
}

#[test]
fn a_host_is_cut_off_and_healed_over_ssh() {
    cut_a_host_off_twice(Trial::on_ssh(3, &[]));
}

#[test]
fn a_node_is_cut_off_and_healed_under_slurm() {
    cut_a_host_off_twice(Trial::on_slurm(&["--spare", "n4"]));
}

fn move_ranks_about(mut trial: Trial) {
    let moved = trial.migrate(&[0, 2, 3, 4, 5], &["--rank", "1", "--to", "n2"]);
    moved.assert_exit(0);
    moved.assert_says(&["moved rank 1 from host n1 to host n2"]);
    trial.migrate(&[0, 4, 5], &["--drain", "n2", "--to", "n4"]).assert_exit(0);
    trial.migrate(&[0, 2, 3, 4, 5], &["--rank", "1", "--to", "n1"]).assert_exit(0);
    assert_eq!([1, 2, 3].map(|rank| trial.host_of(rank)), ["n1", "n4", "n4"]);

    for (options, reason) in [
        (["--rank", "6", "--to", "n1"], "there is no rank 6"),
        (["--rank", "0", "--to", "n1"], "would stay on host n1"),
        (["--drain", "n2", "--to", "n1"], "no ranks"),
        (["--rank", "0", "--to", "n9"], "cannot reach host n9"),
    ] {
        let refused = trial.migrate(&[0, 1, 2, 3, 4, 5], &options);
        refused.assert_exit(1);
        refused.assert_says(&["nothing was moved", reason]);
    }
    trial.disturb(&[1, 2, 3, 4, 5], |_, job| job.find(0, "gossip").kill());
    trial.disturb(&[2, 3, 4, 5], |lab, _| lab.kill("n1"));
    trial.finish().assert_never_says("whole job");
}

#[test]
fn ranks_migrate_over_ssh_also_to_a_new_host() {
    move_ranks_about(Trial::on_ssh(4, &[]));
}

#[test]
fn ranks_migrate_under_slurm() {
    move_ranks_about(Trial::on_slurm(&["--spare", "n4"]));
}

#[test]
fn connections_that_are_reset_restart_nobody() {
    let mut trial = Trial::on_ssh(3, &[]);
    for _ in 0..3 {
        let reset = Run::bare("ss").args(["--kill", "--tcp", "state", "established"]);
        trial.disturb(&[0, 1, 2, 3, 4, 5], |lab, _| drop(lab.on("n2", reset).succeed()));
    }
    let outcome = trial.finish();
    outcome.assert_never_says("restarting");
}

#[test]
fn without_its_launchers_host_a_job_stops_and_is_resumed_elsewhere() {
    let mut trial = Trial::on_ssh(3, &["--checkpoint-every", "300ms"]);
    let job_dir = trial.job_dir();
    trial.job.next_line(&job_dir);
    trial.lab.power_off("head");
    let again = trial.lab.on("n3", resume(&job_dir).args(["--hosts", "n3:3,n1:3"]));
    let first = trial.job.resume(&again);
    assert_eq!([trial.host_of(0), trial.host_of(5)], ["n3", "n1"]);
    let (second, clean) = trial.job.finish_beside(gossip());
    clean.assert_is_made_of(&[&first, &second], RANKS);
}

#[test]
fn a_host_that_cannot_take_part_is_named_in_one_line() {
    let lab = Lab::ssh(2);
    let refusal = |options: &[&str]| {
        let outcome = lab.on("head", gossip().options(options)).finish();
        outcome.assert_exit(1);
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
        outcome
    };
    refusal(&["--hosts", "n1,n9"]).assert_says(&["cannot reach host n9"]);
    refusal(&["--hosts", "n2", "--job-dir", "/run/job"])
        .assert_says(&["n2", "cannot see the job directory"]);
    refusal(&["--hosts", "n2", "--iface", "ib0"]).assert_says(&["n2", "no interface \"ib0\""]);

    // Each host has a /run of its own.
    let place =
        |host, from: &Path| lab.on(host, Run::bare("cp").arg(from).arg("/run/undying")).succeed();
    place("head", undying());
    let from_head = |host| {
        let run = Run::bare("/run/undying").args(["run", "--hosts", host]).arg(program("gossip.c"));
        lab.on("head", run).finish()
    };
    from_head("n1").assert_says(&["host n1 cannot run \"/run/undying\""]);
    place("n2", undying());
    lab.on("n2", Run::bare("sh").args(["-c", "echo >>/run/undying"])).succeed();
    from_head("n2").assert_says(&["n2", "a different undying"]);
}

#[test]
fn the_ports_and_the_interface_can_be_chosen_and_no_command_line_has_a_secret() {
    let trial = Trial::on_ssh(3, &["--iface", "eth0", "--port-range", "50100-50110"]);
    let listening = Run::bare("ss").args(["--listening", "--tcp", "--numeric", "--no-header"]);
    let sockets = trial.lab.on("n1", listening).succeed().stdout;
    let ports =
        sockets.lines().filter_map(|line| line.split_whitespace().nth(3)?.rsplit(':').next());
    let ours: Vec<u16> = ports.map(|port| port.parse().unwrap()).filter(|&it| it != 22).collect();
    assert!(ours.len() >= 2 && ours.iter().all(|port| (50100..=50110).contains(port)), "{sockets}");
    for ssh in trial.job.processes().into_iter().filter(|process| process.name == "ssh") {
        let words = std::fs::read_to_string(format!("/proc/{}/cmdline", ssh.pid)).unwrap();
        assert!(words.ends_with("undying agent\0"), "{words:?}");
    }
    trial.finish();
}

/// Without a lab, each name is another agent on this host.
pub fn on_named_hosts(run: Run) -> Run {
    run.options(["--launcher", "fork", "--host-timeout", "3s"]).options(THREE_HOSTS)
}

pub fn kill_host_of(job: &Job, rank: u32) {
    let parent = job.daemon(rank).status("PPid") as i32;
    job.processes().into_iter().find(|process| process.pid == parent).unwrap().kill();
}

#[test]
fn a_program_with_checkpoints_of_its_own_loses_a_host_before_and_after_a_line() {
    let folder = tempfile::tempdir().unwrap();
    let run = on_named_hosts(Run::new(RANKS, program("gossip_saved.c")));
    let run = run.options(["--checkpoint-every", "1h", "--job-dir"]);
    let mut job = Stepper::start(&run.option(folder.path()));
    kill_host_of(&job, 2);
    job.next_line(folder.path());
    job.advance(3);
    kill_host_of(&job, 0);
    job.advance(10);
    let outcome = finish(job);
    outcome.assert_says(&["host n2 was lost", "from the start"]);
    outcome.assert_says(&["host n1 was lost", "from the last committed line"]);
    outcome.assert_never_says("whole job");
}

#[test]
fn hosts_wait_for_a_launcher_that_is_only_stopped() {
    let mut job = Stepper::start(&on_named_hosts(gossip()));
    job.signal_launcher(Signal::STOP);
    // The pause is the fault: it outlasts the time after which a host would be lost.
    std::thread::sleep(Duration::from_secs(4));
    job.signal_launcher(Signal::CONT);
    job.advance(3);
    let outcome = finish(job);
    outcome.assert_never_says("lost");
}

#[test]
fn two_hosts_that_die_together_restart_the_job() {
    let run = on_named_hosts(Run::new(RANKS, program("rounds.c"))).args(["30", "paced"]);
    let job = run.stdin("x".repeat(10)).start();
    job.wait_for_stdout("rank 5 round 5 ");
    [2, 4].into_iter().for_each(|rank| kill_host_of(&job, rank));
    job.wait_for_stderr("restarting the whole job", 1);
    let outcome = job.succeed();
    outcome.assert_says(&["putting ranks 2, 3, 4 and 5 on host n1"]);
    outcome.assert_same_lines_by_rank(
        &Run::new(RANKS, program("rounds.c")).arg("30").succeed(),
        RANKS,
    );
}

#[test]
fn a_host_is_killed_on_request_among_kills_of_processes() {
    let run = on_named_hosts(gossip()).kill("host:n3@1ms").options(["--mtbf", "300ms"]);
    let mut job = Stepper::start(&run);
    job.advance_until(|job| job.stderr().contains("host n3 was lost").then_some(()));
    job.advance(10);
    finish(job);
    let refused = gossip().kill("host:n3@1s").finish();
    refused.assert_exit(2);
    refused.assert_says(&["there is no host \"n3\" to kill"]);
}

#[cfg(debug_assertions)]
#[test]
fn a_daemon_dies_while_it_copies_the_stream_of_a_neighbour_that_leaves() {
    let armed = tempfile::tempdir().unwrap();
    let run = on_named_hosts(gossip()).options(["--job-dir", "job"]);
    let mut job = Stepper::start(&run.env("UNDYING_FAIL_POINTS", armed.path()));
    job.advance(3);
    std::fs::write(armed.path().join("neighbour-copying"), "").unwrap();
    let migrate = Run::bare(undying()).arg("migrate").arg(job.path("job"));
    let migration = migrate.args(["--rank", "1", "--to", "n2"]).start();
    job.advance_until(|_| migration.stderr().contains("moved").then_some(()));
    migration.succeed();
    // Its replay reads the copy.
    job.kill(0, "gossip");
    let outcome = finish(job);
    assert_eq!(outcome.restarted_daemons(), [0], "{outcome}");
    outcome.assert_never_says("whole job");
}
