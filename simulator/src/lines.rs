//! Checkpoints, and lines of them: what the launcher stores, and how a job goes back to it.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use undying_protocol::custody::Mark;
use undying_protocol::endpoint::{PeerPlace, Place};
use undying_protocol::ledger::Ledger;
use undying_protocol::stream::StreamId;
use undying_protocol::trim::RecoveryPoint;
use undying_protocol::{Position, Rank};

use crate::Count;
use crate::channels::User;
use crate::hosts::{HostId, STREAMS};
use crate::machine::Actor;
use crate::oracle::History;
use crate::program::Program;
use crate::streams::Stream;
use crate::world::{Life, World};

pub struct Checkpoint {
    place: Place,
    program: Program,
    user: User,
    /// What the rank had released.
    history: History,
}

impl Checkpoint {
    pub fn recovery_point(&self) -> RecoveryPoint {
        RecoveryPoint { needs: self.place.positions(PeerPlace::unreceived) }
    }
}

#[derive(Clone)]
pub struct Line {
    members: Vec<Rc<Checkpoint>>,
    streams: Vec<(Rank, StreamId, Stream)>,
    prologue_ends: Vec<(Rank, StreamId, Position)>,
}

/// A line that some hosts have not cut yet.
pub struct Cutting {
    members: Vec<Rc<Checkpoint>>,
    uncut: Vec<HostId>,
    ends: FxHashMap<(Rank, StreamId), Position>,
}

impl World {
    /// The program has called `undying_restore`.
    pub fn end_prologue(&mut self, rank: Rank) {
        let (machine, member) = (&self.machine, &mut self.members[rank.index()]);
        let Life::Running(process) = &mut member.life else { return };
        let (board, endpoint) = (machine.board(rank), &mut process.endpoint);
        if endpoint.medium.before_jump {
            let checkpoint = member.checkpoint.as_ref().expect("the rung needs one");
            endpoint.check_nothing_is_missing();
            endpoint.medium.before_jump = false;
            endpoint.jump(&checkpoint.place);
            (process.program, process.user) = (checkpoint.program.clone(), checkpoint.user.clone());
        } else if !board.prologue_ended.get() {
            if !board.from_line.get() && endpoint.place().is_none() {
                return machine.violate(format!("rank {rank} is busy at the end of its prologue"));
            }
            for (stream, end) in endpoint.prologue_ends() {
                machine.mark(rank, stream, |marks| marks.prologue_end = end);
            }
            board.prologue_ended.set(machine.may_write());
        }
    }

    /// The program has called `undying_checkpoint`.
    pub fn checkpoint(&mut self, rank: Rank) {
        let (machine, member) = (&self.machine, &mut self.members[rank.index()]);
        let Life::Running(process) = &mut member.life else { return };
        let Some(place) = process.endpoint.place().filter(|_| machine.may_write()) else { return };
        machine.note(Count::Checkpoints, rank);
        let program = process.program.clone();
        let history = History {
            events: member.history.events[..program.events].to_vec(),
            ..History::default()
        };
        let checkpoint = Checkpoint { place, program, user: process.user.stored(), history };
        let point = checkpoint.recovery_point();
        (member.checkpoint, member.awaits_line) = (Some(checkpoint.into()), true);
        machine.as_agent(|| {
            if member.snapshot.is_none() {
                machine.set_recovery_point(rank, &point);
            }
        });
        self.machine.as_agent(|| self.hold_for_lines(rank));
    }

    /// Holds the log for the rank's checkpoints that no line has stored yet.
    fn hold_for_lines(&self, rank: Rank) {
        let member = &self.members[rank.index()];
        let in_cut = self.cutting.as_ref().map(|cutting| &cutting.members[rank.index()]);
        let oldest = in_cut.or(member.checkpoint.as_ref().filter(|_| member.awaits_line));
        for stream in StreamId::all(self.plan.ranks) {
            self.machine.mark(rank, stream, |marks| marks.durable = None);
        }
        for (stream, position) in oldest.into_iter().flat_map(|it| it.recovery_point().needs) {
            self.machine.mark(rank, stream, |marks| marks.durable = Some(position));
        }
    }

    /// Begins a line, if every rank has a new checkpoint.
    pub fn begin_cut(&mut self) {
        if self.cutting.is_some() || !self.members.iter().all(|member| member.awaits_line) {
            return;
        }
        self.members.iter_mut().for_each(|member| member.awaits_line = false);
        let members = self.members.iter().filter_map(|member| member.checkpoint.clone()).collect();
        let uncut = self.machine.map.in_use();
        self.cutting = Some(Cutting { members, uncut, ends: FxHashMap::default() });
        while !self.plan.hosts_may_fail && self.advance_cut() {}
    }

    /// Has one more host cut its log, or stores the line. False if neither can be done.
    pub fn advance_cut(&mut self) -> bool {
        let (machine, Some(cutting)) = (self.machine.clone(), &mut self.cutting) else {
            return false;
        };
        if !cutting.uncut.is_empty() {
            let reached = cutting.uncut.pop_if(|host| machine.map.is_reachable(*host));
            let Some(host) = reached else { return false };
            machine.map.hosts.borrow_mut()[host].is_cutting = true;
            cutting.ends.extend(machine.cut_determinants(host));
            return true;
        }
        match self.cutting.as_ref().and_then(|cutting| self.cut_line(cutting)) {
            Some(line) => self.commit(line),
            None if self.has_waived => {}
            None => machine.violate("the log that a line needs was trimmed".into()),
        }
        self.abandon_cut();
        true
    }

    pub fn abandon_cut(&mut self) {
        if self.cutting.take().is_some() {
            self.machine.map.hosts.borrow_mut().iter_mut().for_each(|it| it.is_cutting = false);
            self.ring_all(Actor::Daemon);
            Rank::all(self.plan.ranks).for_each(|rank| self.hold_for_lines(rank));
        }
    }

    fn commit(&mut self, line: Line) {
        self.machine.note(Count::Lines, ());
        for (owner, id, stream) in &line.streams {
            if let StreamId::To(peer) = *id {
                self.machine.line_starts.borrow_mut().insert((*owner, peer), stream.trimmed);
            }
        }
        for (member, checkpoint) in self.members.iter_mut().zip(&line.members) {
            member.history.show(checkpoint.history.progress());
        }
        self.line = Some(line);
    }

    fn cut_line(&self, Cutting { members, ends, .. }: &Cutting) -> Option<Line> {
        let (mut streams, mut prologue_ends) = (Vec::new(), Vec::new());
        let ranks = || Rank::all(self.plan.ranks).zip(members.iter().map(|member| &member.place));
        for (owner, place) in ranks() {
            let messages = ranks().map(|(peer, theirs)| {
                let range = place.peers[peer.index()].between(&theirs.peers[owner.index()]);
                (StreamId::To(peer), range)
            });
            let determinants =
                [(StreamId::Outcomes, place.outcomes), (StreamId::Matches, place.matches)]
                    .map(|(stream, start)| (stream, start..ends[&(owner, stream)]));
            for (stream, range) in messages.chain(determinants) {
                streams.push((owner, stream, self.excerpt(owner, stream, range)?));
            }
            let end = |stream| (owner, stream, self.machine.prologue_end(owner, stream));
            prologue_ends.extend(StreamId::all(self.plan.ranks).map(end));
        }
        Some(Line { members: members.clone(), streams, prologue_ends })
    }

    /// A copy of a stream in which only its prologue and `range` can be read.
    fn excerpt(&self, owner: Rank, id: StreamId, range: Range<Position>) -> Option<Stream> {
        let mut copy = self.machine.streams.borrow().get(&(owner, id)).cloned().unwrap_or_default();
        copy.bytes.truncate(range.end.0 as usize);
        copy.seen = copy.tail();
        (std::mem::replace(&mut copy.trimmed, range.start) <= range.start).then_some(copy)
    }

    /// Makes the empty logs of some ranks look as if they had just died at their checkpoints of `line`.
    pub fn load(&mut self, line: &Line, is_loaded: impl Fn(Rank) -> bool) {
        let machine = &self.machine;
        for &(owner, id, ref stream) in &line.streams {
            if let StreamId::To(peer) = id
                && is_loaded(peer)
                && !machine.share_a_host(owner, peer)
            {
                machine.stream(peer, StreamId::From(owner)).clone_from(stream);
            }
            if is_loaded(owner) {
                machine.stream(owner, id).clone_from(stream);
            }
            if is_loaded(owner) && STREAMS.contains(&id) {
                let mark = Mark { at: stream.tail(), polls: 0 };
                machine.custody.kept.borrow_mut().insert((owner, id), mark);
            }
        }
        for &(rank, stream, end) in line.prologue_ends.iter().filter(|end| is_loaded(end.0)) {
            machine.mark(rank, stream, |marks| marks.prologue_end = end);
        }
        for rank in Rank::all(self.plan.ranks).filter(|&rank| is_loaded(rank)) {
            let (member, checkpoint) =
                (&mut self.members[rank.index()], &line.members[rank.index()]);
            machine.board(rank).from_line.set(true);
            machine.board(rank).prologue_ended.set(true);
            machine.hold_for(rank, &checkpoint.recovery_point());
            // A rank that has moved is still bound by what it showed since.
            if !matches!(member.life, Life::Homeless) {
                member.history = checkpoint.history.clone();
                member.history.show(checkpoint.history.progress());
            }
            (member.life, member.has_jumped) = (Life::Jumping, true);
            member.checkpoint = Some(checkpoint.clone());
        }
    }
}
