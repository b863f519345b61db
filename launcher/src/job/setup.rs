//! Everything that the launcher makes before the first rank starts.

use std::io;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use undying_protocol::Rank;
use undying_protocol::control::Settings;
use undying_tether::registry::{self, Listing};

use super::{Event, Hosts, Images, Job, Keeper, Lines, Member};
use crate::error::During;
use crate::job_dir::{self, JobDir};
use crate::messages::Briefing;
use crate::streams::{Input, Output};
use crate::wire::handshake;
use crate::{Error, JobSpec, faults, program, spec};

/// Past this many events that the launcher has not dealt with, the agents wait.
const BACKLOG: usize = 64;

fn host_of_rank(spec: &JobSpec) -> Vec<u32> {
    let mut hosts = spec.layout.host_of_rank.clone();
    hosts.resize(spec.ranks as usize, 0);
    hosts
}

/// What is the same on every host.
fn settings(spec: &JobSpec, job_dir: &JobDir) -> io::Result<Settings> {
    Ok(Settings {
        ranks: spec.ranks,
        transport: spec.transport,
        on_divergence: spec.on_divergence,
        secret: handshake::random_key()?,
        started_ns: job_dir.manifest.started_ns,
        cores: spec::cores(),
        record: spec.record,
        images: spec.takes_images(),
        image_interval: spec.checkpoint_every,
        several_hosts: !spec.layout.is_local(),
        ports: spec.network.ports.clone(),
        home_of_rank: host_of_rank(spec),
        job_dir: job_dir.path.clone(),
        ..Settings::default()
    })
}

fn listing(spec: &JobSpec, job_dir: &JobDir) -> Listing {
    Listing {
        id: job_dir::id(&job_dir.manifest),
        launcher: std::process::id() as i32,
        ranks: spec.ranks,
        started_ns: job_dir.manifest.started_ns,
        directory: std::env::current_dir().unwrap_or_default().into(),
        job_dir: job_dir.path.clone().into(),
        command: registry::abridge(&spec.command()),
    }
}

fn ranks_per_host(spec: &JobSpec) -> u32 {
    let mut counts = vec![0; spec.layout.hosts.len().max(1)];
    host_of_rank(spec).into_iter().for_each(|host| counts[host as usize] += 1);
    counts.into_iter().max().unwrap_or(1)
}

fn check(spec: &JobSpec) -> Result<Vec<(usize, Duration)>, Error> {
    spec.programs.iter().try_for_each(program::check)?;
    let has_links = !spec.layout.is_local() || spec.transport == crate::Transport::Tcp;
    for fault in &spec.faults {
        faults::check(fault.blow, fault.rank, spec.ranks, has_links)?;
    }
    faults::hosts_to_strike(spec)
}

impl Member {
    fn new(host: u32, output: Output) -> Member {
        Member {
            host: host as usize,
            standing: Default::default(),
            listener: None,
            output,
            remembered: Default::default(),
            checkpoint: None,
            awaits_line: false,
            image_requests: 0,
            unreplayable_after: None,
        }
    }
}

impl Job {
    /// `old` is the directory of a job that has run before. It is `resumed` if that goes on from a line.
    pub(super) fn new(mut spec: JobSpec, old: Option<JobDir>, resumed: bool) -> Result<Job, Error> {
        let host_faults = check(&spec)?;
        let scratch = spec::scratch(spec.scratch.as_deref())?;
        let is_old = old.is_some();
        let job_dir = old.map_or_else(|| JobDir::create(&spec, &scratch), Ok)?;
        if spec.takes_images() {
            job_dir.store.write_interval(spec.checkpoint_every).during("store the interval")?;
        }
        let mut settings = settings(&spec, &job_dir).during("make the job's secret")?;
        crate::strategies::settle(&spec.strategies, is_old, &mut settings)?;

        let (post, events) = mpsc::sync_channel(BACKLOG);
        let history = spec.history_limit(&scratch);
        let members = (0..).map(Rank).zip(host_of_rank(&spec));
        let members = members
            .map(|(rank, host)| Member::new(host, Output::new(&spec, rank, &scratch, history)));
        let (members, images) = (members.collect(), Images::new(&settings));
        let chronicle = super::record::begin(&spec, &job_dir)?;
        // Each host unpacks a library of its own.
        let toolkit = spec.toolkit.take();
        let briefing = Briefing {
            listing: listing(&spec, &job_dir),
            settings,
            scratch: spec.scratch.as_ref().map(|_| scratch.clone()),
            log_memory: spec.log_memory,
            log_disk: spec.log_disk,
            ranks_per_host: ranks_per_host(&spec),
            launch: spec.launch(),
            hang_timeout: spec.hang_timeout,
            rain: spec.mtbf.map(|mtbf| (mtbf, spec.seed)),
            resumed,
        };
        let (waking, signalled) = (post.clone(), post.clone());
        let mut job = Job {
            build: toolkit.as_ref().map(|toolkit| super::builds::place(&job_dir.path, toolkit)),
            // A full queue wakes the loop just as well.
            stop: crate::signals::catch(move || drop(signalled.try_send(Event::Look)))
                .during("catch signals")?,
            hosts: Hosts::start(&spec, briefing, toolkit, &post)?,
            members,
            events,
            post,
            input: Input::new(&scratch, move || drop(waking.send(Event::Look)))?,
            chronicle,
            job_dir,
            lines: Lines::default(),
            images,
            keeper: Keeper::new(scratch, history.saturating_mul(spec.ranks.into())),
            file_book: Default::default(),
            requests: Default::default(),
            migration: None,
            is_moving: false,
            faults: spec.faults,
            host_faults,
            tally: spec.tally,
            record: spec.record,
            on_divergence: spec.on_divergence,
            began_at: None,
            resumed,
            prologue_diverged: false,
            started: Instant::now(),
            notices: Default::default(),
            restarts: 0,
            must_restart: None,
            stream_error: None,
            prompt_due: None,
            is_released: false,
            late_failure: None,
            ending: None,
        };
        job.await_agents(0).map_err(Error::Host)?;
        job.started = Instant::now();
        Ok(job)
    }
}
