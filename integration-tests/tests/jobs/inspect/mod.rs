//! Looking inside a job: `--record`, `undying inspect`, `undying replay` and `undying status`.

mod damage;
mod hosts;
mod pictures;
mod replay;
mod running;
mod stored;
mod views;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use serde_json::Value;
use undying_integration_tests::{Outcome, Run, program, undying};

const VIEWS: [&str; 7] = ["summary", "messages", "events", "verify", "stuck", "trace", "report"];
/// It would end a script, open a tag, clear a terminal and turn a line around.
const HOSTILE: &str = "say </script><img src=x> \"it\" \u{1b}[2J \u{202e}plainly";

/// One of the jobs of `inspected.c`, with `job` for its directory.
fn job(ranks: u32, arguments: &[&str]) -> Run {
    Run::new(ranks, program("inspected.c")).options(["--job-dir", "job"]).args(arguments)
}

/// 4 ranks and 20 rounds, with 3000 doubles in the large messages. Rank 1 is killed.
fn traffic() -> Run {
    job(4, &["traffic", "20", "3000", HOSTILE]).option("--record").kill("rank:1@msg:21")
}

static TRAFFIC: LazyLock<Outcome> = LazyLock::new(|| traffic().succeed());

fn inspect(job_dir: &Path, arguments: &[&str]) -> Run {
    Run::bare(undying()).option("inspect").arg(job_dir).args(arguments)
}

#[track_caller]
fn json_of(run: Run) -> Value {
    let outcome = run.arg("--json").succeed();
    serde_json::from_str(&outcome.stdout).unwrap_or_else(|error| panic!("{error}\n{outcome}"))
}

#[track_caller]
fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("not a list: {value}"))
}

/// Everything below `directory`, with when it was last changed and what it holds.
fn contents(directory: &Path) -> BTreeMap<PathBuf, (SystemTime, Vec<u8>)> {
    let mut all = BTreeMap::new();
    for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            all.extend(contents(&path));
        }
        let changed = path.metadata().unwrap().modified().unwrap();
        all.insert(path.clone(), (changed, fs::read(path).unwrap_or_default()));
    }
    all
}
