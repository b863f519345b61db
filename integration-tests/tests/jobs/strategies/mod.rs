//! Strategies for collectives: each one by itself, how they are chosen, and sections.

mod choosing;
mod forced;
mod log_once;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::Value;
use undying_integration_tests::{Outcome, Run, program, undying};

/// Every `OP=NAME` that `undying strategies` lists.
static ALL: LazyLock<Vec<String>> = LazyLock::new(|| {
    let listed = Run::bare(undying()).args(["strategies", "--json"]).succeed();
    let listed: BTreeMap<String, Vec<String>> = serde_json::from_str(&listed.stdout).unwrap();
    listed.iter().flat_map(|(op, names)| names.iter().map(move |it| format!("{op}={it}"))).collect()
});

fn job(ranks: u32, arguments: &[&str]) -> Run {
    Run::new(ranks, program("strategies.c")).args(arguments)
}

fn steps(ranks: u32, steps: u32, broadcast_bytes: u32) -> Run {
    Run::new(ranks, program("strategies_steps.c"))
        .args([steps, broadcast_bytes].map(|it| it.to_string()))
}

fn recorded(run: Run) -> Run {
    run.options(["--job-dir", "job", "--record"])
}

fn inspect(job: &Outcome, view: &str) -> Run {
    Run::bare(undying()).option("inspect").arg(job.path("job")).arg(view)
}

fn summary(job: &Outcome) -> Value {
    serde_json::from_str(&inspect(job, "summary").arg("--json").succeed().stdout).unwrap()
}

/// By `OP=NAME`, one of the numbers that `undying inspect` gives for each strategy.
fn statistics(summary: &Value, field: &str) -> BTreeMap<String, u64> {
    let row = |row: &Value| {
        let [op, name] = ["operation", "strategy"].map(|key| row[key].as_str().unwrap());
        (format!("{op}={name}"), row[field].as_u64().unwrap())
    };
    summary["strategies"].as_array().unwrap().iter().map(row).collect()
}
