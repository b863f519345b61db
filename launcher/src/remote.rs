//! Asking a running job's launcher to strike. Only it knows for sure which process is which.

use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use undying_log::Role;
use undying_os::process;
use undying_protocol::Rank;
use undying_protocol::control::{AnswerPipe, Report};
use undying_tether::registry;

use crate::error::During;
use crate::{Blow, Error, faults, words};

const PATIENCE: Duration = Duration::from_secs(30);

/// Strikes the job that [`registry::find`] gives for `job`, and says what was done.
pub fn strike(job: Option<&str>, blow: Blow, rank: u32) -> Result<String, Error> {
    let job = registry::find(job)?;
    let host = job.attach(Role::Observer)?;
    faults::check(blow, rank, host.settings.ranks, host.uses_sockets())?;
    let (rank, asking) = (Rank(rank), format!("reach job {}", job.id));

    let (answer, pipe) = rustix::pipe::pipe().during(&asking)?;
    let launcher = process::watch(job.launcher).during(&asking)?;
    let inode = rustix::fs::fstat(&pipe).during(&asking)?.st_ino;
    let answer_to = AnswerPipe { pid: process::real_pid(), descriptor: pipe.as_raw_fd(), inode };
    undying_tether::report(&host, rank, Report::Strike { blow, answer_to });
    let mut events = [&answer, &launcher].map(|source| PollFd::new(source, PollFlags::IN));
    rustix::event::poll(&mut events, PATIENCE.try_into().ok().as_ref()).during(&asking)?;
    if events[0].revents().is_empty() {
        return Err(std::io::Error::other("its launcher does not answer")).during(&asking);
    }
    let mut pid = [0; 4];
    rustix::io::read(&answer, &mut pid).during(&asking)?;
    let done = match (blow, i32::from_le_bytes(pid)) {
        (_, 0) => return Err(Error::NoVictim(format!("{}:{rank}", blow.target()))),
        (Blow::Kill(victim), pid) => format!("killed {}", words::who(victim, rank, pid)),
        (Blow::Pause(victim, _), pid) => format!("paused {}", words::who(victim, rank, pid)),
        (Blow::Cut, _) => format!("cut the connections of rank {rank}"),
    };
    Ok(format!("{done} in job {}", job.id))
}
