//! What the job writes down for `undying inspect`. A job that cannot keep a record runs without one.

use std::sync::Arc;
use std::time::Duration;

use undying_log::Host;
use undying_protocol::Rank;
use undying_protocol::ladder::Rung;
use undying_record::format::{Event, Manifest};
use undying_record::{Chronicle, monotonic_ns};

use super::Agent;
use crate::error::During;
use crate::messages::Briefing;
use crate::words::say;
use crate::{Error, Toolkit, Transport};

pub(super) fn begin(
    briefing: &Briefing,
    toolkit: Option<&Toolkit>,
    host: &Arc<Host>,
) -> Result<Option<Chronicle>, Error> {
    let settings = &host.settings;
    if settings.several_hosts {
        return Ok(None);
    }
    let manifest = Manifest {
        command: briefing.command.clone(),
        directory: std::env::current_dir().unwrap_or_default().into(),
        ranks: settings.ranks,
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        over_sockets: settings.transport == Transport::Tcp,
        recorded: settings.record,
        started_ns: std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
        origin_ns: monotonic_ns(),
        library_dir: toolkit.map(|toolkit| toolkit.lib().into()),
    };
    let begun = Chronicle::begin(host.clone(), manifest, say);
    match settings.record {
        true => begun.map(Some).during(format!("record the job in {:?}", host.settings.job_dir)),
        false => Ok(begun.ok()),
    }
}

impl Agent {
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
}
