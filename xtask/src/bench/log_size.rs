//! Measuring what a rank has logged, by reading the log of a live job.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Arc;

use undying_log::{Host, Reader, Role};
use undying_protocol::stream::{StreamId, StreamReader};
use undying_protocol::{Position, Rank};

use super::cases::{Case, Group};
use super::contenders::Contender;
use crate::Result;

/// The bytes in every stream of a rank that has polled `count` times.
pub fn after_polls(count: usize) -> Result<i64> {
    let mut command =
        Contender::Undying.command(&Case::new(Group::Polls, "", 1, "polls", count), 0.0, None)?;
    let mut job = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut output = BufReader::new(job.stdout.take().expect("it is piped"));
    output.read_line(&mut String::new())?;
    let bytes = attach(job.id() as i32).map(|host| logged_bytes(&host));
    // This closes the job's input first.
    let status = job.wait()?;
    if status.success() { bytes } else { Err(format!("{command:?}: {status}").into()) }
}

fn attach(job: i32) -> Result<Arc<Host>> {
    let listings = undying_os::process::tree(job).into_iter();
    let listings = listings.filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok());
    let is_log =
        |target: std::path::PathBuf| target.to_string_lossy().contains("memfd:undying-log");
    let mut descriptors = listings.flatten().flatten().map(|entry| entry.path());
    let path =
        descriptors.find(|path| path.read_link().is_ok_and(is_log)).ok_or("no log is open")?;
    let memory = File::open(path)?;
    Ok(Arc::new(Host::attach(&memory, Role::Observer)?))
}

fn logged_bytes(host: &Arc<Host>) -> i64 {
    let size = |stream| {
        let (mut reader, mut end) = (Reader::new(host.clone(), Rank(0), stream), Position::START);
        while let Some(record) = reader.record(end) {
            end = record.end();
        }
        end.0 as i64
    };
    StreamId::all(1).map(size).sum()
}
