//! Records that are damaged, foreign or not there.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use undying_integration_tests::{Signal, undying};

use super::{TRAFFIC, VIEWS, contents, inspect, job, json_of, list};

fn copy() -> TempDir {
    let (source, copy) = (TRAFFIC.path("job"), tempfile::tempdir().unwrap());
    for (path, (_, bytes)) in contents(&source) {
        let target = copy.path().join(path.strip_prefix(&source).unwrap());
        if path.is_dir() { fs::create_dir(target) } else { fs::write(target, bytes) }.unwrap();
    }
    copy
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// The exit code and the output. There are too many of these runs for the harness's watch.
fn run(job_dir: &Path, view: &str) -> (Option<i32>, String) {
    let output = Command::new(undying())
        .arg("inspect")
        .arg(job_dir)
        .args([view, "--json"])
        .output()
        .unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// What `verify` says of `file`, which is damaged. No other view may be upset by that.
#[track_caller]
fn verdict(job_dir: &Path, file: &Path, other_view: &str) -> Value {
    let (code, said) = run(job_dir, other_view);
    assert!(matches!(code, Some(0 | 1)), "{other_view} of {file:?}: {said}");
    let (code, said) = run(job_dir, "verify");
    assert!(code == Some(1) && said.contains(file.to_str().unwrap()), "{file:?}: {said}");
    let found: Value = serde_json::from_str(&said).unwrap_or_default();
    found["damage"][0].clone()
}

fn files(job_dir: &Path) -> Vec<PathBuf> {
    contents(&job_dir.join("record")).into_keys().chain([job_dir.join("job")]).collect()
}

#[test]
fn any_flipped_bit_is_corruption_and_any_cut_is_a_torn_tail() {
    let (copy, mut random) = (copy(), fastrand::Rng::with_seed(6));
    for file in files(copy.path()) {
        let whole = fs::read(&file).unwrap();
        // The header, the first section's size, the end, and then anywhere.
        let places = [3, 13, 17, 22, whole.len() - 1]
            .into_iter()
            .chain((0..7).map(|_| random.usize(..whole.len())));
        for (at, view) in places.filter(|&at| at < whole.len()).zip(VIEWS.iter().cycle()) {
            edit(&file, |bytes| bytes[at] ^= 1 << (at % 8));
            let damage = verdict(copy.path(), &file, view);
            if at >= 16 {
                assert_eq!(damage["kind"], "corruption", "{file:?} at {at}: {damage}");
                let before = at as u64 - damage["offset"].as_u64().unwrap();
                assert!(before <= 257 << 10, "{file:?} at {at}: {damage}");
            }
            fs::write(&file, &whole[..at]).unwrap();
            assert_eq!(verdict(copy.path(), &file, view)["kind"], "torn tail", "{file:?} at {at}");
            fs::write(&file, &whole).unwrap();
        }
    }
    inspect(copy.path(), &["verify"]).succeed();
}

#[test]
fn what_is_readable_is_still_shown_with_or_without_the_index() {
    let copy = copy();
    let count = || {
        let outcome = inspect(copy.path(), &["messages", "--tag", "7"]).succeed();
        outcome.assert_says(&["corruption", "log.rec", "offset"]);
        outcome.stdout.lines().count() - 1
    };
    edit(&copy.path().join("record/log.rec"), |bytes| {
        let middle = bytes.len() / 2;
        bytes[middle..middle + 100].fill(0xee);
    });
    let with_index = count();
    assert!((60..80).contains(&with_index), "{with_index}");
    fs::remove_file(copy.path().join("record/index.rec")).unwrap();
    assert_eq!(count(), with_index);
}

#[test]
fn the_log_of_another_job_does_not_fit() {
    let (copy, other) =
        (copy(), job(4, &["traffic", "19", "3000", "text"]).option("--record").succeed());
    for name in ["record/log.rec", "record/index.rec"] {
        fs::copy(other.path("job").join(name), copy.path().join(name)).unwrap();
    }
    let outcome = inspect(copy.path(), &["verify"]).finish();
    outcome.assert_exit(1);
    assert!(
        outcome
            .stdout
            .lines()
            .any(|it| it.starts_with("inconsistency") && it.contains("rank 2 sent")),
        "{outcome}"
    );
}

#[test]
fn an_empty_folder_and_a_newer_format_get_one_clear_line() {
    let (empty, newer) = (tempfile::tempdir().unwrap(), copy());
    edit(&newer.path().join("record/job.rec"), |bytes| bytes[12] += 1);
    let unrecorded = job(1, &["nothing"]).succeed();
    for (job_dir, words) in [
        (empty.path(), "it is empty"),
        (&empty.path().join("absent"), "No such file"),
        (newer.path(), "newer than this Undying's"),
        (&unrecorded.path("job"), "only with --record"),
    ] {
        for view in VIEWS {
            let (code, said) = run(job_dir, view);
            assert!(
                code == Some(1) && said.contains(words) && said.lines().count() == 1,
                "{view}: {said}"
            );
        }
    }
}

#[test]
fn a_killed_launcher_leaves_a_record_with_a_torn_tail() {
    let running = job(2, &["idle"]).option("--record").start();
    let job_dir = running.path("job");
    let sent = || {
        serde_json::from_str::<Value>(&run(&job_dir, "summary").1)
            .ok()
            .map(|it| it["traffic"]["messages"].clone())
    };
    running.wait_for("the messages to be recorded", |_| sent().filter(|count| *count == 200));
    inspect(&job_dir, &["verify"]).succeed();
    running.signal_launcher(Signal::KILL);
    let _left = running.finish();

    assert_eq!(list(&json_of(inspect(&job_dir, &["messages"]))["messages"]).len(), 200);
    let outcome = inspect(&job_dir, &["verify"]).finish();
    outcome.assert_exit(1);
    assert!(
        outcome.stdout.starts_with("torn tail") && !outcome.stdout.contains("corruption"),
        "{outcome}"
    );
}
