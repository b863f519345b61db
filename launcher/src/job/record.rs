//! What the job writes down for `undying inspect`. A job that cannot keep a record runs without one.

use std::sync::Arc;
use std::time::Duration;

use undying_log::Host;
use undying_protocol::Rank;
use undying_protocol::ladder::Rung;
use undying_record::format::{Event, Manifest};
use undying_record::{Chronicle, monotonic_ns};

use super::Job;
use super::ending::BROKEN_PIPE;
use crate::error::During;
use crate::words::{self, say};
use crate::{Error, JobSpec, Transport};

pub(super) fn begin(spec: &JobSpec, host: &Arc<Host>) -> Result<Option<Chronicle>, Error> {
    let manifest = Manifest {
        command: spec.command(),
        directory: std::env::current_dir().unwrap_or_default().into(),
        ranks: spec.ranks,
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        over_sockets: spec.transport == Transport::Tcp,
        recorded: spec.record,
        started_ns: std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
        origin_ns: monotonic_ns(),
        library_dir: spec.toolkit.as_ref().map(|toolkit| toolkit.lib().into()),
    };
    let begun = Chronicle::begin(host.clone(), manifest, say);
    match spec.record {
        true => begun.map(Some).during(format!("record the job in {:?}", host.settings.job_dir)),
        false => Ok(begun.ok()),
    }
}

impl Job {
    pub(super) fn record(&mut self, write: impl FnOnce(&mut Chronicle)) {
        self.chronicle.as_mut().map(write);
    }

    pub(super) fn note(&mut self, event: Event) {
        self.record(|chronicle| chronicle.add(event));
    }

    /// A restart of the whole job is noted when it happens.
    pub(super) fn note_failure(&mut self, rank: Rank, cause: Option<String>, rung: Rung) {
        let snapshot = self.life(rank).snapshot.as_ref().map(|snapshot| snapshot.taken.elapsed());
        let (rung, lost): (u8, Option<Duration>) = match rung {
            Rung::Snapshot => (1, snapshot),
            Rung::Checkpoint => (2, None),
            Rung::Start => (3, Some(self.started.elapsed())),
            Rung::Job | Rung::None => return,
        };
        cause.into_iter().for_each(|cause| self.note(Event::Failed { rank, cause, rung, lost }));
    }

    /// Keeps the record of a job that did not succeed or was to be recorded, and removes any other.
    pub(super) fn close_record(&mut self, outcome: &Result<u8, Error>) {
        let code = outcome.as_ref().map_or_else(Error::exit_code, |&code| code);
        let is_wanted = code != 0 || self.host.settings.record;
        let Some(chronicle) = self.chronicle.take().filter(|_| is_wanted) else { return };
        if let Err(error) = outcome {
            chronicle.add(Event::Stopped { culprit: None, reason: error.to_string() });
        }
        self.job_dir.keep_originals = true;
        let is_stuck = chronicle.finish(code, |offset, size| self.input.history(offset, size));
        if code != BROKEN_PIPE {
            let (path, view) = (&self.job_dir.path, if is_stuck { "stuck" } else { "summary" });
            let here = std::env::current_dir().unwrap_or_default();
            let short = path.strip_prefix(here).ok().filter(|rest| {
                rest.as_os_str().as_encoded_bytes().first().is_some_and(|&first| first != b'-')
            });
            let path = words::quoted(short.unwrap_or(path));
            say(format!("to look inside the job: undying inspect {path} {view}"));
        }
    }
}
