//! Reaching a running job from outside: through its memory if it has one host, which works even
//! while it is stopped, and else through its launcher, from any host that sees its directory.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use rustix::event::{PollFd, PollFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use undying_log::{Host, Role, sealed};
use undying_os::process;
use undying_protocol::Rank;
use undying_protocol::control::{AnswerPipe, Report};
use undying_record::Sighting;
use undying_tether::registry::{self, FindError, Listing, Registered};

use crate::error::During;
use crate::job_dir::{CONTACT, CONTACT_FILE};
use crate::wire::network::Contact;
use crate::{Blow, Error, Move, faults, frames, words};

const PATIENCE: Duration = Duration::from_secs(30);

/// Each is answered with a `Result<_, String>`.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// The answer says what was done.
    Move(Move),
    /// The answer is the process that was hit, if any.
    Strike(Blow, Rank),
    /// The answer has a [`Sighting`] for each rank whose host is alive.
    Survey,
}

enum Access {
    Memory(Arc<Host>),
    Launcher(Contact),
}

pub struct RunningJob {
    pub listing: Listing,
    access: Access,
}

impl RunningJob {
    fn by_contact(job_dir: &Path) -> Result<RunningJob, sealed::Error> {
        let mut file = sealed::Reader::open(&job_dir.join(CONTACT_FILE), CONTACT)?;
        Ok(RunningJob { access: Access::Launcher(file.value()?), listing: file.value()? })
    }

    fn open(job: Registered) -> Result<RunningJob, Error> {
        let Some(attached) = job.attach(Role::Observer) else {
            let opened = RunningJob::by_contact(job.listing.job_dir.as_ref());
            return opened.map_err(|error| Error::Host(error.to_string()));
        };
        let host = attached?;
        Ok(RunningJob { listing: job.listing, access: Access::Memory(Arc::new(host)) })
    }

    /// The user's jobs that have a launcher or ranks on this host.
    pub fn all() -> impl Iterator<Item = RunningJob> {
        // A job may end while it is being listed.
        registry::running().into_iter().filter_map(|job| RunningJob::open(job).ok())
    }

    /// The job with this launcher's pid, id or job directory; by default, the one started here.
    pub fn find(name: Option<&str>) -> Result<RunningJob, Error> {
        match registry::find(name) {
            Err(FindError::NoSuchJob(name)) => {
                RunningJob::by_contact(name.as_ref()).map_err(|_| FindError::NoSuchJob(name).into())
            }
            found => RunningJob::open(found?),
        }
    }

    /// A launcher that was killed leaves its contact behind, so that is tried too.
    pub fn in_directory(job_dir: &Path) -> Option<RunningJob> {
        let path: PathBuf = job_dir.canonicalize().ok()?;
        let here = RunningJob::all().find(|job| job.listing.job_dir == path);
        here.or_else(|| RunningJob::by_contact(&path).ok().filter(RunningJob::is_running))
    }

    pub fn is_running(&self) -> bool {
        match &self.access {
            Access::Memory(_) => process::is_alive(self.listing.launcher),
            Access::Launcher(contact) => contact.find().is_ok(),
        }
    }

    pub fn age(&self) -> Duration {
        (UNIX_EPOCH + Duration::from_nanos(self.listing.started_ns)).elapsed().unwrap_or_default()
    }

    fn asking(&self) -> String {
        format!("hear from the launcher of job {}, which may have ended", self.listing.id)
    }

    fn ask<T: DeserializeOwned>(&self, contact: &Contact, request: &Request) -> Result<T, Error> {
        let ask = || {
            let stream = contact.find()?;
            // A move takes as long as its images do.
            stream.set_read_timeout((!matches!(request, Request::Move(_))).then_some(PATIENCE))?;
            frames::write(&stream, request)?;
            frames::read::<Result<T, String>>(&stream)
        };
        ask().during(self.asking())?.map_err(Error::Host)
    }

    /// The ranks as they are now, in order. Those of a host that has just been lost are missing.
    pub fn survey(&self) -> Result<Vec<Sighting>, Error> {
        match &self.access {
            Access::Memory(host) => Ok(undying_record::survey(host, &undying_hosts::this_host())),
            Access::Launcher(contact) => self.ask(contact, &Request::Survey),
        }
    }

    /// Only the agent knows for sure which process is which.
    fn have_agent_strike(
        &self,
        host: &Host,
        blow: Blow,
        rank: Rank,
    ) -> std::io::Result<Option<i32>> {
        let (answer, pipe) = rustix::pipe::pipe()?;
        let (launcher, inode) =
            (process::watch(self.listing.launcher)?, rustix::fs::fstat(&pipe)?.st_ino);
        let answer_to =
            AnswerPipe { pid: process::real_pid(), descriptor: pipe.as_raw_fd(), inode };
        undying_tether::report(host, rank, Report::Strike { blow, answer_to });
        let mut events = [&answer, &launcher].map(|source| PollFd::new(source, PollFlags::IN));
        rustix::event::poll(&mut events, PATIENCE.try_into().ok().as_ref())?;
        if events[0].revents().is_empty() {
            return Err(std::io::Error::other("it does not answer"));
        }
        let mut pid = [0; 4];
        rustix::io::read(&answer, &mut pid)?;
        Ok(Some(i32::from_le_bytes(pid)).filter(|&pid| pid != 0))
    }

    /// Says what was done.
    pub fn strike(&self, blow: Blow, number: u32) -> Result<String, Error> {
        let has_links = !matches!(&self.access, Access::Memory(host) if !host.uses_sockets());
        faults::check(blow, number, self.listing.ranks, has_links)?;
        let rank = Rank(number);
        let hit = match &self.access {
            Access::Memory(host) => {
                self.have_agent_strike(host, blow, rank).during(self.asking())?
            }
            Access::Launcher(contact) => self.ask(contact, &Request::Strike(blow, rank))?,
        };
        let pid = hit.ok_or_else(|| Error::NoVictim(format!("{}:{rank}", blow.target())))?;
        let done = match blow {
            Blow::Kill(victim) => format!("killed {}", words::who(victim, rank, pid)),
            Blow::Pause(victim, _) => format!("paused {}", words::who(victim, rank, pid)),
            Blow::Cut => format!("cut the connections of rank {rank}"),
        };
        Ok(format!("{done} in job {}", self.listing.id))
    }
}

/// Has the launcher of a running job move ranks, and says what it has done.
pub fn migrate(job_dir: &Path, request: Move) -> Result<String, Error> {
    match RunningJob::by_contact(job_dir) {
        Ok(ref job @ RunningJob { access: Access::Launcher(ref contact), .. }) => {
            job.ask(contact, &Request::Move(request))
        }
        Err(error) if !matches!(error.fault, sealed::Fault::Missing) => {
            Err(Error::Host(error.to_string()))
        }
        _ => Err(Error::Host(format!(
            "{job_dir:?} is not the directory of a running job that has several --hosts or a --spare"
        ))),
    }
}
