//! `--timeout`.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use signal_hook::consts::SIGTERM;

use crate::Error;
use crate::words::{self, say};

/// As `timeout` has it.
const TIMED_OUT: u8 = 124;

/// Runs a job, and at the limit stops it as a scheduler would, so that it can be resumed.
pub fn within(
    limit: Option<Duration>,
    job: impl FnOnce() -> Result<u8, Error>,
) -> Result<u8, Error> {
    let Some(limit) = limit else { return job() };
    let (running, ended) = mpsc::channel::<()>();
    let timer = std::thread::spawn(move || {
        let has_expired = ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout);
        if has_expired {
            say(format!("the job has reached its time limit of {}", words::duration(limit)));
            let _ = signal_hook::low_level::raise(SIGTERM);
        }
        has_expired
    });
    let outcome = job();
    drop(running);
    let has_expired = timer.join().unwrap_or(false);
    outcome.map(|code| if has_expired && code != 0 { TIMED_OUT } else { code })
}
