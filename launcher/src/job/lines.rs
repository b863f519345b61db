//! Lines: one checkpoint of each rank, committed together so that the whole job can go on from them.
//!
//! Ranks checkpoint at their own pace. When each has a new one, every host cuts its log and stores
//! its part, and a thread joins the parts, all while the ranks run on.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use undying_checkpoint::store::{Line, Streams};
use undying_log::archive::Run;
use undying_os::fail_point;
use undying_protocol::endpoint::Place;
use undying_protocol::stream::StreamId;
use undying_protocol::{Position, Rank};
use undying_record::format::Event as Note;

use super::commit::Commit;
use super::{Event, Job};
use crate::messages::{Cut, Down, Part};

const KEPT_LINES: usize = 2;

/// A checkpoint that is in the store.
pub(super) struct Offer {
    pub serial: u64,
    pub place: Place,
    pub streams: Streams,
    pub is_image: bool,
}

/// One for each rank.
#[derive(Clone, Default)]
pub(super) struct Offers(pub Vec<Arc<Offer>>);

impl Offers {
    /// What a line holds of a stream. With no checkpoints, that is the job's start.
    pub fn between(&self, sender: Rank, receiver: Rank) -> Range<Position> {
        let peer = |of: Rank, at: Rank| Some(&self.0.get(of.index())?.place.peers[at.index()]);
        let places = peer(sender, receiver).zip(peer(receiver, sender));
        places.map_or(Position::START..Position::START, |(ours, theirs)| ours.between(theirs))
    }
}

struct Committing {
    generation: u64,
    offers: Offers,
    /// The hosts that have yet to cut, and to store their parts.
    uncut: BTreeSet<usize>,
    unwritten: BTreeSet<usize>,
    parts: BTreeMap<usize, Result<Part, String>>,
}

#[derive(Default)]
pub(super) struct Lines {
    /// Oldest first.
    pub committed: Vec<(u64, Line)>,
    /// The checkpoints of the last of them.
    pub base: Offers,
    committing: Option<Committing>,
    /// The last number given to a checkpoint or a generation.
    pub last_number: u64,
    /// The stored prologue of this run of the job, once there is one.
    pub prologue: Option<u64>,
}

impl Lines {
    pub fn is_committing(&self) -> bool {
        self.committing.is_some()
    }

    pub fn is_in_base(&self, rank: Rank, serial: u64) -> bool {
        self.base.0.get(rank.index()).is_some_and(|offer| offer.serial == serial)
    }

    /// The checkpoints of `rank` that some line needs.
    fn serials(&self, rank: Rank) -> impl Iterator<Item = u64> {
        let committed =
            self.committed.iter().map(move |(_, line)| line.members[rank.index()].serial);
        committed.chain(self.committing.iter().map(move |it| it.offers.0[rank.index()].serial))
    }
}

impl Job {
    pub(super) fn checkpointed(&mut self, rank: Rank, serial: u64, place: Place, is_image: bool) {
        self.lines.last_number = self.lines.last_number.max(serial);
        let member = self.member(rank);
        let streams = std::mem::take(&mut member.remembered);
        member.awaits_line = true;
        let old = member.checkpoint.replace(Arc::new(Offer { serial, place, streams, is_image }));
        if let Some(old) = old.filter(|old| self.lines.serials(rank).all(|it| it != old.serial)) {
            let _ = fs::remove_file(self.job_dir.store.checkpoint(rank, old.serial));
        }
        self.tell_host_of(rank, Down::Noted { rank, serial });
        self.advance_lines();
    }

    pub(super) fn mark_unreplayable(&mut self, rank: Rank) {
        self.member(rank).unreplayable_after = Some(self.lines.last_number);
    }

    /// Begins the next line, if every rank is ready for it.
    pub(super) fn advance_lines(&mut self) {
        let is_ready = |member: &super::Member| {
            member.awaits_line && !member.standing.finalized && self.hosts[member.host].is_live()
        };
        if !(self.lines.is_committing() || self.is_moving || self.must_restart.is_some())
            && self.members.iter().all(is_ready)
        {
            self.begin_commit();
        }
    }

    pub(super) fn await_commit(&mut self) {
        while self.lines.is_committing() {
            self.hear(None);
        }
    }

    fn part_path(&self, generation: u64, host: usize) -> PathBuf {
        self.job_dir.store.lines().join(format!("part-{generation}-{host}"))
    }

    fn begin_commit(&mut self) {
        self.lines.last_number += 1;
        let generation = self.lines.last_number;
        self.members.iter_mut().for_each(|member| member.awaits_line = false);
        let offers = Offers(self.members.iter().filter_map(|it| it.checkpoint.clone()).collect());
        let begun = fs::create_dir_all(self.job_dir.store.lines())
            .and_then(|()| undying_undo::begin(&self.job_dir.path, generation));
        if let Err(error) = begun {
            return self.abandon_commit(generation, &error);
        }
        self.keeper.begin_chapter();
        for host in self.hosts.live() {
            let pairs = self.ranks_on(host).flat_map(|it| self.ranks().map(move |peer| (it, peer)));
            let in_transit = pairs.filter_map(|(owner, peer)| {
                let Range { start, end } = offers.between(owner, peer);
                (end > Position::START)
                    .then_some((Run { owner, stream: StreamId::To(peer), start }, end))
            });
            self.hosts[host].tell(Down::Cut(Box::new(Cut {
                generation,
                with_prologue: self.lines.prologue.is_none(),
                part: self.part_path(generation, host),
                checkpoints: self
                    .ranks_on(host)
                    .map(|it| (it, offers.0[it.index()].serial))
                    .collect(),
                in_transit: in_transit.collect(),
            })));
        }
        let (uncut, unwritten) = (self.hosts.live().collect(), self.hosts.live().collect());
        let parts = BTreeMap::new();
        self.lines.committing = Some(Committing { generation, offers, uncut, unwritten, parts });
    }

    pub(super) fn host_has_cut(&mut self, host: usize) {
        let is_last = |it: &mut Committing| it.uncut.remove(&host) && it.uncut.is_empty();
        if self.lines.committing.as_mut().is_some_and(is_last) {
            self.hosts.tell_all(Down::Uncut);
        }
    }

    pub(super) fn take_part(&mut self, host: usize, part: Result<Part, String>) {
        let Some(committing) = &mut self.lines.committing else { return };
        if !committing.unwritten.remove(&host) {
            return;
        }
        committing.parts.insert(host, part);
        if committing.unwritten.is_empty()
            && let Err(error) = self.join_parts()
        {
            self.end_commit(Err(error));
        }
    }

    fn join_parts(&mut self) -> io::Result<()> {
        let committing = self.lines.committing.as_mut().expect("its parts have come");
        let (generation, offers) = (committing.generation, committing.offers.clone());
        let parts = std::mem::take(&mut committing.parts).into_iter();
        let parts = parts.map(|(host, part)| Ok((self.part_path(generation, host), part?)));
        let keys =
            self.members.iter().map(|member| member.standing.joined.map(|it| it.journal_key));
        let commit = Commit {
            build: self.build.clone().filter(|_| offers.0.iter().any(|offer| offer.is_image)),
            parts: parts.collect::<Result<_, String>>().map_err(io::Error::other)?,
            store: self.job_dir.store.clone(),
            job: self.job_dir.manifest.started_ns,
            generation,
            offers,
            journal_keys: keys.map(Option::unwrap_or_default).collect(),
            prologue: self.lines.prologue,
            input: self.input.so_far(),
        };
        let post = self.post.clone();
        let write = move || drop(post.send(Event::LineWritten(commit.write())));
        std::thread::Builder::new().spawn(write).map(drop)
    }

    pub(super) fn end_commit(&mut self, outcome: io::Result<Line>) {
        let Committing { generation, offers, .. } = self.lines.committing.take().expect("it began");
        match outcome {
            Ok(line) => {
                (self.lines.prologue, self.lines.base) = (Some(line.prologue), offers);
                self.lines.committed.push((generation, line));
                self.note(Note::LineCommitted { generation });
                // The job is getting somewhere, so earlier restarts no longer count against it.
                self.restarts = 0;
                self.images.line_committed();
                self.keeper.keep_last_chapter();
                for member in &mut self.members {
                    member.unreplayable_after.take_if(|after| *after < generation);
                }
                self.renew_holds();
                self.delete_old_lines();
                fail_point::reach("line-replaced");
                self.sweep_store(false);
            }
            Err(error) => self.abandon_commit(generation, &error),
        }
        self.hosts.tell_all(Down::LineEnded);
        self.hosts
            .live()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|it| self.hosts[it].pressure = None);
    }

    fn abandon_commit(&mut self, generation: u64, error: &io::Error) {
        self.notice(format!(
            "a line of checkpoints was not committed: {error}; the last one still stands"
        ));
        self.delete_line(generation);
        self.sweep_store(false);
    }

    pub(super) fn delete_old_lines(&mut self) {
        while self.lines.committed.len() > KEPT_LINES {
            let (oldest, _) = self.lines.committed.remove(0);
            self.delete_line(oldest);
        }
    }

    pub(super) fn delete_line(&mut self, generation: u64) {
        let _ = fs::remove_file(self.job_dir.store.line(generation));
        self.hosts.tell_all(Down::Forget(generation));
        let _ = undying_undo::forget(&self.job_dir.path, generation);
    }

    /// Removes the files that nothing refers to. Unless the job `is_stopped`, a checkpoint that is
    /// newer than a rank's newest may be on its way here.
    pub(super) fn sweep_store(&self, is_stopped: bool) {
        let store = &self.job_dir.store;
        let mut needed: HashSet<PathBuf> = HashSet::new();
        for (generation, line) in &self.lines.committed {
            needed.extend([store.line(*generation), store.prologue(line.prologue)]);
        }
        let newest = |rank: Rank| Some(self.members.get(rank.index())?.checkpoint.as_ref()?.serial);
        for rank in self.ranks() {
            let serials = self.lines.serials(rank).chain(newest(rank));
            needed.extend(serials.map(|serial| store.checkpoint(rank, serial)));
            needed.extend([store.draft(rank), store.image_draft(rank)]);
        }
        let is_on_its_way = |path: &PathBuf| {
            let named = undying_checkpoint::store::parse_checkpoint_path(path);
            !is_stopped && named.is_some_and(|(rank, serial)| Some(serial) > newest(rank))
        };
        let entries = [store.lines(), store.checkpoints()].into_iter().flat_map(fs::read_dir);
        let paths = entries.flatten().flatten().map(|entry| entry.path());
        for path in paths.filter(|path| !needed.contains(path) && !is_on_its_way(path)) {
            let _ = fs::remove_file(path);
        }
    }
}
