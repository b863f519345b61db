//! Starting a host's processes, with what a PMI client looks for.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use rustix::io::FdFlags;
use undying_os::process;
use undying_protocol::Rank;
use undying_protocol::launch::program_of;

use super::files;
use crate::native::messages::{Assignment, News};
use crate::rollback::LocalRollback;

/// An enclosing launcher's, which would mislead a client.
const STALE: [&str; 4] = ["PMI_", "PMIX_", "MPI_LOCAL", undying_tether::VARIABLE];

pub enum Door {
    Socket(OwnedFd),
    /// Several ranks each need a connection of their own.
    Port(TcpListener),
}

pub struct Launched {
    pub process: u32,
    pub child: Child,
    pub door: Door,
}

fn launch(assignment: &Assignment, local_index: usize) -> io::Result<Launched> {
    let (process, each) = (assignment.processes[local_index], assignment.ranks_per_process);
    let mut command = undying_tether::rank_command(&assignment.launch, Rank(process), local_index)?;
    let own: Vec<_> =
        command.get_envs().flat_map(|(name, it)| Some((name.to_owned(), it?.to_owned()))).collect();
    let is_fresh = |(name, _): &&(std::ffi::OsString, _)| {
        !STALE.iter().any(|stale| name.as_encoded_bytes().starts_with(stale.as_bytes()))
    };
    command.env_clear().envs(assignment.environment.iter().filter(is_fresh).cloned()).envs(own);

    let local_ranks = assignment.processes.len() as u32 * each;
    let mut numbers =
        vec![("PMI_SIZE", assignment.job_size * each), ("MPI_LOCALNRANKS", local_ranks)];
    let (door, _inherited) = if each == 1 {
        let (ours, theirs) = UnixStream::pair()?;
        rustix::io::fcntl_setfd(&theirs, FdFlags::empty())?;
        numbers.extend([("PMI_FD", theirs.as_raw_fd() as u32), ("PMI_RANK", process)]);
        numbers.push(("MPI_LOCALRANKID", local_index as u32));
        (Door::Socket(ours.into()), Some(theirs))
    } else {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        command.env("PMI_PORT", listener.local_addr()?.to_string());
        numbers.push(("PMI_ID", process));
        (Door::Port(listener), None)
    };
    command.envs(numbers.into_iter().map(|(name, number)| (name, number.to_string())));
    command.stdin(if process == 0 { Stdio::piped() } else { Stdio::null() });
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(Launched { process, child: process::tie_to_this_thread(&mut command).spawn()?, door })
}

/// An error reads on from "host NAME", here and below.
fn enter(Assignment { directory, job_dir, started_ns, .. }: &Assignment) -> Result<(), String> {
    std::env::set_current_dir(directory).map_err(|error| {
        format!("cannot enter the directory {directory:?}: {error}; run the job from a shared one")
    })?;
    crate::job_dir::check_visible(job_dir.as_ref(), *started_ns)
}

/// Gets the host ready for its processes, and says how that went.
pub fn prepare(assignment: &Assignment) -> News {
    if let Err(why) = enter(assignment) {
        return News::CannotStart(why);
    }
    let outcome = assignment.rollback.as_ref().map_or(Ok(None), LocalRollback::carry_out);
    outcome.map_or_else(News::CannotRollBack, News::Ready)
}

pub fn all(assignment: Assignment) -> Result<Receiver<Result<Launched, String>>, String> {
    crate::spec::raise_open_files();
    let without_thread = |error| format!("cannot start a thread: {error}");
    let keeper = files::Keeper::start(assignment.job_dir.as_ref()).map_err(without_thread)?;
    let (sender, launched) = mpsc::channel();
    let parent = move || {
        keeper.cover_this_thread();
        for (local_index, &process) in assignment.processes.iter().enumerate() {
            let program = &program_of(&assignment.launch.programs, Rank(process)).1.executable;
            let outcome = launch(&assignment, local_index);
            let _ = sender.send(
                outcome
                    .map_err(|error| format!("cannot run {program:?} as rank {process}: {error}")),
            );
        }
        drop(sender);
        // The processes are tied to this thread.
        loop {
            thread::park();
        }
    };
    thread::Builder::new().spawn(parent).map_err(without_thread)?;
    Ok(launched)
}
