//! Durable images: programs that take no checkpoints go on after every process is gone.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use undying_integration_tests::{
    Outcome, Run, Signal, Stepper, Transport, files_in, lines, on_both_transports, program, python,
    resume, source,
};

const RANKS: u32 = 3;

on_both_transports!(a_process_keeps_all_that_the_kernel_held_for_it);

pub fn imaged(run: Run) -> Run {
    run.options(["--job-dir", "job", "--checkpoint-every", "100ms"])
}

fn belongings(run: Run) -> Run {
    run.file("table", "a table that is read a byte at a time")
}

fn run() -> Run {
    belongings(Run::new(RANKS, program("imaged.c")))
}

fn wrapped(script: &str) -> Run {
    belongings(Run::new(RANKS, "sh").args(["-c", script]).arg(program("imaged.c")))
}

fn without_snapshots(run: Run) -> Run {
    run.env("UNDYING_SNAPSHOTS", "off")
}

/// Kills every process after a line, and resumes with each command in turn. Returns the outcome of
/// each part, and that of `clean`.
#[track_caller]
fn resumed_by(
    mut job: Stepper,
    commands: &[fn(&Path) -> Run],
    clean: Run,
) -> (Vec<Outcome>, Outcome) {
    let (job_dir, mut parts) = (job.path("job"), Vec::new());
    for command in commands {
        job.next_line(&job_dir);
        job.advance(2);
        job.signal_all(Signal::KILL);
        parts.push(job.resume(&command(&job_dir)));
    }
    job.advance(5);
    let (last, clean) = job.finish_beside(clean);
    parts.push(last);
    for part in &parts[1..] {
        part.assert_says(&["rank 1 resumes from its checkpoint image"]);
        assert!(
            !part.stderr.contains("restarting") && !part.stderr.contains("round 1\n"),
            "{part}"
        );
    }
    (parts, clean)
}

#[track_caller]
pub fn resumed_twice(job: Stepper, clean: Run) -> (Vec<Outcome>, Outcome) {
    resumed_by(job, &[resume, resume], clean)
}

/// `file` has a `#` for the rank.
#[track_caller]
fn assert_clean((parts, clean): &(Vec<Outcome>, Outcome), file: &str) {
    clean.assert_is_made_of(&parts.iter().collect::<Vec<_>>(), RANKS);
    for rank in 0..RANKS {
        parts[0].assert_same_file(clean, &file.replace('#', &rank.to_string()));
    }
}

const HISTORY: &str = "room.#/history";

fn a_process_keeps_all_that_the_kernel_held_for_it(transport: Transport) {
    let job = Stepper::start(&imaged(run().transport(transport)));
    assert_clean(&resumed_twice(job, run()), HISTORY);
}

#[test]
fn fortran_and_numpy_are_resumed_twice() {
    let numpy = Run::new(RANKS, python()).arg(source("imaged_numpy.py"));
    for run in [Run::new(RANKS, program("imaged_units.f90")), numpy] {
        let job = Stepper::scripted(&imaged(run.clone()), |_| "go\n".into());
        assert_clean(&resumed_twice(job, run), "history.#");
    }
}

#[test]
fn the_new_job_may_have_other_ids_addresses_limits_and_paths() {
    fn elsewhere(job_dir: &Path) -> Run {
        let script = r#"ulimit -s 65536; ulimit -v 8000000; exec 3</dev/null "$@""#;
        let namespaces =
            ["--user", "--map-current-user", "--pid", "--fork", "--mount-proc", "--time"];
        Run::bare("unshare")
            .options(namespaces)
            .options(["--monotonic=5000000", "--kill-child", "sh", "-c", script, "sh"])
            .option(undying_integration_tests::undying())
            .args(["resume", "--log-disk", "1GiB"])
            .arg(job_dir)
            .env("XDG_CACHE_HOME", job_dir.with_file_name("cache"))
            .env("PADDING", "x".repeat(9000))
    }
    let job = Stepper::start(&imaged(run()));
    assert_clean(&resumed_by(job, &[elsewhere, elsewhere, resume], run()), HISTORY);
}

#[test]
fn a_wrapper_runs_again_and_destroys_none_of_the_results() {
    // `setarch` turns address randomisation back on, as in a container that forbids turning it off.
    let script = r#"mkdir -p "room.$PMI_RANK"
        if [ "$PMI_RANK" = 0 ]; then /bin/echo old >room.0/history; else rm -f "room.$PMI_RANK/history"; fi
        setarch x86_64 "$0" >"out.$PMI_RANK"; echo $? >>"status.$PMI_RANK""#;
    for shell in ["sh", "bash"] {
        let run = belongings(Run::new(RANKS, shell).args(["-c", script]).arg(program("imaged.c")));
        let (parts, clean) = resumed_twice(Stepper::start(&imaged(run.clone())), run);
        for name in ["out.0", "out.2", "status.1", "room.0/history", "room.1/history"] {
            parts[0].assert_same_file(&clean, name);
        }
    }
}

#[test]
fn a_rank_without_snapshots_goes_back_to_its_image_alone() {
    for run in [run(), wrapped(r#"cat | "$0" | cat"#)] {
        let mut job = Stepper::start(&without_snapshots(imaged(run.clone())));
        for rank in [0, 2, 0] {
            job.next_line(&job.path("job"));
            let said = job.kill(rank, "imaged");
            assert!(said.contains("restarting it from its checkpoint image"), "{said}");
        }
        let (outcome, clean) = job.finish_beside(run);
        assert_eq!(outcome.restarted_ranks(), [0, 0, 2], "{outcome}");
        outcome.assert_same_lines_by_rank(&clean, RANKS);
        assert_clean(&(vec![outcome], clean), HISTORY);
    }
}

#[test]
fn sigterm_to_every_process_commits_a_last_line() {
    let traffic = Run::new(RANKS, program("traffic.c")).args(["1", "1"]);
    for run in [traffic, wrapped(r#""$0"; true"#)] {
        let under_slurm = run.clone().options(["--job-dir", "job"]).env("SLURM_JOB_ID", "7");
        let mut job = Stepper::start(&without_snapshots(under_slurm));
        let (job_dir, mut parts) = (job.path("job"), Vec::new());
        for _ in 0..2 {
            job.advance(3);
            job.signal_all(Signal::TERM);
            job.advance_to_its_end();
            parts.push(job.resume(&without_snapshots(resume(&job_dir))));
        }
        let (last, clean) = job.finish_beside(run);
        for part in &parts {
            part.assert_exit(128 + 15);
            part.assert_says(&["undying resume"]);
            part.assert_never_says("restarting");
        }
        // The ranks stand still after their last images, so no line comes twice.
        for rank in 0..RANKS {
            let found: Vec<_> =
                parts.iter().chain([&last]).flat_map(|it| it.lines_of(rank)).collect();
            last.assert_lines("a rank's output", &found, &clean.lines_of(rank));
        }
    }
}

#[test]
fn sigterm_to_one_rank_still_reaches_it() {
    let run = Run::new(2, program("traffic.c")).args(["1", "1"]);
    let mut job = Stepper::start(&imaged(run.clone()));
    job.find(1, "traffic").signal(Signal::TERM);
    job.advance(2);
    let (outcome, clean) = job.finish_beside(run);
    outcome.assert_says(&["rank 1", "killed by SIGTERM"]);
    outcome.assert_same_lines_by_rank(&clean, 2);
}

#[test]
fn a_long_log_brings_a_line_forward() {
    let run = Run::new(2, program("traffic.c")).args(["256", "4"]);
    let limits = [
        "--job-dir",
        "job",
        "--checkpoint-every",
        "1h",
        "--log-memory",
        "8MiB",
        "--log-disk",
        "40MiB",
    ];
    let mut job = Stepper::start(&without_snapshots(run.clone().options(limits)));
    job.next_line(&job.path("job"));
    assert!(job.kill(1, "traffic").contains("from its checkpoint image"), "{}", job.stderr());
    let (outcome, clean) = job.finish_beside(run);
    outcome.assert_same_lines_by_rank(&clean, 2);
}

#[test]
fn a_rank_that_cannot_be_imaged_says_why_once_and_is_asked_again() {
    let mut job = Stepper::start(&imaged(run()).env("SOCKET_UNTIL", "400"));
    let job_dir = job.path("job");
    job.advance_until(|job| job.stderr().contains("no image").then_some(()));
    assert_eq!(lines(&job_dir), Vec::<PathBuf>::new());
    job.advance(400);
    job.next_line(&job_dir);
    let (outcome, _) = job.finish_beside(run());
    assert_eq!(outcome.stderr.matches("no image of a rank: it has a socket open").count(), 1);
}

/// A library that every rank loads, and a way to replace it with another of the same size.
fn library(directory: &Path) -> (PathBuf, impl Fn(u32)) {
    let (path, draft) = (directory.join("libspare.so"), directory.join("draft.so"));
    let target = path.clone();
    let build = move |version: u32| {
        let text = draft.with_extension("c");
        fs::write(&text, format!("int spare(void) {{ return {version}; }}")).unwrap();
        let mut compile = Command::new("cc");
        assert!(compile.arg("-shared").arg(text).arg("-o").arg(&draft).status().unwrap().success());
        fs::rename(&draft, &target).unwrap();
    };
    build(1);
    (path, build)
}

#[test]
fn images_of_another_build_are_resumed_by_the_copy_that_the_job_kept() {
    let mut job = Stepper::start(&imaged(run()));
    let job_dir = job.path("job");
    job.next_line(&job_dir);
    job.signal_all(Signal::KILL);
    job.wait_until_gone();

    let kept = fs::read_dir(job_dir.join("builds")).unwrap().next().unwrap().unwrap().path();
    fs::rename(kept, job_dir.join("builds/older")).unwrap();
    let first = job.resume(&resume(&job_dir));
    let (rest, clean) = job.finish_beside(run());
    rest.assert_says(&["going on with", "builds/older/undying"]);
    rest.assert_says(&["rank 1 resumes from its checkpoint image"]);
    assert!(!job_dir.join("builds").exists());
    assert_clean(&(vec![first, rest], clean), HISTORY);
}

#[test]
fn a_changed_library_is_refused_by_name_and_the_next_rung_follows() {
    let directory = tempfile::tempdir().unwrap();
    let (path, build) = library(directory.path());
    let mut job = Stepper::start(&without_snapshots(imaged(run())).env("LD_PRELOAD", &path));
    let job_dir = job.path("job");
    job.next_line(&job_dir);
    job.signal_all(Signal::KILL);
    job.wait_until_gone();

    build(2);
    let refused = resume(&job_dir).finish();
    refused.assert_exit(1);
    refused.assert_says(&["cannot resume", "libspare.so", "has changed"]);
    assert!(refused.stdout.is_empty() && !job_dir.join("displaced").exists(), "{refused}");
    build(1);
    let first = job.resume(&resume(&job_dir));
    let (rest, clean) = job.finish_beside(run());
    assert_clean(&(vec![first, rest], clean), HISTORY);

    let small = Run::new(2, program("traffic.c")).args(["1", "1"]);
    let mut job =
        Stepper::start(&without_snapshots(imaged(small.clone())).env("LD_PRELOAD", &path));
    job.next_line(&job.path("job"));
    // Rank 0 is waiting for input, so it gets no image without the old library.
    job.wait_for("the last image", |job| job.named(0, "undying-image").is_empty().then_some(()));
    build(2);
    job.kill(0, "traffic");
    let (outcome, clean) = job.finish_beside(small);
    outcome.assert_says(&["rank 0 cannot start from its image", "libspare.so", "restarting"]);
    outcome.assert_same_lines_by_rank(&clean, 2);
}

#[test]
fn a_damaged_image_falls_back_to_the_line_before() {
    let mut job = Stepper::start(&imaged(run()));
    let job_dir = job.path("job");
    job.next_line(&job_dir);
    job.signal_launcher(Signal::INT);
    job.wait_until_gone();
    for image in files_in(&job_dir, "checkpoints", "rank-1.").iter().skip(1) {
        let mut bytes = fs::read(image).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(image, bytes).unwrap();
    }
    let first = job.resume(&resume(&job_dir));
    let (rest, clean) = job.finish_beside(run());
    rest.assert_says(&["rank-1.", "is damaged", "falling back"]);
    assert_clean(&(vec![first, rest], clean), HISTORY);
}

#[cfg(debug_assertions)]
#[test]
fn a_rank_survives_a_kill_at_each_step_of_writing_and_loading_an_image() {
    let armed = tempfile::tempdir().unwrap();
    let mut job =
        Stepper::start(&without_snapshots(imaged(run())).env("UNDYING_FAIL_POINTS", armed.path()));
    let writing = ["image-forked", "image-begun", "image-reported", "image-drafted"];
    for point in writing.into_iter().chain(["thaw-loaded", "thaw-woken", "thaw-reported"]) {
        job.next_line(&job.path("job"));
        let point = armed.path().join(point);
        fs::write(&point, "").unwrap();
        if !writing.iter().any(|name| point.ends_with(name)) {
            job.kill(1, "imaged");
        }
        job.advance_until(|_| (!point.exists()).then_some(()));
    }
    let (outcome, clean) = job.finish_beside(run());
    outcome.assert_never_says("whole job");
    outcome.assert_same_lines_by_rank(&clean, RANKS);
    assert_clean(&(vec![outcome], clean), HISTORY);
}

#[test]
fn a_job_goes_on_from_images_and_its_own_checkpoints_alike() {
    let run = Run::new(RANKS, program("imaged_or_saved.c"));
    let mut job = Stepper::start(&without_snapshots(imaged(run.clone())));
    let job_dir = job.path("job");
    job.next_line(&job_dir);
    job.signal_all(Signal::KILL);
    let first =
        job.resume(&without_snapshots(resume(&job_dir)).options(["--checkpoint-every", "1h"]));
    // The prologue that it replays for its own checkpoint has come through a line of images.
    job.advance_with("!");
    job.advance(2);
    assert!(job.kill(1, "imaged_or_saved").ends_with("from its checkpoint 1"), "{}", job.stderr());
    let (rest, clean) = job.finish_beside(run);
    rest.assert_says(&["rank 1 resumes from its checkpoint image"]);
    clean.assert_is_made_of(&[&first, &rest], RANKS);
}
