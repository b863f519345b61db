//! When the job asks its ranks for durable images.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use signal_hook::consts::SIGTERM;
use undying_checkpoint::cadence::{Cadence, Pressure};
use undying_protocol::Rank;
use undying_protocol::control::Settings;

use super::{Job, Member};
use crate::messages::{Down, ImageCost, Imaging, Phase};
use crate::words::say;

const LOOK: Duration = Duration::from_millis(100);
/// How long a line that somebody is waiting for waits for the ranks to reach an MPI call.
const PATIENCE_FOR_RANKS: Duration = Duration::from_secs(8);

pub(super) struct Images {
    /// `None` unless the job takes images of its own accord.
    cadence: Option<Cadence>,
    looked: Instant,
    /// The ranks that could not be imaged when they were last asked.
    unfit: Vec<Rank>,
    /// The line that the job stops after.
    last: Option<Wanted>,
}

/// A line that is wanted now.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    since: Instant,
    /// The number of the newest line or checkpoint then.
    older: u64,
}

impl Images {
    pub fn new(settings: &Settings) -> Images {
        let now = Instant::now();
        let cadence = settings.images.then(|| Cadence::new(settings.image_interval, now));
        Images { cadence, looked: now, unfit: Vec::new(), last: None }
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.cadence.as_ref().map(|_| self.looked + LOOK)
    }

    pub fn written(&mut self, ImageCost { time, bytes }: ImageCost) {
        self.cadence.iter_mut().for_each(|cadence| cadence.written(time, bytes));
    }

    pub fn line_committed(&mut self) {
        self.cadence.iter_mut().for_each(|cadence| cadence.committed(Instant::now()));
    }
}

impl Member {
    fn imaging(&self) -> Imaging {
        let has_heard = self.standing.image_requests == self.image_requests;
        if has_heard { self.standing.imaging } else { Imaging::Asked }
    }
}

impl Job {
    /// A line follows once every rank has an image.
    fn ask_for_images(&mut self) {
        // While one rank cannot be imaged, the others' images would be of no use.
        let unfit = &self.images.unfit;
        let is_wanted = |rank: &Rank| unfit.is_empty() || unfit.contains(rank);
        for host in self.hosts.live() {
            self.hosts[host]
                .tell(Down::WantImages(self.ranks_on(host).filter(is_wanted).collect()));
        }
        for rank in self.ranks().filter(is_wanted) {
            self.members[rank.index()].image_requests += 1;
        }
    }

    fn some_rank_is(&self, state: Imaging) -> bool {
        self.members.iter().any(|member| member.imaging() == state)
    }

    /// Call at each turn of the loop.
    pub(super) fn ask_for_images_if_due(&mut self) {
        let now = Instant::now();
        self.images.looked = now;
        let Some(cadence) = self.images.cadence.as_ref().filter(|_| self.images.last.is_none())
        else {
            return;
        };
        let calm = Pressure { held: 0, log_memory: 0, log_disk: 0 };
        let pressures = self.hosts.live().filter_map(|host| self.hosts[host].pressure);
        if pressures.chain([calm]).any(|pressure| cadence.is_due(now, || pressure))
            && !self.lines.is_committing()
            && self.members.iter().all(|member| member.imaging() == Imaging::Idle)
        {
            self.images.cadence.iter_mut().for_each(|cadence| cadence.asked(now));
            self.ask_for_images();
        }
    }

    pub(super) fn image_has_moved_on(&mut self, rank: Rank) {
        let index = self.images.unfit.iter().position(|&unfit| unfit == rank);
        if let Some(index) = index.filter(|_| self.member(rank).imaging() == Imaging::Writing) {
            self.images.unfit.swap_remove(index);
            if self.images.unfit.is_empty() {
                self.ask_for_images();
            }
        }
    }

    pub(super) fn image_declined(&mut self, rank: Rank) {
        if !self.images.unfit.contains(&rank) {
            self.images.unfit.push(rank);
        }
        self.images.cadence.iter_mut().for_each(|cadence| cadence.failed(Instant::now()));
        self.hosts.tell_all(Down::DropImages);
    }

    pub(super) fn want_line(&mut self) -> Wanted {
        self.images.unfit.clear();
        self.ask_for_images();
        Wanted { since: Instant::now(), older: self.lines.last_number }
    }

    /// Whether the line is still to be expected.
    pub(super) fn is_coming(&self, Wanted { since, older }: Wanted) -> bool {
        let is_committed = self.lines.committed.last().is_some_and(|&(line, _)| line > older);
        let is_under_way = match self.some_rank_is(Imaging::Asked) {
            true => since.elapsed() < PATIENCE_FOR_RANKS,
            false => self.some_rank_is(Imaging::Writing) || self.lines.is_committing(),
        };
        let is_running = |member: &Member| member.standing.phase == Phase::Running;
        !is_committed && is_under_way && self.members.iter().all(is_running)
    }

    /// Whether the job should run on for a last line, although it has got `signal`.
    pub(super) fn awaits_last_line(&mut self, signal: i32) -> bool {
        if signal != SIGTERM || self.images.cadence.is_none() || self.ending.is_some() {
            return false;
        }
        if self.images.last.is_none() {
            say("got SIGTERM; committing a last line of images");
            self.hosts.tell_all(Down::Terminating);
            self.images.last = Some(self.want_line());
        }
        let goes_on = self.images.last.is_some_and(|last| self.is_coming(last));
        self.stop.reprieved.store(goes_on, SeqCst);
        goes_on
    }
}
