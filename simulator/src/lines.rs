//! Checkpoints, and lines of them: what the launcher stores, and how a job goes back to it.

use std::ops::Range;
use std::rc::Rc;

use undying_protocol::endpoint::{PeerPlace, Place};
use undying_protocol::ledger::Ledger;
use undying_protocol::stream::StreamId;
use undying_protocol::trim::RecoveryPoint;
use undying_protocol::{Position, Rank};

use crate::Count;
use crate::channels::User;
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
            let Some(place) = endpoint.place() else {
                return machine.violate(format!("rank {rank} is busy at the end of its prologue"));
            };
            for (stream, end) in place.positions(|peer| peer.read) {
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
            for &(stream, position) in &point.needs {
                machine.mark(rank, stream, |marks| marks.durable = Some(position));
            }
            if member.snapshot.is_none() {
                machine.set_recovery_point(rank, &point);
            }
        });
    }

    /// Cuts the log and stores a line, if every rank has a new checkpoint.
    pub fn commit_line(&mut self) {
        if !self.members.iter().all(|member| member.awaits_line) {
            return;
        }
        self.members.iter_mut().for_each(|member| member.awaits_line = false);
        match self.cut_line() {
            Some(line) => {
                self.machine.note(Count::Lines, ());
                self.line = Some(line);
            }
            None if self.has_waived => {}
            None => self.machine.violate("the log that a line needs was trimmed".into()),
        }
        self.machine.marks.borrow_mut().values_mut().for_each(|marks| marks.durable = None);
    }

    fn cut_line(&self) -> Option<Line> {
        let members: Vec<_> =
            self.members.iter().filter_map(|member| member.checkpoint.clone()).collect();
        let (mut streams, mut prologue_ends) = (Vec::new(), Vec::new());
        let ranks = || Rank::all(self.plan.ranks).zip(members.iter().map(|member| &member.place));
        for (owner, place) in ranks() {
            let messages = ranks().map(|(peer, theirs)| {
                let range = place.peers[peer.index()].between(&theirs.peers[owner.index()]);
                (StreamId::To(peer), range)
            });
            let determinants =
                [(StreamId::Outcomes, place.outcomes), (StreamId::Matches, place.matches)]
                    .map(|(stream, start)| (stream, start..Position::END));
            for (stream, range) in messages.chain(determinants) {
                streams.push((owner, stream, self.excerpt(owner, stream, range)?));
            }
            let end = |stream| (owner, stream, self.machine.prologue_end(owner, stream));
            prologue_ends.extend(StreamId::all(self.plan.ranks).map(end));
        }
        Some(Line { members, streams, prologue_ends })
    }

    /// A copy of a stream in which only its prologue and `range` can be read.
    fn excerpt(&self, owner: Rank, id: StreamId, range: Range<Position>) -> Option<Stream> {
        let mut copy = self.machine.streams.borrow().get(&(owner, id)).cloned().unwrap_or_default();
        copy.bytes.truncate(range.end.0 as usize);
        copy.seen = copy.tail();
        (std::mem::replace(&mut copy.trimmed, range.start) <= range.start).then_some(copy)
    }

    /// Makes an empty log look as if every rank had just died at its checkpoint of `line`.
    pub fn load(&mut self, line: Line) {
        let machine = &self.machine;
        for (owner, id, stream) in line.streams {
            if let StreamId::To(peer) = id
                && !machine.share_a_host(owner, peer)
            {
                machine.board(owner).destinations.borrow_mut().push(peer);
                machine.streams.borrow_mut().insert(machine.incoming(peer, owner), stream.clone());
            }
            machine.streams.borrow_mut().insert((owner, id), stream);
        }
        for (rank, stream, end) in line.prologue_ends {
            machine.mark(rank, stream, |marks| marks.prologue_end = end);
        }
        for (rank, checkpoint) in Rank::all(self.plan.ranks).zip(line.members) {
            machine.board(rank).from_line.set(true);
            machine.board(rank).prologue_ended.set(true);
            machine.hold_for(rank, &checkpoint.recovery_point());
            let member = &mut self.members[rank.index()];
            member.history = checkpoint.history.clone();
            (member.life, member.has_jumped) = (Life::Jumping, true);
            member.checkpoint = Some(checkpoint);
        }
        machine.note(Count::FromLine, ());
    }
}
