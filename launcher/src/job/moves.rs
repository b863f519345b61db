//! Starting ranks on another host from the last committed line, while the others run on.

use std::collections::{BTreeSet, HashMap};

use undying_protocol::Rank;
use undying_protocol::stream::StreamId;
use undying_protocol::trim::RecoveryPoint;
use undying_record::format::Event as Note;

use super::Job;
use crate::messages::{Arrival, Cause, Channel, Down, LineFiles, Newcomer, Saved, Standing};
use crate::rollback::has_background_process;

/// Ranks in order, each with the host that it goes to.
pub(super) type Moves = [(Rank, usize)];

fn ranks_of(moves: &Moves) -> Vec<Rank> {
    moves.iter().map(|&(rank, _)| rank).collect()
}

impl Job {
    /// What a rank's log must keep so that it, or a peer, can go back to the line without the other.
    fn hold_of(&self, rank: Rank) -> RecoveryPoint {
        let is_leaving = |rank| self.migration.as_ref().is_some_and(|it| it.takes(rank));
        let host = |rank: Rank| self.members[rank.index()].host;
        let may_part =
            |&peer: &Rank| host(peer) != host(rank) || is_leaving(peer) != is_leaving(rank);
        let needs = self.ranks().filter(may_part).flat_map(|peer| {
            let start = |sender, receiver| self.lines.base.between(sender, receiver).start;
            [(StreamId::To(peer), start(rank, peer)), (StreamId::From(peer), start(peer, rank))]
        });
        RecoveryPoint { needs: needs.collect() }
    }

    pub(super) fn renew_holds(&self) {
        for host in self.hosts.live().filter(|_| self.hosts.are_several()) {
            let holds = self.ranks_on(host).map(|rank| (rank, self.hold_of(rank)));
            self.hosts[host].tell(Down::Hold(holds.collect()));
        }
    }

    /// Ranks spin only while each has a core, so every host must know who else wants its cores.
    pub(super) fn count_strangers(&self) {
        let mut totals: HashMap<&str, u64> = HashMap::new();
        self.members
            .iter()
            .for_each(|it| *totals.entry(&self.hosts[it.host].machine).or_default() += 1);
        for host in self.hosts.live().filter(|_| self.hosts.are_several()) {
            let total = totals.get(&*self.hosts[host].machine).unwrap_or(&0);
            self.hosts[host].tell(Down::Strangers(total - self.ranks_on(host).count() as u64));
        }
    }

    /// Sets the launcher's own view of `ranks` back to the line, and says how they start from it.
    pub(super) fn arrival(&mut self, host: usize, ranks: &[Rank], cause: Cause) -> Down {
        let berth = self.berth(host, ranks);
        let line = self.lines.committed.last();
        let mut newcomers = Vec::new();
        for &rank in ranks {
            let (hold, member) = (self.hold_of(rank), &mut self.members[rank.index()]);
            let joined = member.standing.joined;
            member.standing = Standing { joined, ..Standing::default() };
            member.checkpoint = self.lines.base.0.get(rank.index()).cloned();
            (member.awaits_line, member.image_requests, member.listener) = (false, 0, None);
            let saved = line.map(|(_, line)| &line.members[rank.index()]).map(|member| Saved {
                serial: member.serial,
                marks: member.streams.marks,
                prologue_ends: member.prologue_ends.clone(),
            });
            newcomers.push(Newcomer { rank, joined, saved, hold });
        }
        Down::Arrive(Box::new(Arrival {
            cause,
            ranks: newcomers,
            line: line.map(|(generation, line)| LineFiles {
                generation: *generation,
                prologue: line.prologue,
            }),
            faults: self.faults.clone(),
            elapsed: self.started.elapsed(),
            last_serial: self.lines.last_number,
            berth,
        }))
    }

    /// Completes "from …".
    pub(super) fn base_name(&self) -> &'static str {
        if self.lines.committed.is_empty() { "the start" } else { "the last committed line" }
    }

    /// The streams between the ranks that stay on `host` and those that move.
    pub(super) fn channels(&self, host: usize, moves: &Moves) -> Vec<Channel> {
        let stays = |rank: &Rank| moves.binary_search_by_key(rank, |&(rank, _)| rank).is_err();
        let channel = |staying, moving| Channel {
            staying,
            moving,
            resend_from: self.lines.base.between(staying, moving).end,
            salvage_from: self.lines.base.between(moving, staying).start,
        };
        let staying = self.ranks_on(host).filter(stays);
        staying.flat_map(|it| moves.iter().map(move |&(moving, _)| channel(it, moving))).collect()
    }

    /// Whether a replay from the line can bring each of these ranks to where it is now.
    pub(super) fn check_replays(&self, moves: &Moves) -> Result<(), String> {
        if !self.lines.committed.is_empty() {
            self.job_dir.why_tied_to_start().map_or(Ok(()), Err)?;
        }
        let is_unsound = |&&(rank, _): &&(Rank, _)| {
            let member = &self.members[rank.index()];
            member.unreplayable_after.is_some()
                || member.standing.acted_early
                || has_background_process(&self.job_dir.path, rank)
        };
        match moves.iter().find(is_unsound) {
            Some((rank, _)) => {
                Err(format!("rank {rank} has done something that cannot be replayed"))
            }
            None => self.keeper.check(),
        }
    }

    /// A host that is lost meanwhile counts only if it is needed.
    pub(super) fn require(&mut self, orders: Vec<(usize, Down)>) -> Result<(), String> {
        let silent = self.demand(orders)?;
        match silent.iter().find(|&&host| self.ranks_on(host).next().is_some()) {
            _ if !silent.is_empty() && self.ending.is_some() => Err("the job has failed".into()),
            Some(&host) => Err(format!("host {} was lost too", self.hosts[host].name)),
            None => Ok(()),
        }
    }

    /// The ranks have no process any more, and no line is being committed. If this fails, only a
    /// restart of the whole job can bring them back.
    pub(super) fn move_ranks(&mut self, moves: &Moves, why: &str) -> Result<(), String> {
        self.check_replays(moves)?;
        let (rung, lost) = match self.lines.committed.is_empty() {
            true => (3, Some(self.started.elapsed())),
            false => (2, None),
        };
        for &(rank, _) in moves {
            self.note(Note::Failed { rank, cause: format!("rank {rank}: {why}"), rung, lost });
        }
        let (ranks, folder) = (ranks_of(moves), self.job_dir.store.lines());
        // The names are new each time, since another host may have cached what an old one was.
        self.lines.last_number += 1;
        let number = self.lines.last_number;
        let (kept, salvage) = (folder.join(format!("kept-{number}")), |host| {
            folder.join(format!("salvage-{number}-{host}"))
        });
        std::fs::create_dir_all(&folder)
            .map_err(|error| format!("{folder:?} cannot be made: {error}"))?;
        let fence = |host| {
            let (ranks, channels) = (ranks.clone(), self.channels(host, moves));
            (host, Down::Fence { ranks, channels, salvage: salvage(host) })
        };
        self.require(self.hosts.live().map(fence).collect())?;
        (self.keeper.hand_over(&ranks, &kept))
            .map_err(|error| format!("{kept:?} cannot be written: {error}"))?;

        let cause = Cause::Moved { kept, salvage: self.hosts.live().map(salvage).collect() };
        moves.iter().for_each(|&(rank, host)| self.member(rank).host = host);
        let targets: BTreeSet<_> = moves.iter().map(|&(_, host)| host).collect();
        let arrive = |host: usize| {
            self.hosts[host].is_spare = false;
            let theirs: Vec<_> = moves.iter().copied().filter(|&(_, it)| it == host).collect();
            (host, self.arrival(host, &ranks_of(&theirs), cause.clone()))
        };
        let arrivals = targets.into_iter().map(arrive).collect();
        let outcome = self.require(arrivals);
        self.count_strangers();
        self.sweep_store(false);
        outcome
    }
}
