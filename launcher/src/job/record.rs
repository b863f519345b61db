//! What the job writes down for `undying inspect`. A job that cannot keep a record runs without one.

use undying_protocol::Rank;
use undying_record::format::{self, Event as Note, Manifest};
use undying_record::{Berth, Chronicle, Testimony, monotonic_ns};

use super::Job;
use crate::error::{BROKEN_PIPE, During};
use crate::job_dir::JobDir;
use crate::messages::Down;
use crate::words::{self, say};
use crate::{Error, JobSpec, Transport};

pub(super) fn begin(spec: &JobSpec, job_dir: &JobDir) -> Result<Option<Chronicle>, Error> {
    let manifest = Manifest {
        command: spec.command(),
        directory: std::env::current_dir().unwrap_or_default().into(),
        ranks: spec.ranks,
        host: undying_hosts::this_host(),
        over_sockets: spec.transport == Transport::Tcp,
        recorded: spec.record,
        started_ns: std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
        origin_ns: monotonic_ns(),
        library_dir: spec.toolkit.as_ref().map(|toolkit| toolkit.lib().into()),
    };
    let begun = Chronicle::begin(&job_dir.path, manifest, say);
    match spec.record {
        true => begun.map(Some).during(format!("record the job in {:?}", job_dir.path)),
        false => Ok(begun.ok()),
    }
}

impl Job {
    pub(super) fn note(&mut self, note: Note) {
        if let Some(chronicle) = &mut self.chronicle {
            chronicle.add(note);
        }
    }

    pub(super) fn take_testimony(&mut self, host: usize, testimony: Testimony) {
        match (testimony, &mut self.chronicle) {
            (Testimony::Event(note), Some(chronicle)) => chronicle.add(note),
            (Testimony::LogSize(size), Some(chronicle)) => chronicle.add_log_size(host, size),
            (Testimony::Complaint(text), Some(_)) => self.notice(text),
            (_, None) => {}
        }
    }

    /// Where `host` is to copy the logs of `ranks`, which start there.
    pub(super) fn berth(&mut self, host: usize, ranks: &[Rank]) -> Option<Berth> {
        let chronicle = self.chronicle.as_mut().filter(|_| !ranks.is_empty())?;
        if !self.hosts.are_several() {
            return Some(Berth { folder: format::directory(&self.job_dir.path), origin: None });
        }
        chronicle.add(Note::Placed { host: self.hosts[host].name.clone(), ranks: ranks.to_vec() });
        Some(chronicle.new_share(ranks))
    }

    /// Ends every agent. The record stays if the job did not succeed, or was to be recorded.
    pub(super) fn close_record(&mut self, outcome: &Result<u8, Error>) {
        let code = outcome.as_ref().map_or_else(Error::exit_code, |&code| code);
        let is_kept = self.chronicle.is_some() && (code != 0 || self.record);
        if is_kept {
            if let Err(error) = outcome {
                self.note(Note::Stopped { culprit: None, reason: error.to_string() });
            }
            self.ask(self.hosts.live().map(|host| (host, Down::CloseRecord)).collect());
        }
        let only_host = self.dismiss_agents();
        let Some(chronicle) = self.chronicle.take().filter(|_| is_kept) else { return };
        self.job_dir.keep_originals = true;
        let is_stuck =
            chronicle.finish(code, only_host, |offset, size| self.input.history(offset, size));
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
